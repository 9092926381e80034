// The scaled rows, which every kernel on phases starts from, and the features themselves.
#pragma once

#include "tiles.cuh"

namespace genfast::cuda {
namespace {

// Of the statistics, these kernels need only ‖center‖².
__global__ void __launch_bounds__(kBlock) prepare(const Prepare p) {
  const Operands& o = p.o;
  for (Index at = thread_number(); at < all_rows(o) * o.dims; at += thread_count()) {
    o.rows[at] = o.x[at] * o.scale[at % o.dims];
  }
  for (Index at = thread_number(); at < p.ticket_count; at += thread_count()) o.tickets[at] = 0;
  if (!p.center) return;
  double squares = 0;
  for (Index at = thread_number(); at < 2 * o.columns; at += thread_count()) {
    squares += double(p.center[at]) * p.center[at];
  }
  squares = block_sum(squares);
  if (threadIdx.x == 0) o.statistics[3 * o.workers + blockIdx.x] = squares;
}

// Threads own columns, so that their stores are side by side.
template <int W>
__global__ void __launch_bounds__(kBlock) features(const Features f) {
  __align__(16) __shared__ float tile[kTile][W];
  const Operands& o = f.o;
  const Index blocks = (o.columns + kBlock - 1) / kBlock;
  const Index tiles = (o.row_count + kTile - 1) / kTile, group = blockIdx.x / blocks / tiles;
  const Index column = blockIdx.x % blocks * kBlock + threadIdx.x;
  const Index first = blockIdx.x / blocks % tiles * kTile, stride = o.columns * (o.offsets ? 1 : 2);
  const int count = int(least(o.row_count - first, kTile));
  const float* rows = o.rows + (group * o.x_step + first) * o.dims;
  float own[W];
  load_owner(own, o.freq, group * o.freq_step + column, column < o.columns, o.dims);
  stage(tile, count, o.dims, [&](int j, int k) { return rows[j * o.dims + k]; });
  __syncthreads();
  if (column >= o.columns) return;
  const float offset = o.offsets ? o.offsets[group * o.freq_step + column] : 0.0f;
  for (int j = 0; j < count; j += kGroup<W>) {
    Wave waves[kGroup<W>];
    waves_of(waves, own, tile + j, [&](float phase, int) { return phase + offset; });
#pragma unroll
    for (int g = 0; g < kGroup<W>; ++g) {
      if (j + g >= count) break;
      const Index at = (group * o.row_count + first + j + g) * stride + column;
      store(f.out, at, waves[g].cos * f.norm);
      if (!o.offsets) store(f.out, at + o.columns, waves[g].sin * f.norm);
    }
  }
}

}  // namespace
}  // namespace genfast::cuda
