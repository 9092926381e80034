// A block of owners, against one tile of streamed rows after another. R is 1, or the most columns
// of weights that the sweep can take.
#pragma once

#include "loss.cuh"
#include "tiles.cuh"

namespace genfast::cuda {
namespace {

template <Kind K>
constexpr bool kOwnsRows = K == Kind::kRows || K == Kind::kMatrixRows;

// The work that counts, and how the blocks of threads share it.
struct Share {
  Index owners, streamed, blocks, tiles, splits;

  __device__ Share(const Sweep& s, bool owns_rows) {
    const Index rows = s.picked.order ? *s.picked.count : s.o.row_count;
    owners = owns_rows ? rows : s.o.columns;
    streamed = owns_rows ? s.o.columns : rows;
    blocks = most((owners + kBlock - 1) / kBlock, 1);
    tiles = (streamed + kTile - 1) / kTile;
    // With no rows to stream, one split writes the zeros.
    splits = least(least(s.programs / blocks, most(tiles, 1)), s.most_splits);
  }
};

__device__ __forceinline__ Index row_number(const Sweep& s, Index place) {
  return s.picked.order ? s.picked.order[place] : place;
}

// The weights of one tile of a sweep. The slope of a phase is b cos - a sin. This one is a tile of
// a matrix of weights, read along its rows whichever side owns.
template <Kind K, int R>
struct TileWeights {
  float values[2][kBlock][kTile + 1];  // a and b; the spare column keeps threads on their own banks
  float offsets[kTile];

  __device__ void stage(const Sweep& s, Index first_owner, Index first, int count) {
    constexpr bool by_rows = kOwnsRows<K>;
    const Index columns = s.o.columns, owners = by_rows ? s.o.row_count : columns;
    const bool sines = !s.o.offsets;
#pragma unroll 8
    for (int e = threadIdx.x; e < kBlock * kTile; e += kBlock) {
      const int i = by_rows ? e / kTile : e % kBlock, j = by_rows ? e % kTile : e / kBlock;
      const Index row = by_rows ? first_owner + i : first + j;
      const Index at = row * columns * (1 + sines) + (by_rows ? first + j : first_owner + i);
      const bool inside = first_owner + i < owners && j < count;
      values[0][i][j] = inside ? load(s.weights, at) : 0.0f;
      values[1][i][j] = inside && sines ? load(s.weights, at + columns) : 0.0f;
    }
    if (const int j = threadIdx.x; by_rows && j < kTile) {
      offsets[j] = !sines && j < count ? s.o.offsets[first + j] : 0.0f;
    }
  }
};

template <int R>
struct TileWeights<Kind::kRows, R> {
  float values[kTile][R][4];  // the sum's a and b, then the slope's

  __device__ void stage(const Sweep& s, Index, Index first, int count) {
    static_assert(kTile * 4 == kBlock);
    const int j = threadIdx.x % kTile, part = threadIdx.x / kTile;
    const float* from = part < 2 ? static_cast<const float*>(s.weights.data) : s.wave;
    for (int r = 0; r < R && r < s.rank; ++r) {
      const Index at = (2 * r + part % 2) * s.o.columns + first + j;
      values[j][r][part] = from && j < count ? from[at] : 0.0f;
    }
  }
};

template <int R>
struct TileWeights<Kind::kColumns, R> {
  float values[kTile][R];

  __device__ void stage(const Sweep& s, Index, Index first, int count) {
    const int j = threadIdx.x % kTile;
    for (int r = threadIdx.x / kTile; r < R && r < s.rank; r += kBlock / kTile) {
      values[j][r] = j >= count      ? 0.0f
                     : s.row_weights ? s.row_weights[r * s.o.row_count + first + j]
                                     : 1.0f;
    }
  }
};

template <int W, Kind K, bool Grads, int R>
__global__ void __launch_bounds__(kBlock, 1) sweep(const Sweep s) {
  constexpr bool by_rows = kOwnsRows<K>;
  // With several columns of weights, those give each thread enough independent work.
  constexpr int G = R == 1 ? kGroup<W> : 1;
  __align__(16) __shared__ float tile[kTile][W];
  __align__(16) __shared__ TileWeights<K, R> weights;
  const Operands& o = s.o;
  const Share share(s, by_rows);
  if (thread_number() == 0) {
    Index* layout = Grads ? s.grads.layout : s.sums.layout;
    layout[0] = share.splits;
    layout[1] = share.blocks * kBlock;
  }
  if (blockIdx.x >= share.blocks * share.splits || share.owners == 0) return;
  const Index block = blockIdx.x % share.blocks, split = blockIdx.x / share.blocks;
  const Index place = block * kBlock + threadIdx.x;
  const bool owned = place < share.owners;
  const Index owner = by_rows && owned ? row_number(s, place) : place;
  // A row's weights, or a column's a and b.
  float own[W], own_a[R] = {}, own_b[R] = {};
  load_owner(own, by_rows ? o.rows : o.freq, owner, owned, o.dims);
#pragma unroll
  for (int r = 0; r < R * Grads; ++r) {
    if (!owned || r >= s.rank) continue;
    if (K == Kind::kRows && R > 1) own_a[r] = s.row_weights[r * o.row_count + owner];
    if (K == Kind::kColumns) {
      own_a[r] = s.wave[2 * r * o.columns + owner];
      own_b[r] = s.wave[(2 * r + 1) * o.columns + owner];
    }
  }
  const float offset = K == Kind::kMatrixColumns && o.offsets && owned ? o.offsets[owner] : 0.0f;

  // Each tile is summed on its own first, which keeps long sums accurate.
  double sums[2][R] = {};
  float grad[W] = {};
  const Index end = share.tiles * (split + 1) / share.splits * kTile;
  for (Index first = share.tiles * split / share.splits * kTile; first < end; first += kTile) {
    const int count = int(least(share.streamed - first, kTile));
    __syncthreads();
    stage(tile, count, o.dims, [&](int j, int k) {
      return by_rows ? o.freq[(first + j) * o.dims + k]
                     : o.rows[row_number(s, first + j) * o.dims + k];
    });
    weights.stage(s, block * kBlock, first, count);
    __syncthreads();
    if (!owned) continue;

    float tile_sums[2][R] = {}, tile_grad[W] = {};
#pragma unroll 1
    for (int j = 0; j < count; j += G) {
      // A matrix of weights leaves time to spare, so each group is summed on its own too.
      constexpr bool by_group = G > 1 && (K == Kind::kMatrixRows || K == Kind::kMatrixColumns);
      float group_grad[W] = {};
      float (&so_far)[W] = by_group ? group_grad : tile_grad;
      Wave waves[G];
      waves_of(waves, own, tile + j, [&](float phase, [[maybe_unused]] int g) {
        if constexpr (K == Kind::kMatrixRows) phase += weights.offsets[j + g];
        return K == Kind::kMatrixColumns ? phase + offset : phase;
      });
#pragma unroll
      for (int g = 0; g < G; ++g) {
        const float cos = waves[g].cos, sin = waves[g].sin;
        float slope = 0;
#pragma unroll
        for (int r = 0; r < R; ++r) {
          if (r > 0 && r >= s.rank) continue;
          if constexpr (K == Kind::kRows) {
            const float* w = weights.values[j + g][r];
            tile_sums[0][r] = fmaf(w[0], cos, tile_sums[0][r]);
            tile_sums[1][r] = fmaf(w[1], sin, tile_sums[1][r]);
            const float part = fmaf(w[3], cos, -w[2] * sin);
            slope = R == 1 ? part : fmaf(own_a[r], part, slope);
          } else if constexpr (K == Kind::kColumns) {
            const float u = weights.values[j + g][r];
            tile_sums[0][r] = fmaf(u, cos, tile_sums[0][r]);
            tile_sums[1][r] = fmaf(u, sin, tile_sums[1][r]);
            slope = fmaf(u, fmaf(own_b[r], cos, -own_a[r] * sin), slope);
          } else {
            const float a = weights.values[0][threadIdx.x][j + g];
            slope = fmaf(weights.values[1][threadIdx.x][j + g], cos, -a * sin);
            if (!by_rows) tile_sums[0][0] += slope;
          }
        }
#pragma unroll
        for (int k = 0; k < W * Grads; ++k) so_far[k] = fmaf(slope, tile[j + g][k], so_far[k]);
      }
#pragma unroll
      for (int k = 0; k < W * Grads * by_group; ++k) tile_grad[k] += group_grad[k];
    }
#pragma unroll
    for (int r = 0; r < R; ++r) {
      sums[0][r] += tile_sums[0][r];
      sums[K == Kind::kColumns][r] += tile_sums[1][r];
    }
#pragma unroll
    for (int k = 0; k < W * Grads; ++k) grad[k] += tile_grad[k];
  }

  const Index slot = thread_number();
  constexpr int halves = K == Kind::kColumns ? 2 : K != Kind::kMatrixRows;
#pragma unroll
  for (int e = 0; e < halves * R; ++e) {
    const int half = e / R, r = e % R;
    if (owned && r < s.rank) s.sums.first[(slot * halves + half) * s.rank + r] = sums[half][r];
  }
  if (Grads && owned) {
    float* out = split && s.grads.rest ? s.grads.rest + (slot - share.blocks * kBlock) * o.dims
                                       : s.grads.first + slot * o.dims;
#pragma unroll
    for (int k = 0; k < W; ++k) {
      if (k < o.dims) out[k] = grad[k] * s.gain;
    }
  }
  if constexpr (K == Kind::kColumns && !Grads && R == 1) {
    if (!s.matching.target || !is_last(o.tickets + block, share.splits)) return;
    const Index step = 2 * share.blocks * kBlock;
    const double part = block_sum(owned ? match(s, share.splits, step, owner) : 0.0);
    if (threadIdx.x == 0) s.matching.parts[block] = part;
  }
}

}  // namespace
}  // namespace genfast::cuda
