// A thread keeps one plane in registers, so a warp's vote on a row is four bytes of its signs.
#pragma once

#include "tiles.cuh"

namespace genfast::cuda {
namespace {

constexpr int kWarp = 32;
static_assert(kTile == kWarp, "each lane keeps the vote on one row of a tile");
// Enough rows for a block to repay the loading of its planes.
constexpr int kSignRows = 4 * kTile;

template <int W, bool Packed>
__global__ void __launch_bounds__(kBlock, 1) signs(Signs s) {
  __align__(16) __shared__ float tile[kTile][W];
  const Index groups = (s.planes + kBlock - 1) / kBlock;
  const Index blocks = (s.rows + kSignRows - 1) / kSignRows;
  const Index batch = blockIdx.x / groups / blocks;
  const Index first = blockIdx.x / groups % blocks * kSignRows;
  const Index plane = blockIdx.x % groups * kBlock + threadIdx.x, set = batch % s.sets;
  const bool valid = plane < s.planes;
  float normal[W];
  load_owner(normal, s.normals, set * s.planes + plane, valid, s.dims);
  // A plane past the end has every row below it.
  const float offset = valid ? s.offsets[set * s.planes + plane] : -1.0f;
  const Index first_row = batch % s.row_sets * s.rows;
  const auto above = [&](int row) {
    float projection = normal[0] * tile[row][0];
#pragma unroll
    for (int k = 1; k < W; ++k) projection = fmaf(normal[k], tile[row][k], projection);
    return projection + offset >= 0;
  };

  for (Index i = first; i < least(first + kSignRows, s.rows); i += kTile) {
    const int count = int(least(kTile, s.rows - i));
    __syncthreads();
    stage(tile, count, s.dims,
          [&](int j, int k) { return load(s.x, (first_row + i + j) * s.dims + k); });
    __syncthreads();
    const Index out_row = batch * s.rows + i;
    if constexpr (Packed) {
      const int lane = threadIdx.x % kWarp;
      unsigned kept = 0;
#pragma unroll 8
      for (int row = 0; row < kTile; ++row) {
        const unsigned votes = __ballot_sync(0xffffffffu, above(row));
        if (row == lane) kept = votes;
      }
      // Rows of bytes have no alignment.
      const Index byte = (plane - lane) / 8;
      auto* out = static_cast<std::uint8_t*>(s.out.data);
#pragma unroll
      for (int b = 0; b < kWarp / 8; ++b) {
        if (lane < count && 8 * (byte + b) < s.planes) {
          out[(out_row + lane) * s.out_step + byte + b] = std::uint8_t(kept >> 8 * b);
        }
      }
    } else if (valid) {
      const Index at = out_row * s.out_step + plane;
#pragma unroll 4
      for (int row = 0; row < count; ++row) {
        store(s.out, at + row * s.out_step, above(row) ? 1.0f : -1.0f);
      }
    }
  }
}

}  // namespace
}  // namespace genfast::cuda
