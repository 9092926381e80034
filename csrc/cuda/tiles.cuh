// A thread keeps one owner's W coordinates in registers. The streamed rows pass through shared
// memory, where a warp reads each as one broadcast. Coordinates and rows past the end are zeros.
#pragma once

#include "support.cuh"
#include "trig.cuh"

namespace genfast::cuda {
namespace {

// Streamed rows whose arithmetic is interleaved, and which share one test for large phases.
template <int W>
constexpr int kGroup = W <= 8    ? 4
                       : W <= 16 ? 2
                                 : 1;

template <int W>
__device__ __forceinline__ void load_owner(float (&own)[W], const float* matrix, Index row,
                                           bool valid, int dims) {
#pragma unroll
  for (int k = 0; k < W; ++k) own[k] = valid && k < dims ? matrix[row * dims + k] : 0.0f;
}

// `coordinate(j, k)` is called only for those that exist.
template <int W, class Coordinate>
__device__ __forceinline__ void stage(float (&tile)[kTile][W], int count, int dims,
                                      Coordinate coordinate) {
  for (int e = threadIdx.x; e < kTile * W; e += kBlock) {
    const int j = e / W, k = e % W;
    tile[j][k] = j < count && k < dims ? coordinate(j, k) : 0.0f;
  }
}

// `shifted(phase, g)` adds any offset.
template <int W, int G, class Shifted>
__device__ __forceinline__ void waves_of(Wave (&waves)[G], const float (&own)[W],
                                         const float (*rows)[W], Shifted shifted) {
  float phases[G], largest = 0;
#pragma unroll
  for (int g = 0; g < G; ++g) {
    phases[g] = own[0] * rows[g][0];
#pragma unroll
    for (int k = 1; k < W; ++k) phases[g] = fmaf(own[k], rows[g][k], phases[g]);
    phases[g] = shifted(phases[g], g);
    largest = fmaxf(largest, fabsf(phases[g]));
  }
  if (largest > kLimit) {
#pragma unroll
    for (int g = 0; g < G; ++g) phases[g] = tame(phases[g]);
  }
#pragma unroll
  for (int g = 0; g < G; ++g) waves[g] = wave_of(phases[g]);
}

}  // namespace
}  // namespace genfast::cuda
