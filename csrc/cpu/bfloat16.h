// `multiply` with its operands rounded to bfloat16, and float32 sums, at twice the rate.
//
// One instruction multiplies pairs of numbers that are neighbours along the depth. So both operands
// are first copied as such pairs, a piece at a time that stays in the first-level cache.
#pragma once

#include "matmul.h"

namespace genfast {
namespace {

#ifdef __AVX512BF16__

using Pair = std::int32_t;
using Pairs = __m512i;
constexpr Index kPairLanes = kLanes<float>, kPairDepth = 64, kPairRows = 48;

// Lane i has a's lane i, and then b's.
GENFAST_INLINE Pairs pair_lanes(Vec<float> a, Vec<float> b) {
  const Pairs order = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,
                                       23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  return _mm512_permutexvar_epi16(order, (Pairs)_mm512_cvtne2ps_pbh(b, a));
}

// Of the `depth` rows of b, as [pair][vector].
template <int N>
GENFAST_INLINE void pair_vectors(Vectors<const float> b, Index depth, Pairs* to) {
  for (Index k = 0; k < depth; k += 2, to += N) {
    const float* row = b.data + k * b.row_step;
    GENFAST_UNROLL
    for (int v = 0; v < N; ++v, row += kPairLanes) {
      to[v] = pair_lanes(load(row), k + 1 < depth ? load(row + b.row_step) : Vec<float>{});
    }
  }
}

// Of up to kPairRows rows of a, one of whose steps is 1. They keep its order in memory.
inline Scalars<Pair> pair_scalars(Scalars<float> a, Index rows, Index depth, Pair* to) {
  const auto some = [](const float* from, Index count) GENFAST_INLINE_LAMBDA {
    return count >= kPairLanes ? load(from) : load_first(from, max(count, 0));
  };
  if (a.depth_step == 1) {
    for (Index i = 0; i < rows; ++i) {
      const float* row = a.data + i * a.row_step;
      for (Index k = 0; k < depth; k += 2 * kPairLanes) {
        const auto pairs = _mm512_cvtne2ps_pbh(some(row + k + kPairLanes, depth - k - kPairLanes),
                                               some(row + k, depth - k));
        _mm512_store_si512(to + i * kPairDepth + k / 2, (Pairs)pairs);
      }
    }
    return {to, kPairDepth, 1};
  }
  for (Index k = 0; k < depth; k += 2) {
    const float* column = a.data + k * a.depth_step;
    for (Index i = 0; i < rows; i += kPairLanes) {
      const Vec<float> next =
          k + 1 < depth ? some(column + a.depth_step + i, rows - i) : Vec<float>{};
      _mm512_store_si512(to + k / 2 * kPairRows + i, pair_lanes(some(column + i, rows - i), next));
    }
  }
  return {to, 1, kPairRows};
}

template <int N>
__attribute__((noinline)) void multiply_pairs(Scalars<Pair> a, const Pairs* b, Index rows,
                                              Index pairs, Vectors<float> c, bool add,
                                              Prefetcher& shared) {
  using P = Pack<float, N>;
  Prefetcher prefetcher = shared;
  Index first = 0;
  const auto run = [&](auto height) GENFAST_INLINE_LAMBDA {
    constexpr int kRows = decltype(height)::value;
    for (; first + kRows <= rows; first += kRows) {
      float* const to = c.data + first * c.row_step;
      P sums[kRows];
      for_each(sums, [&](int, P& sum) GENFAST_INLINE_LAMBDA { sum = P{}; });
      const Pair* column = a.data + first * a.row_step;
      for (Index k = 0; k < pairs; ++k, column += a.depth_step) {
        prefetcher.step();
        for_each(sums, [&](int r, P& sum) GENFAST_INLINE_LAMBDA {
          const auto pair = (__m512bh)_mm512_set1_epi32(column[r * a.row_step]);
          sum = P::each([&](int v) GENFAST_INLINE_LAMBDA -> Vec<float> {
            return _mm512_dpbf16_ps(sum.v[v], pair, (__m512bh)b[k * N + v]);
          });
        });
      }
      for_each(sums, [=](int r, const P& sum) GENFAST_INLINE_LAMBDA {
        (add ? sum + P::at(to + r * c.row_step) : sum).put(to + r * c.row_step);
      });
    }
  };
  run(Count<kProductRows>{});
  run(Count<2>{});
  run(Count<1>{});
  shared = prefetcher;
}

inline void multiply_rounded(Scalars<float> a, Vectors<const float> b, Index rows, Index depth,
                             Index vectors, Vectors<float> c, bool add, Upcoming upcoming) {
  alignas(64) Pair scalars[kPairRows * kPairDepth];
  Pairs strip[kPairDepth * kProductVectors];
  const Index slab = round_up(ceil_div(depth, ceil_div(depth, 2 * kPairDepth)), 2);
  Prefetcher prefetcher(upcoming,
                        rows / kProductRows * depth / 2 * ceil_div(vectors, kProductVectors));
  for (Index k = 0; k < depth; k += slab) {
    const Index deep = min(slab, depth - k);
    Scalars<Pair> paired{};
    for (Index v = 0; v < vectors; v += kProductVectors) {
      with_count<kProductVectors>(vectors - v, [&](auto n) {
        constexpr int kVectors = decltype(n)::value;
        pair_vectors<kVectors>({b.data + k * b.row_step + v * kPairLanes, b.row_step}, deep, strip);
        for (Index i = 0; i < rows; i += kPairRows) {
          const Index high = min(kPairRows, rows - i);
          if (v == 0 || rows > kPairRows) {
            const float* corner = a.data + i * a.row_step + k * a.depth_step;
            paired = pair_scalars({corner, a.row_step, a.depth_step}, high, deep, scalars);
          }
          multiply_pairs<kVectors>(paired, strip, high, ceil_div(deep, 2),
                                   {c.data + i * c.row_step + v * kPairLanes, c.row_step},
                                   add || k > 0, prefetcher);
        }
      });
    }
  }
}

#endif

// As `multiply`, in bfloat16 if `rounds` and this build can.
template <class T>
void multiply([[maybe_unused]] bool rounds, Scalars<T> a, Vectors<const T> b, Index rows,
              Index depth, Index vectors, Vectors<T> c, bool add, Upcoming upcoming = {}) {
#ifdef __AVX512BF16__
  if constexpr (std::is_same_v<T, float>) {
    if (rounds) return multiply_rounded(a, b, rows, depth, vectors, c, add, upcoming);
  }
#endif
  multiply<T>(a, b, rows, depth, vectors, c, add, upcoming);
}

}  // namespace
}  // namespace genfast
