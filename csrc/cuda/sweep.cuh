// A block of owners, against one tile of streamed rows after another. R is 1, or the most columns
// of weights that the sweep can take. Where a block has fewer owners than threads, those of an
// owner take turns at the streamed rows.
#pragma once

#include "loss.cuh"
#include "tiles.cuh"

namespace genfast::cuda {
namespace {

template <Kind K>
constexpr bool kOwnsRows = int(K) % 2 == 0;
template <Kind K>
constexpr bool kHasMatrix = K == Kind::kMatrixRows || K == Kind::kMatrixColumns;
template <Kind K>
constexpr bool kIsHarmonic = K >= Kind::kHarmonicRows;

// The work that counts, and how the blocks of threads share it.
struct Share {
  Index owners, streamed, group_blocks, group_tiles, blocks, tiles, splits;

  __device__ Share(const Sweep& s, bool owns_rows) {
    const Index rows = s.picked.order ? *s.picked.count : s.o.row_count;
    owners = owns_rows ? rows : s.o.columns;
    streamed = owns_rows ? s.o.columns : rows;
    group_blocks = most((owners + s.block - 1) / s.block, 1);
    group_tiles = (streamed + kTile - 1) / kTile;
    blocks = group_blocks * (s.pooled ? 1 : s.o.groups);
    tiles = group_tiles * (s.pooled ? s.o.groups : 1);
    // With no rows to stream, one split writes the zeros.
    splits = least(least(s.programs / blocks, most(tiles, 1)), s.most_splits);
  }
};

__device__ __forceinline__ Index row_number(const Sweep& s, Index place) {
  return s.picked.order ? s.picked.order[place] : place;
}

// Column r of a group's weights for one of its `count` rows or features.
__device__ __forceinline__ float weight(const Sweep& s, const float* weights, Index count,
                                        Index group, Index at, int r) {
  return weights[group * count * s.rank + (s.transposed ? r * count + at : at * s.rank + r)];
}

// The weights of one tile of a sweep. The slope of a phase is b cos - a sin. Harmonics can be too
// many to hold.
template <Kind K, int R, bool = kHasMatrix<K>>
struct TileWeights {
  __device__ void stage(const Sweep&, Index, Index, Index, int) {}
};

// A tile of a matrix of weights, read along its rows whichever side owns.
template <Kind K, int R>
struct TileWeights<K, R, true> {
  float values[2][kBlock][kTile + 1];  // a and b; the spare column keeps threads on their own banks
  float offsets[kTile];

  __device__ void stage(const Sweep& s, Index group, Index first_owner, Index first, int count) {
    constexpr bool by_rows = kOwnsRows<K>;
    const Index columns = s.o.columns, owners = by_rows ? s.o.row_count : columns;
    const bool sines = !s.o.offsets;
#pragma unroll 8
    for (int e = threadIdx.x; e < (by_rows ? s.block : kBlock) * kTile; e += kBlock) {
      const int i = by_rows ? e / kTile : e % kBlock, j = by_rows ? e % kTile : e / kBlock;
      const Index row = group * s.o.row_count + (by_rows ? first_owner + i : first + j);
      const Index at = row * columns * (1 + sines) + (by_rows ? first + j : first_owner + i);
      const bool inside = first_owner + i < owners && j < count;
      values[0][i][j] = inside ? load(s.weights, at) : 0.0f;
      values[1][i][j] = inside && sines ? load(s.weights, at + columns) : 0.0f;
    }
    if (const int j = threadIdx.x; by_rows && j < kTile) {
      offsets[j] = !sines && j < count ? s.o.offsets[group * s.o.freq_step + first + j] : 0.0f;
    }
  }
};

template <int R>
struct TileWeights<Kind::kRows, R, false> {
  float values[kTile][R][4];  // the sum's a and b, then the slope's

  __device__ void stage(const Sweep& s, Index group, Index, Index first, int count) {
    static_assert(kTile * 4 == kBlock);
    const int j = threadIdx.x % kTile, part = threadIdx.x / kTile;
    const float* from = part < 2 ? static_cast<const float*>(s.weights.data) : s.wave;
    const Index at = part % 2 * s.o.columns + first + j;
    for (int r = 0; r < R && r < s.rank; ++r) {
      values[j][r][part] =
          from && j < count ? weight(s, from, 2 * s.o.columns, group, at, r) : 0.0f;
    }
  }
};

template <int R>
struct TileWeights<Kind::kColumns, R, false> {
  float values[kTile][R];

  __device__ void stage(const Sweep& s, Index group, Index, Index first, int count) {
    const int j = threadIdx.x % kTile;
    for (int r = threadIdx.x / kTile; r < R && r < s.rank; r += kBlock / kTile) {
      values[j][r] = j >= count      ? 0.0f
                     : s.row_weights ? weight(s, s.row_weights, s.o.row_count, group, first + j, r)
                                     : 1.0f;
    }
  }
};

template <int R>
__device__ __forceinline__ void add_harmonics(float (&sums)[2][R], const Sweep& s, Wave first) {
  Multiples angle(first);
  for (int h = 0; h < s.skipped; ++h) angle.advance();
#pragma unroll
  for (int r = 0; r < R; ++r, angle.advance()) {
    if (r >= s.rank) break;
    sums[0][r] = fmaf(angle.factor, angle.wave.cos, sums[0][r]);
    sums[1][r] = fmaf(angle.factor, angle.wave.sin, sums[1][r]);
  }
}

__device__ __forceinline__ float harmonic_slope(const Sweep& s, Wave first, Index group,
                                                Index column) {
  const float* a = s.wave + (group * 2 * s.o.columns + column) * s.rank;
  const float* b = a + s.o.columns * s.rank;
  Multiples angle(first);
  float slope = 0, multiple = 1;
#pragma unroll 4
  for (int h = 0; h < s.rank; ++h, ++multiple, angle.advance()) {
    slope =
        fmaf(multiple * angle.factor, fmaf(b[h], angle.wave.cos, -a[h] * angle.wave.sin), slope);
  }
  return slope;
}

template <int W, Kind K, bool Grads, int R>
__global__ void __launch_bounds__(kBlock, 1) sweep(const Sweep s) {
  constexpr bool by_rows = kOwnsRows<K>;
  // With several columns of weights, those give each thread enough independent work.
  constexpr int G = R == 1 ? kGroup<W> : 1;
  __align__(16) __shared__ float tile[kTile][W];
  __align__(16) __shared__ TileWeights<K, R> weights;
  const Operands& o = s.o;
  const Share share(s, by_rows);
  const int width = by_rows ? s.block : kBlock, turns = kBlock / width;
  if (thread_number() == 0) {
    s.sums.layout[0] = share.splits;
    s.sums.layout[1] = share.blocks * width;
  }
  if (blockIdx.x >= share.blocks * share.splits || share.owners == 0) return;
  const Index block = blockIdx.x % share.group_blocks, split = blockIdx.x / share.blocks;
  const Index home = blockIdx.x % share.blocks / share.group_blocks;
  const int lane = threadIdx.x % width, turn = threadIdx.x / width;
  const Index place = block * width + lane;
  const bool owned = place < share.owners;
  const Index owner = by_rows && owned ? row_number(s, place) : place;
  // A row's weights, or a column's a and b.
  float own[W], own_a[R] = {}, own_b[R] = {};
  load_owner(own, by_rows ? o.rows : o.freq, home * (by_rows ? o.x_step : o.freq_step) + owner,
             owned, o.dims);
  const bool is_shifted = K == Kind::kMatrixColumns && o.offsets && owned;
  const float offset = is_shifted ? o.offsets[home * o.freq_step + owner] : 0.0f;

  // Each tile is summed on its own first, which keeps long sums accurate.
  double sums[2][R] = {};
  float grad[W] = {};
  const Index start = share.tiles * split / share.splits;
  const int steps = int(share.tiles * (split + 1) / share.splits - start);
  Index group = home + start / most(share.group_tiles, 1);
  Index first = start % most(share.group_tiles, 1) * kTile;
  for (int step = 0; step < steps; ++step, first += kTile) {
    if (first >= share.streamed) first = 0, ++group;
    const int count = int(least(share.streamed - first, kTile));
    __syncthreads();
    stage(tile, count, o.dims, [&](int j, int k) {
      return by_rows ? o.freq[(group * o.freq_step + first + j) * o.dims + k]
                     : o.rows[(group * o.x_step + row_number(s, first + j)) * o.dims + k];
    });
    weights.stage(s, group, block * width, first, count);
    __syncthreads();
    if (!owned) continue;
    if (Grads && (step == 0 || first == 0)) {
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (r >= s.rank) continue;
        if (K == Kind::kRows) {
          own_a[r] = s.row_weights ? weight(s, s.row_weights, o.row_count, group, owner, r) : 1.0f;
        } else if (K == Kind::kColumns) {
          own_a[r] = weight(s, s.wave, 2 * o.columns, group, owner, r);
          own_b[r] = weight(s, s.wave, 2 * o.columns, group, o.columns + owner, r);
        }
      }
    }

    float tile_sums[2][R] = {}, tile_grad[W] = {};
#pragma unroll 1
    for (int j = turn * G; j < count; j += turns * G) {
      // A matrix of weights leaves time to spare, so each run of G rows is summed on its own too.
      constexpr bool by_run = G > 1 && kHasMatrix<K>;
      float run_grad[W] = {};
      float (&so_far)[W] = by_run ? run_grad : tile_grad;
      Wave waves[G];
      waves_of(waves, own, tile + j, [&](float phase, [[maybe_unused]] int g) {
        if constexpr (K == Kind::kMatrixRows) phase += weights.offsets[j + g];
        return K == Kind::kMatrixColumns ? phase + offset : phase;
      });
#pragma unroll
      for (int g = 0; g < G; ++g) {
        [[maybe_unused]] const float cos = waves[g].cos, sin = waves[g].sin;
        float slope = 0;
        if constexpr (kIsHarmonic<K> && Grads) {
          slope = harmonic_slope(s, waves[g], group, by_rows ? first + j : owner);
        } else if constexpr (kIsHarmonic<K>) {
          add_harmonics(tile_sums, s, waves[g]);
        } else if constexpr (kHasMatrix<K>) {
          slope = fmaf(weights.values[1][lane][j + g], cos, -weights.values[0][lane][j + g] * sin);
          if (!by_rows) tile_sums[0][0] += slope;
        } else {
#pragma unroll
          for (int r = 0; r < R; ++r) {
            if (r > 0 && r >= s.rank) continue;
            if constexpr (by_rows) {
              const float* w = weights.values[j + g][r];
              tile_sums[0][r] = fmaf(w[0], cos, tile_sums[0][r]);
              tile_sums[1][r] = fmaf(w[1], sin, tile_sums[1][r]);
              const float part = fmaf(w[3], cos, -w[2] * sin);
              slope = R == 1 ? part : fmaf(own_a[r], part, slope);
            } else {
              const float u = weights.values[j + g][r];
              tile_sums[0][r] = fmaf(u, cos, tile_sums[0][r]);
              tile_sums[1][r] = fmaf(u, sin, tile_sums[1][r]);
              slope = fmaf(u, fmaf(own_b[r], cos, -own_a[r] * sin), slope);
            }
          }
        }
#pragma unroll
        for (int k = 0; k < W * Grads; ++k) so_far[k] = fmaf(slope, tile[j + g][k], so_far[k]);
      }
#pragma unroll
      for (int k = 0; k < W * Grads * by_run; ++k) tile_grad[k] += run_grad[k];
    }
#pragma unroll
    for (int r = 0; r < R; ++r) {
      sums[0][r] += tile_sums[0][r];
      sums[!by_rows][r] += tile_sums[1][r];
    }
    const float factor = K == Kind::kRows && R == 1 ? own_a[0] : 1.0f;
#pragma unroll
    for (int k = 0; k < W * Grads; ++k) grad[k] = fmaf(tile_grad[k], factor, grad[k]);
  }

  constexpr int halves = K == Kind::kMatrixRows || (kIsHarmonic<K> && Grads) ? 0
                         : by_rows || kHasMatrix<K>                          ? 1
                                                                             : 2;
  if (by_rows && turns > 1) {
#pragma unroll
    for (int r = 0; r < (halves ? R : 0); ++r) {
      if (r < s.rank) sums[0][r] = column_sum(sums[0][r], width);
    }
#pragma unroll
    for (int k = 0; k < W * Grads; ++k) {
      if (k < o.dims) grad[k] = float(column_sum(grad[k], width));
    }
    if (turn > 0) return;
  }
  // Where the group's owners start in this block's share.
  const Index slot = split * share.blocks * width + home * share.owners;
#pragma unroll
  for (int e = 0; e < halves * R; ++e) {
    const int half = e / R, r = e % R;
    if (!owned || r >= s.rank) continue;
    const Index at = (halves * slot + half * o.columns + place) * s.rank + r;
    if (s.out) s.out[at] = float(sums[half][r] * s.gain);
    if (s.sums.first) s.sums.first[at] = sums[half][r];
  }
  if (Grads && owned) {
    float* out = split && s.grads.rest
                     ? s.grads.rest + (slot - share.blocks * width + place) * o.dims
                     : s.grads.first + (slot + place) * o.dims;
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
