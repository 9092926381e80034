// Vector types for the instruction set that this translation unit is compiled for.
#pragma once

#include <type_traits>
#include <utility>

#include "support.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace genfast {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vec = typename VectorOf<T, Bytes>::type;
template <class T>
using Bits = Vec<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

template <class T>
constexpr Index kLanes = kVectorBytes / sizeof(T);

#if defined(__AVX512F__)
#define GENFAST_FMA32 _mm512_fmadd_ps
#define GENFAST_FMA64 _mm512_fmadd_pd
#elif defined(__AVX2__)
#define GENFAST_FMA32 _mm256_fmadd_ps
#define GENFAST_FMA64 _mm256_fmadd_pd
#elif defined(__aarch64__)
#define GENFAST_FMA32(a, b, c) vfmaq_f32(c, a, b)
#define GENFAST_FMA64(a, b, c) vfmaq_f64(c, a, b)
#endif

// a * b + c. Range reduction relies on the single rounding, so it is not left to the optimiser.
#ifdef GENFAST_FMA32
constexpr bool kFusedMultiplyAdd = true;
GENFAST_INLINE Vec<float> madd(Vec<float> a, Vec<float> b, Vec<float> c) {
  return GENFAST_FMA32(a, b, c);
}
GENFAST_INLINE Vec<double> madd(Vec<double> a, Vec<double> b, Vec<double> c) {
  return GENFAST_FMA64(a, b, c);
}
#else
constexpr bool kFusedMultiplyAdd = false;
template <class V>
GENFAST_INLINE V madd(V a, V b, V c) {
  return a * b + c;
}
#endif

template <class T>
GENFAST_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
GENFAST_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
GENFAST_INLINE void store(T* to, Vec<T> v) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

template <class T, int Bytes = kVectorBytes>
GENFAST_INLINE T sum_lanes(Vec<T, Bytes> v) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return v[0] + v[1];
  } else {
    Vec<T, Bytes / 2> halves[2];
    std::memcpy(halves, &v, sizeof v);
    return sum_lanes<T, Bytes / 2>(halves[0] + halves[1]);
  }
}

template <class T>
GENFAST_INLINE Vec<T> magnitude(Vec<T> v) {
  return (Vec<T>)((Bits<T>)v << 1 >> 1);
}

// Bit i says whether lane i of a is at least that of b.
template <class T>
GENFAST_INLINE std::uint64_t lanes_at_least(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
  } else {
    return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ);
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    return unsigned(_mm256_movemask_ps((Vec<T>)(a >= b)));
  } else {
    return unsigned(_mm256_movemask_pd((Vec<T>)(a >= b)));
  }
#else
  const auto holds = a >= b;
  std::uint64_t bits = 0;
  GENFAST_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= holds[lane] & 1 << lane;
  return bits;
#endif
}

// Passes over NaN.
template <class T>
T largest_magnitude(const T* data, Index count) {
  Vec<T> peaks[4] = {};
  Index i = 0;
  for (; i + 4 * kLanes<T> <= count; i += 4 * kLanes<T>) {
    GENFAST_UNROLL
    for (int v = 0; v < 4; ++v) {
      const Vec<T> next = magnitude<T>(load(data + i + v * kLanes<T>));
      peaks[v] = next > peaks[v] ? next : peaks[v];
    }
  }
  for (int v = 1; v < 4; ++v) peaks[0] = peaks[v] > peaks[0] ? peaks[v] : peaks[0];
  T peak = 0;
  for (Index lane = 0; lane < kLanes<T>; ++lane)
    peak = peaks[0][lane] > peak ? peaks[0][lane] : peak;
  for (; i < count; ++i) {
    const T next = data[i] < 0 ? -data[i] : data[i];
    peak = next > peak ? next : peak;
  }
  return peak;
}

// Lanes of a and b in turn, starting at lane `First`.
template <class T, Index First, Index... Lane>
GENFAST_INLINE Vec<T> interleave(Vec<T> a, Vec<T> b, std::integer_sequence<Index, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes<T>)...);
#else
  return __builtin_shuffle(a, b, Bits<T>{(First + Lane / 2 + Lane % 2 * kLanes<T>)...});
#endif
}

// Transposes a square of kLanes vectors in log2(kLanes) rounds of perfect shuffles.
template <class T>
GENFAST_INLINE void transpose(Vec<T> (&square)[kLanes<T>]) {
  constexpr Index kHalf = kLanes<T> / 2;
  constexpr auto lanes = std::make_integer_sequence<Index, kLanes<T>>{};
  GENFAST_UNROLL
  for (Index round = 1; round < kLanes<T>; round *= 2) {
    Vec<T> next[kLanes<T>];
    GENFAST_UNROLL
    for (Index i = 0; i < kHalf; ++i) {
      next[2 * i] = interleave<T, 0>(square[i], square[i + kHalf], lanes);
      next[2 * i + 1] = interleave<T, kHalf>(square[i], square[i + kHalf], lanes);
    }
    GENFAST_UNROLL
    for (Index i = 0; i < kLanes<T>; ++i) square[i] = next[i];
  }
}

// N vectors that move in step. A polynomial is one long dependency chain; N chains side by side
// keep the multipliers busy.
template <class T, int N>
struct Pack {
  Vec<T> v[N];

  template <class Make>
  static GENFAST_INLINE Pack each(const Make& make) {
    Pack p;
    GENFAST_UNROLL
    for (int i = 0; i < N; ++i) p.v[i] = make(i);
    return p;
  }
  static GENFAST_INLINE Pack all(T value) {
    return each([=](int) { return splat(value); });
  }
  static GENFAST_INLINE Pack at(const T* from) {
    return each([=](int i) { return load(from + i * kLanes<T>); });
  }
  GENFAST_INLINE void put(T* to) const {
    GENFAST_UNROLL
    for (int i = 0; i < N; ++i) store(to + i * kLanes<T>, v[i]);
  }

  friend GENFAST_INLINE Pack operator+(const Pack& a, const Pack& b) {
    return each([&](int i) { return a.v[i] + b.v[i]; });
  }
  friend GENFAST_INLINE Pack operator-(const Pack& a, const Pack& b) {
    return each([&](int i) { return a.v[i] - b.v[i]; });
  }
  friend GENFAST_INLINE Pack operator*(const Pack& a, const Pack& b) {
    return each([&](int i) { return a.v[i] * b.v[i]; });
  }
  friend GENFAST_INLINE Pack multiply_add(const Pack& a, const Pack& b, const Pack& c) {
    return each([&](int i) { return madd(a.v[i], b.v[i], c.v[i]); });
  }
};

// The first `count` lanes, where 0 ≤ count ≤ kLanes. The others load as zero.
#if defined(__AVX512F__)
template <class T>
GENFAST_INLINE auto first_lanes(Index count) {
  using Mask = std::conditional_t<sizeof(T) == 4, __mmask16, __mmask8>;
  return Mask((1u << count) - 1);
}
GENFAST_INLINE Vec<float> load_first(const float* from, Index count) {
  return _mm512_maskz_loadu_ps(first_lanes<float>(count), from);
}
GENFAST_INLINE Vec<double> load_first(const double* from, Index count) {
  return _mm512_maskz_loadu_pd(first_lanes<double>(count), from);
}
GENFAST_INLINE void store_first(float* to, Vec<float> v, Index count) {
  _mm512_mask_storeu_ps(to, first_lanes<float>(count), v);
}
GENFAST_INLINE void store_first(double* to, Vec<double> v, Index count) {
  _mm512_mask_storeu_pd(to, first_lanes<double>(count), v);
}
#elif defined(__AVX2__)
template <class T>
GENFAST_INLINE __m256i first_lanes(Index count) {
  const int words = int(count * sizeof(T) / 4);
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
template <class T>
GENFAST_INLINE Vec<T> load_first(const T* from, Index count) {
  return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), first_lanes<T>(count));
}
template <class T>
GENFAST_INLINE void store_first(T* to, Vec<T> v, Index count) {
  _mm256_maskstore_ps(reinterpret_cast<float*>(to), first_lanes<T>(count), (__m256)v);
}
#else
template <class T>
Vec<T> load_first(const T* from, Index count) {
  Vec<T> v{};
  for (Index lane = 0; lane < count; ++lane) v[lane] = from[lane];
  return v;
}
template <class T>
void store_first(T* to, Vec<T> v, Index count) {
  for (Index lane = 0; lane < count; ++lane) to[lane] = v[lane];
}
#endif

// Loads and stores that stop at the end of a row, which lies within the pack's last vector.
template <class P, class T>
GENFAST_INLINE P load_some(const T* from, Index count) {
  constexpr int kLast = sizeof(P) / kVectorBytes - 1;
  if (count * sizeof(T) == sizeof(P)) return P::at(from);
  return P::each([=](int i) {
    return i < kLast ? load(from + i * kLanes<T>)
                     : load_first(from + i * kLanes<T>, count - i * kLanes<T>);
  });
}

template <class T, int N>
GENFAST_INLINE void store_some(const Pack<T, N>& values, T* to, Index count) {
  constexpr Index kWhole = (N - 1) * kLanes<T>;
  if (count == N * kLanes<T>) return values.put(to);
  GENFAST_UNROLL
  for (int i = 0; i < N - 1; ++i) store(to + i * kLanes<T>, values.v[i]);
  store_first(to + kWhole, values.v[N - 1], count - kWhole);
}

// Calls body(i, items[i]), unrolled, so that the items can stay in registers.
template <class Item, int N, class Body>
GENFAST_INLINE void for_each(Item (&items)[N], const Body& body) {
  GENFAST_UNROLL
  for (int i = 0; i < N; ++i) body(i, items[i]);
}

template <int N>
struct Count {
  static constexpr int value = N;
};

// Calls body(Count<count>) for a run-time count between 1 and Most.
template <int Most, class Body>
GENFAST_INLINE void with_count(Index count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, body);
  }
  body(Count<Most>{});
}

}  // namespace
}  // namespace genfast
