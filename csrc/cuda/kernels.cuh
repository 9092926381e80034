// A thread keeps one owner's W coordinates in registers. The streamed rows pass through shared
// memory, where a warp reads each as one broadcast. Coordinates and rows past the end are zeros.
#pragma once

#include "api.h"
#include "trig.cuh"

namespace genfast::cuda {
namespace {

// Streamed rows whose arithmetic is interleaved, and which share one test for large phases.
template <int W>
constexpr int kGroup = W <= 8    ? 4
                       : W <= 16 ? 2
                                 : 1;

__device__ __forceinline__ Index least(Index a, Index b) { return a < b ? a : b; }

// The work that counts, and how the blocks of threads share it.
struct Share {
  Index owners, streamed, blocks, tiles, splits;

  __device__ explicit Share(const Work& work)
      : owners(work.limited_side == 1 ? *work.limit : work.owners),
        streamed(work.limited_side == 2 ? *work.limit : work.streamed),
        blocks((owners + kBlock - 1) / kBlock),
        tiles((streamed + kTile - 1) / kTile),
        splits(blocks ? least(least(work.programs / blocks, tiles), work.most_splits) : 0) {}
};

template <int W>
__device__ __forceinline__ void load_owner(float (&own)[W], const float* matrix, Index row,
                                           bool valid, int width) {
#pragma unroll
  for (int k = 0; k < W; ++k) own[k] = valid && k < width ? matrix[row * width + k] : 0.0f;
}

template <int W>
__device__ __forceinline__ void stage(float (&tile)[kTile][W], const float* rows, int count,
                                      int width) {
  for (int e = threadIdx.x; e < kTile * W; e += kBlock) {
    const int j = e / W, k = e % W;
    tile[j][k] = j < count && k < width ? rows[j * width + k] : 0.0f;
  }
}

template <int W, int G>
__device__ __forceinline__ void waves_of(Wave (&waves)[G], const float (&own)[W],
                                         const float (*rows)[W]) {
  float phases[G], largest = 0;
#pragma unroll
  for (int g = 0; g < G; ++g) {
    phases[g] = own[0] * rows[g][0];
#pragma unroll
    for (int k = 1; k < W; ++k) phases[g] = fmaf(own[k], rows[g][k], phases[g]);
    largest = fmaxf(largest, fabsf(phases[g]));
  }
  if (largest > kLimit) {
#pragma unroll
    for (int g = 0; g < G; ++g) phases[g] = tame(phases[g]);
  }
#pragma unroll
  for (int g = 0; g < G; ++g) waves[g] = wave_of(phases[g]);
}

// Threads own columns, so that their stores are side by side.
template <int W>
__global__ void __launch_bounds__(kBlock) features(const Features f) {
  __align__(16) __shared__ float tile[kTile][W];
  const Index blocks = (f.columns + kBlock - 1) / kBlock;
  const Index column = blockIdx.x % blocks * kBlock + threadIdx.x;
  const Index first = blockIdx.x / blocks * kTile, stride = f.columns * (1 + f.sines);
  const int count = int(least(f.row_count - first, kTile));
  float own[W];
  load_owner(own, f.freq, column, column < f.columns, f.width);
  stage(tile, f.rows + first * f.width, count, f.width);
  __syncthreads();
  if (column >= f.columns) return;
  for (int j = 0; j < count; j += kGroup<W>) {
    Wave waves[kGroup<W>];
    waves_of(waves, own, tile + j);
#pragma unroll
    for (int g = 0; g < kGroup<W>; ++g) {
      if (j + g >= count) break;
      float* out = f.out + (first + j + g) * stride + column;
      out[0] = waves[g].cos * f.norm;
      if (f.sines) out[f.columns] = waves[g].sin * f.norm;
    }
  }
}

// The weights of one tile of a sweep. The slope of a phase is b cos - a sin.
template <Kind K>
struct TileWeights;

template <>
struct TileWeights<Kind::kRows> {
  float values[kTile][4];  // the sum's a and b, then the slope's

  __device__ void stage(const Sweep& s, Index, Index first, int count) {
    static_assert(kTile * 4 == kBlock);
    const int j = threadIdx.x % kTile, part = threadIdx.x / kTile;
    const float* from = part < 2 ? s.weights : s.wave;
    values[j][part] = from && j < count ? from[part % 2 * s.work.streamed + first + j] : 0.0f;
  }
};

template <>
struct TileWeights<Kind::kColumns> {
  float values[kTile];

  __device__ void stage(const Sweep& s, Index, Index first, int count) {
    const int j = threadIdx.x;
    if (j < kTile) values[j] = j < count ? s.weights[first + j] : 0.0f;
  }
};

// A tile of a matrix of weights, read along its rows whichever side owns.
template <Kind K>
struct TileWeights {
  float values[2][kBlock][kTile + 1];  // a and b; the spare column keeps threads on their own banks

  __device__ void stage(const Sweep& s, Index first_owner, Index first, int count) {
    constexpr bool by_rows = K == Kind::kMatrixRows;
    const Index columns = by_rows ? s.work.streamed : s.work.owners;
#pragma unroll 8
    for (int e = threadIdx.x; e < kBlock * kTile; e += kBlock) {
      const int i = by_rows ? e / kTile : e % kBlock, j = by_rows ? e % kTile : e / kBlock;
      const Index row = by_rows ? first_owner + i : first + j;
      const Index at = row * columns * (1 + s.sines) + (by_rows ? first + j : first_owner + i);
      const bool inside = first_owner + i < s.work.owners && j < count;
      values[0][i][j] = inside ? s.weights[at] : 0.0f;
      values[1][i][j] = inside && s.sines ? s.weights[at + columns] : 0.0f;
    }
  }
};

template <int W, Kind K, bool Grads>
__global__ void __launch_bounds__(kBlock, 1) sweep(const Sweep s) {
  __align__(16) __shared__ float tile[kTile][W];
  __align__(16) __shared__ TileWeights<K> weights;
  const Share share(s.work);
  if (blockIdx.x >= share.blocks * share.splits) return;
  const Index first_owner = blockIdx.x % share.blocks * kBlock, split = blockIdx.x / share.blocks;
  const Index owner = first_owner + threadIdx.x;
  const bool owned = owner < share.owners;
  float own[W], own_a = 0, own_b = 0;
  load_owner(own, s.owner, owner, owned, s.width);
  if (K == Kind::kColumns && Grads && owned) {
    own_a = s.wave[owner];
    own_b = s.wave[share.owners + owner];
  }

  // Each tile is summed on its own first, which keeps long sums accurate.
  double sums[2] = {};
  float grad[W] = {};
  const Index end = share.tiles * (split + 1) / share.splits * kTile;
  for (Index first = share.tiles * split / share.splits * kTile; first < end; first += kTile) {
    const int count = int(least(share.streamed - first, kTile));
    __syncthreads();
    stage(tile, s.stream + first * s.width, count, s.width);
    weights.stage(s, first_owner, first, count);
    __syncthreads();
    if (!owned) continue;

    float tile_sums[2] = {}, tile_grad[W] = {};
#pragma unroll 1
    for (int j = 0; j < count; j += kGroup<W>) {
      Wave waves[kGroup<W>];
      waves_of(waves, own, tile + j);
#pragma unroll
      for (int g = 0; g < kGroup<W>; ++g) {
        const float cos = waves[g].cos, sin = waves[g].sin;
        float slope;
        if constexpr (K == Kind::kRows) {
          const float* w = weights.values[j + g];
          tile_sums[0] = fmaf(w[0], cos, tile_sums[0]);
          tile_sums[1] = fmaf(w[1], sin, tile_sums[1]);
          slope = fmaf(w[3], cos, -w[2] * sin);
        } else if constexpr (K == Kind::kColumns) {
          const float u = weights.values[j + g];
          tile_sums[0] = fmaf(u, cos, tile_sums[0]);
          tile_sums[1] = fmaf(u, sin, tile_sums[1]);
          slope = u * fmaf(own_b, cos, -own_a * sin);
        } else {
          const float a = weights.values[0][threadIdx.x][j + g];
          slope = fmaf(weights.values[1][threadIdx.x][j + g], cos, -a * sin);
        }
#pragma unroll
        for (int k = 0; k < W * Grads; ++k)
          tile_grad[k] = fmaf(slope, tile[j + g][k], tile_grad[k]);
      }
    }
    sums[0] += tile_sums[0];
    sums[1] += tile_sums[1];
#pragma unroll
    for (int k = 0; k < W * Grads; ++k) grad[k] += tile_grad[k];
  }

  if (!owned) return;
  const Index slot = Index(blockIdx.x) * kBlock + threadIdx.x;
  if (K == Kind::kRows) s.sums[slot] = sums[0] + sums[1];
  if (K == Kind::kColumns) {
    s.sums[2 * slot] = sums[0];
    s.sums[2 * slot + 1] = sums[1];
  }
#pragma unroll
  for (int k = 0; k < W * Grads; ++k) {
    if (k < s.width) s.grads[slot * s.width + k] = grad[k];
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock) gather(const Gather<T> g) {
  const Share share(g.work);
  const Index element = Index(blockIdx.x) * kBlock + threadIdx.x;
  if (element >= g.work.owners * g.width) return;
  const Index splits = element < share.owners * g.width ? share.splits : 0;
  double total = 0;
#pragma unroll 4
  for (Index split = 0; split < splits; ++split) {
    total += g.partial[split * share.blocks * kBlock * g.width + element];
  }
  g.out[element] = T(total);
}

}  // namespace
}  // namespace genfast::cuda
