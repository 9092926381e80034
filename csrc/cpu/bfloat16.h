// A sweep's three products with their operands rounded to bfloat16, at twice the rate.
//
// One instruction multiplies pairs of numbers that are neighbours along the depth, and adds both to
// a float32 sum. A pair has the size of a float, so matrices of pairs go through `multiply` too.
#pragma once

#include "panels.h"

namespace genfast {
namespace {

// Only float32 on AVX-512 has them.
template <class T>
struct RoundedProducts {
  static constexpr bool kExist = false;
};

#ifdef __AVX512BF16__

struct PairedTerm {
  template <int N>
  static GENFAST_INLINE Pack<float, N> first(float a, const Pack<float, N>& b) {
    return add(a, b, Pack<float, N>{});
  }
  template <int N>
  static GENFAST_INLINE Pack<float, N> add(float a, const Pack<float, N>& b,
                                           const Pack<float, N>& sum) {
    return Pack<float, N>::each([&](int v) GENFAST_INLINE_LAMBDA -> Vec<float> {
      return _mm512_dpbf16_ps(sum.v[v], (__m512bh)_mm512_set1_ps(a), (__m512bh)b.v[v]);
    });
  }
};

template <>
class RoundedProducts<float> {
  using T = float;
  static constexpr Index kWidth = kLanes<T>;

 public:
  static constexpr bool kExist = true;

  void allocate(Index panels, Index block_rows, Index depth, bool lane_grad, bool stream_grad) {
    depth_ = depth;
    lanes_.allocate(panels * pairs(depth) * kPanel<T>);
    block_.allocate(block_rows * padded(pairs(depth)));
    slopes_.allocate(round_up(block_rows, 2) * kPanel<T> / 2);
    if (lane_grad) block_by_rows_.allocate(pairs(block_rows) * padded(depth));
    if (stream_grad) lanes_by_rows_.allocate(panels * kPanel<T> / 2 * padded(depth));
  }

  void take_lanes(const Panels<T>& packed, Index count) {
    for (Index p = 0; p * kPanel<T> < count; ++p) {
      pair_rows({packed.panel(p), kPanel<T>}, depth_, kPanel<T>, panel(p));
      if (!lanes_by_rows_) continue;
      pair_rows(packed.panel_rows(p), min(kPanel<T>, count - p * kPanel<T>), depth_, panel_rows(p));
    }
  }

  void take_block(const T* block, Index rows) {
    unrounded_block_ = block;
    if (block_by_rows_) pair_rows({block, depth_}, rows, depth_, block_by_rows_);
  }

  void project(const Tile& tile, T* phases, Upcoming upcoming) {
    const Index rows = tile.block.size();
    // Not before it is needed, since the phases may have been kept.
    if (unrounded_block_) pair_columns({unrounded_block_, depth_}, rows, depth_, block_);
    unrounded_block_ = nullptr;
    multiply<T, PairedTerm>({block_, padded(pairs(depth_)), 1}, {panel(tile.panel), kPanel<T>},
                            rows, pairs(depth_), tile.vectors, {phases, kPanel<T>}, false,
                            upcoming);
  }

  void add_lane_grad(const Tile& tile, const T* slopes, T* totals, Upcoming upcoming) {
    const Index rows = tile.block.size(), used = tile.vectors * kWidth;
    pair_rows({slopes, kPanel<T>}, rows, used, slopes_);
    multiply<T, PairedTerm>({block_by_rows_, 1, padded(depth_)}, {slopes_, used}, depth_,
                            pairs(rows), tile.vectors, {totals, kPanel<T>}, true, upcoming);
  }

  // A block's first tile restarts the totals.
  void add_stream_grad(const Tile& tile, const T* slopes, Vectors<T> totals) {
    const Index rows = tile.block.size(), count = tile.lanes.size();
    pair_columns({slopes, kPanel<T>}, rows, count, slopes_);
    multiply<T, PairedTerm>({slopes_, padded(pairs(count)), 1},
                            {panel_rows(tile.panel), padded(depth_)}, rows, pairs(count),
                            padded(depth_) / kWidth, totals, tile.panel > 0);
  }

 private:
  static Index pairs(Index count) { return ceil_div(count, 2); }
  static Index padded(Index count) { return round_up(count, kWidth); }
  T* panel(Index p) const { return lanes_ + p * pairs(depth_) * kPanel<T>; }
  T* panel_rows(Index p) const { return lanes_by_rows_ + p * kPanel<T> / 2 * padded(depth_); }

  static GENFAST_INLINE Vec<T> load_up_to(const T* from, Index count) {
    return count >= kWidth ? load(from) : load_first(from, max(count, 0));
  }

  // Pairs each even row with the next. The result's rows are padded to whole vectors.
  static void pair_rows(Vectors<const T> from, Index rows, Index columns, T* to) {
    const __m512i order =
        _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6,
                         21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    for (Index i = 0; i < rows; i += 2) {
      const T* const row = from.data + i * from.row_step;
      for (Index k = 0; k < columns; k += kWidth, to += kWidth) {
        const Vec<T> next =
            i + 1 < rows ? load_up_to(row + from.row_step + k, columns - k) : Vec<T>{};
        const auto halves = (__m512i)_mm512_cvtne2ps_pbh(next, load_up_to(row + k, columns - k));
        store<T>(to, (Vec<T>)_mm512_permutexvar_epi16(order, halves));
      }
    }
  }

  // Likewise for columns.
  static void pair_columns(Vectors<const T> from, Index rows, Index columns, T* to) {
    for (Index i = 0; i < rows; ++i) {
      const T* const row = from.data + i * from.row_step;
      for (Index k = 0; k < columns; k += 2 * kWidth, to += kWidth) {
        const Vec<T> later = load_up_to(row + k + kWidth, columns - k - kWidth);
        store<T>(to, (Vec<T>)_mm512_cvtne2ps_pbh(later, load_up_to(row + k, columns - k)));
      }
    }
  }

  // Paired along d for the projection, and along the rows for the gradients.
  Buffer<T> lanes_, block_, lanes_by_rows_, block_by_rows_, slopes_;
  const T* unrounded_block_ = nullptr;
  Index depth_ = 0;
};

#endif

}  // namespace
}  // namespace genfast
