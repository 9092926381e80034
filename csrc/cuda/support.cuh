// Conversions, sums, shares and tickets, which several kernels need.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "api.h"

namespace genfast::cuda {
namespace {

__device__ __forceinline__ Index least(Index a, Index b) { return a < b ? a : b; }
__device__ __forceinline__ Index most(Index a, Index b) { return a < b ? b : a; }

// The rows of x, and of freq, in all groups.
__device__ __forceinline__ Index all_rows(const Operands& o) {
  return o.x_step ? o.groups * o.x_step : o.row_count;
}
__device__ __forceinline__ Index all_columns(const Operands& o) {
  return o.freq_step ? o.groups * o.freq_step : o.columns;
}

// For loops in which the grid's threads take elements in turn.
__device__ __forceinline__ Index thread_number() {
  return Index(blockIdx.x) * kBlock + threadIdx.x;
}
__device__ __forceinline__ Index thread_count() { return Index(gridDim.x) * kBlock; }

__device__ __forceinline__ float load(const Typed& from, Index at) {
  if (from.type == Type::kFloat) return static_cast<const float*>(from.data)[at];
  if (from.type == Type::kHalf) return __half2float(static_cast<const __half*>(from.data)[at]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(from.data)[at]);
}

__device__ __forceinline__ void store(const Typed& to, Index at, float value) {
  if (to.type == Type::kFloat) {
    static_cast<float*>(to.data)[at] = value;
  } else if (to.type == Type::kHalf) {
    static_cast<__half*>(to.data)[at] = __float2half_rn(value);
  } else {
    static_cast<__nv_bfloat16*>(to.data)[at] = __float2bfloat16_rn(value);
  }
}

// The sum over the block's threads, in a fixed order. They must all call it, and all get it.
__device__ __forceinline__ double block_sum(double value) {
  __shared__ double values[kBlock];
  __syncthreads();
  values[threadIdx.x] = value;
  __syncthreads();
  double total = 0;
#pragma unroll 8
  for (int t = 0; t < kBlock; ++t) total += values[t];
  return total;
}

// The same for an array, which other blocks of this launch may have written.
__device__ __forceinline__ double array_sum(const double* values, Index count) {
  double total = 0;
  for (Index at = threadIdx.x; at < count; at += kBlock) total += __ldcg(values + at);
  return block_sum(total);
}

// Over threads that each hold a number of column threadIdx.x % width, the sum of this one's column.
__device__ __forceinline__ double column_sum(double value, int width) {
  __shared__ double values[kBlock];
  __syncthreads();
  values[threadIdx.x] = value;
  __syncthreads();
  double total = 0;
#pragma unroll 1
  for (int t = threadIdx.x % width; t < kBlock; t += width) total += values[t];
  return total;
}

// Whether the other blocks have all been here. If so, this one sees what they stored.
__device__ __forceinline__ bool is_last(int* ticket, Index blocks) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(ticket, 1) == blocks - 1;
    if (last) *ticket = 0;
    __threadfence();
  }
  __syncthreads();
  return last;
}

// One element of shares that are `step` apart, added in order.
template <class T>
__device__ __forceinline__ double add_shares(const Shares<T>& shares, Index splits, Index step,
                                             Index at) {
  const T* rest = shares.rest ? shares.rest : shares.first + step;
  double total = __ldcg(shares.first + at);
#pragma unroll 4
  for (Index split = 0; split < splits - 1; ++split) total += __ldcg(rest + split * step + at);
  return total;
}

// The same for the shares of an earlier launch, whose rows have this width.
template <class T>
__device__ __forceinline__ double total_of(const Shares<T>& shares, int width, Index at) {
  return add_shares(shares, shares.layout[0], shares.layout[1] * width, at);
}

template <class T>
__device__ __forceinline__ void add_up_in_place(const Shares<T>& shares, Index owners, int width) {
  for (Index at = thread_number(); at < owners * width; at += thread_count()) {
    shares.first[at] = T(total_of(shares, width, at));
  }
}

}  // namespace
}  // namespace genfast::cuda
