// What follows the sweeps: the loss's terms, the list of the rows outside, and the gradients.
#pragma once

#include "support.cuh"

namespace genfast::cuda {
namespace {

__device__ __forceinline__ double bias_of(bool unbiased, Index rows) {
  return unbiased ? 1.0 / most(rows - 1, 1) : 0.0;
}

// The slopes of the matching term at one column, whose part of the term it returns.
__device__ __forceinline__ double match(const Sweep& s, Index splits, Index step, Index column) {
  const Matching& m = s.matching;
  const double norm = 1 / sqrt(double(s.o.columns)), bias = bias_of(m.unbiased, s.o.row_count);
  const double per_row = norm / s.o.row_count;
  double part = 0;
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const Index at = half * s.o.columns + column;
    const double mean = add_shares(s.sums, splits, step, at) * per_row;
    const double gap = mean - m.target[at];
    part += gap * gap + bias * mean * mean;
    m.waves[at] = float(-2 * m.slope * norm * m.center[at]);
    m.waves[2 * s.o.columns + at] = float(2 * per_row * (gap + bias * mean));
    if (m.target_grad) m.target_grad[at] = float(-2 * gap);
  }
  return part;
}

// A block takes a group.
__global__ void __launch_bounds__(kBlock) discrepancy(const Discrepancy d) {
  const Index size = 2 * d.o.columns, first = blockIdx.x * size;
  const double bias = bias_of(d.unbiased, d.o.row_count), per_row = 2.0 / d.o.row_count;
  double part = 0;
  for (Index at = first + threadIdx.x; at < first + size; at += kBlock) {
    const double mean = d.means[at], gap = mean - d.target[at];
    part += gap * gap + bias * mean * mean;
    d.means[at] = float(per_row * (gap + bias * mean));
    if (d.target_grad) d.target_grad[at] = float(-2 * gap);
  }
  part = block_sum(part);
  if (threadIdx.x == 0) d.losses[blockIdx.x] = float(part - bias);
}

// By one block. Each thread has a run of 32 rows at a time, whose flags it keeps as bits.
__device__ __forceinline__ void list_rows(const float* outside, Index rows, const Picked& picked) {
  constexpr int kRun = 32;
  __shared__ int counts[kBlock];
  Index listed = 0;
  for (Index start = 0; start < rows; start += kBlock * kRun) {
    const Index first = start + threadIdx.x * kRun;
    unsigned flags = 0;
#pragma unroll
    for (int n = 0; n < kRun; ++n) {
      flags |= unsigned(first + n < rows && __ldcg(outside + first + n) != 0) << n;
    }
    __syncthreads();
    counts[threadIdx.x] = __popc(flags);
    __syncthreads();
    int before = 0, all = 0;
#pragma unroll 8
    for (int t = 0; t < kBlock; ++t) {
      before += t < int(threadIdx.x) ? counts[t] : 0;
      all += counts[t];
    }
    Index place = listed + before;
    for (int n = 0; n < kRun && first + n < rows; ++n) {
      const bool is_outside = flags >> n & 1;
      if (picked.places) picked.places[first + n] = is_outside ? place : -1;
      if (is_outside) picked.order[place++] = first + n;
    }
    listed += all;
  }
}

__global__ void __launch_bounds__(kBlock) hinge(const Hinge h) {
  const Operands& o = h.o;
  if (h.grads.rest) add_up_in_place(h.grads, o.row_count, o.dims);
  const double lengths = 1 + array_sum(o.statistics + 3 * o.workers, o.workers);
  const double norm = 1 / sqrt(double(o.columns));
  double excesses = 0, count = 0;
  for (Index row = thread_number(); row < o.row_count; row += thread_count()) {
    const double excess = lengths - 2 * norm * total_of(h.dots, 1, row) - *h.radius_sq;
    // NaN counts as outside, so that it is not lost.
    const bool outside = !(excess <= 0);
    excesses += outside ? excess : 0.0;
    count += outside;
    h.outside[row] = outside;
    h.outside[o.row_count + row] = 1;
  }
  excesses = block_sum(excesses);
  count = block_sum(count);
  if (threadIdx.x == 0) {
    h.parts[blockIdx.x] = excesses;
    h.parts[o.workers + blockIdx.x] = count;
  }
  if (!is_last(o.tickets, o.workers)) return;

  const double divisor = h.averaged ? o.row_count : 1;
  const double value = array_sum(h.parts, o.workers) / divisor;
  count = array_sum(h.parts + o.workers, o.workers);
  double matching = array_sum(h.matching_parts, h.matching_blocks);
  if (h.matching_parts) matching -= bias_of(h.unbiased, o.row_count);
  if (threadIdx.x == 0) {
    *h.total = float(matching + h.weight * value);
    *h.hinge = float(value);
    *h.matching = float(matching);
    if (h.radius_grad) *h.radius_grad = float(-h.weight * count / divisor);
    *h.picked.count = Index(count);
  }
  if (h.picked.order) list_rows(h.outside, o.row_count, h.picked);
}

__global__ void __launch_bounds__(kBlock) gather(const Gather g) {
  if (!g.out) return add_up_in_place(g.sums, g.owners, g.width);
  for (Index at = thread_number(); at < g.owners * g.width; at += thread_count()) {
    g.out[at] = float(total_of(g.sums, g.width, at) * g.gain);
  }
}

__device__ __forceinline__ void center_gradient(const Finish& f) {
  const Index columns = f.o.columns;
  const double norm = 1 / sqrt(double(columns)), count = *f.picked.count;
  for (Index at = thread_number(); at < 2 * columns; at += thread_count()) {
    const double features = f.sums.first ? total_of(f.sums, 2 * f.rank, at * f.rank) * norm : 0.0;
    f.center_grad[at] = float(2 * f.slope * (count * f.center[at] - features));
  }
}

__global__ void __launch_bounds__(kBlock) finish(const Finish f) {
  const Operands& o = f.o;
  if (f.columns.first) add_up_in_place(f.columns, all_columns(o), o.dims);
  if (f.center_grad) center_gradient(f);
  if (!f.x_grad && !f.scale_grad) return;

  // A block takes whole rows at a time, so a thread stays with one coordinate.
  const int at_once = kBlock / o.dims, lane = threadIdx.x / o.dims, k = threadIdx.x % o.dims;
  double products = 0;
  for (Index row = Index(blockIdx.x) * at_once + lane; lane < at_once && row < all_rows(o);
       row += o.workers * at_once) {
    const Index at = row * o.dims + k, place = f.picked.places ? f.picked.places[row] : row;
    double grad = place < 0 ? 0.0 : total_of(f.rows, o.dims, place * o.dims + k);
    if (f.row_weights) grad *= f.row_weights[row];
    if (f.known) grad += f.known[at];
    if (f.scale_grad) products += grad * o.x[at];
    if (f.x_grad) f.x_grad[at] = float(grad * o.scale[k]);
  }
  if (!f.scale_grad) return;
  products = column_sum(products, o.dims);
  if (lane == 0) f.scale_parts[blockIdx.x * o.dims + k] = products;
  if (!is_last(o.tickets, o.workers)) return;
  double total = 0;
  for (int worker = lane; lane < at_once && worker < o.workers; worker += at_once) {
    total += __ldcg(f.scale_parts + worker * o.dims + k);
  }
  total = column_sum(total, o.dims);
  if (lane == 0) f.scale_grad[k] = float(total);
}

}  // namespace
}  // namespace genfast::cuda
