// Cosines and sines in registers: Cody-Waite reduction by multiples of π, then one polynomial on
// [-π/2, π/2]. Reducing by π rather than π/2 leaves only a sign to fix, and no lanes to swap.
#pragma once

#include "simd.h"

namespace genfast {
namespace {

constexpr double kPi = 3.14159265358979323846;

// With fused multiply-add, π is split in two full-width pieces. Without it the leading pieces are
// short, so that their products with a turn count below kLimit / π are exact.
template <class T>
struct Trig;

template <>
struct Trig<float> {
  static constexpr float kLimit = kFusedMultiplyAdd ? 0x1p17f : 0x1p13f;
  static constexpr float kRounder = 0x1.8p23f;
  static constexpr float kFusedPi[] = {0x1.921fb6p+1f, -0x1.777a5cp-24f};
  static constexpr float kShortPi[] = {0x1.922p+1f, -0x1.2aep-17f, -0x1.de973ep-30f};
  // Minimax fits in r², after the leading 1 and r, on 1.01 × the interval: errors 6e-8 and 5e-9.
  static constexpr float kCos[] = {-4.999992549e-1f, 4.166379198e-2f, -1.385434647e-3f,
                                   2.315708662e-5f};
  static constexpr float kSin[] = {-1.666665673e-1f, 8.333005942e-3f, -1.980568632e-4f,
                                   2.597839512e-6f};
};

constexpr double taylor_term(int power) {
  double term = power / 2 % 2 ? -1 : 1;
  for (int i = 2; i <= power; ++i) term /= i;
  return term;
}

template <>
struct Trig<double> {
  static constexpr double kLimit = 0x1p26;
  static constexpr double kRounder = 0x1.8p52;
  static constexpr double kFusedPi[] = {0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53};
  static constexpr double kShortPi[] = {0x1.921fb5p+1, 0x1.110b46p-25, 0x1.1a62633145c07p-53};
  static constexpr double kCos[] = {
      taylor_term(2),  taylor_term(4),  taylor_term(6),  taylor_term(8),  taylor_term(10),
      taylor_term(12), taylor_term(14), taylor_term(16), taylor_term(18), taylor_term(20)};
  static constexpr double kSin[] = {
      taylor_term(3),  taylor_term(5),  taylor_term(7),  taylor_term(9),  taylor_term(11),
      taylor_term(13), taylor_term(15), taylor_term(17), taylor_term(19), taylor_term(21)};
};

// Brings the rare phases beyond the fast reduction's reach into [-π, π] with libm. Infinities
// become NaN, and all other phases keep their bits.
template <class T>
void tame_phases(T* phases, Index count, T limit = Trig<T>::kLimit) {
  if (largest_magnitude(phases, count) <= limit) return;
  for (Index i = 0; i < count; ++i) {
    const double p = phases[i];
    if (__builtin_fabs(p) > limit) phases[i] = __builtin_atan2(__builtin_sin(p), __builtin_cos(p));
  }
}

template <class T, int N, int Terms>
GENFAST_INLINE Pack<T, N> polynomial(const Pack<T, N>& z, const T (&coefficients)[Terms]) {
  auto sum = Pack<T, N>::all(coefficients[Terms - 1]);
  GENFAST_UNROLL
  for (int i = Terms - 2; i >= 0; --i) sum = multiply_add(sum, z, Pack<T, N>::all(coefficients[i]));
  return sum;
}

// An angle written as turns · π + rest.
template <class T, int N>
class Angle {
  using P = Pack<T, N>;

 public:
  GENFAST_INLINE explicit Angle(const P& phase) {
    const P turns = count_turns(phase);
    rest_ = less_tail(less_head(phase, turns), turns);
  }

  // phase - shift. The shift comes off after π's leading piece, which is exact: before it, large
  // phases lose digits.
  GENFAST_INLINE Angle(const P& phase, const P& shift) {
    const P turns = count_turns(phase - shift);
    rest_ = less_tail(less_head(phase, turns) - shift, turns);
  }

  GENFAST_INLINE P cos() const {
    const P z = rest_ * rest_;
    return with_sign(multiply_add(polynomial(z, Trig<T>::kCos), z, P::all(1)));
  }

  GENFAST_INLINE P sin() const {
    const P z = rest_ * rest_;
    return with_sign(multiply_add(polynomial(z, Trig<T>::kSin), z * rest_, rest_));
  }

 private:
  GENFAST_INLINE P count_turns(const P& phase) {
    // Adding kRounder rounds to a whole number and leaves its parity in the lowest bit.
    rounded_ = multiply_add(phase, P::all(T(1 / kPi)), P::all(Trig<T>::kRounder));
    return rounded_ - P::all(Trig<T>::kRounder);
  }

  GENFAST_INLINE static P less_head(const P& phase, const P& turns) {
    constexpr T head = kFusedMultiplyAdd ? Trig<T>::kFusedPi[0] : Trig<T>::kShortPi[0];
    return multiply_add(turns, P::all(-head), phase);
  }

  GENFAST_INLINE static P less_tail(const P& rest, const P& turns) {
    if constexpr (kFusedMultiplyAdd) {
      return multiply_add(turns, P::all(-Trig<T>::kFusedPi[1]), rest);
    } else {
      const P last = turns * P::all(Trig<T>::kShortPi[2]);
      return rest - multiply_add(turns, P::all(Trig<T>::kShortPi[1]), last);
    }
  }

  GENFAST_INLINE P with_sign(const P& value) const {
    return P::each([&](int i) {
      return (Vec<T>)((Bits<T>)value.v[i] ^ ((Bits<T>)rounded_.v[i] << (8 * sizeof(T) - 1)));
    });
  }

  P rounded_, rest_;
};

// cos(2π t) = 2 cos²(π t) - 1, which is within kError of (c₀ + c₁ z + c₂ z²)² + kConstant. Here z
// is the square of t's distance from a whole number. That is a third of the work of Angle's cosine.
struct RoughCosine {
  static constexpr double kError = 5.4e-4, kConstant = -1.00058839;
  static constexpr double kCoefficients[] = {1.41423143, -6.95263964, 5.30089101};

  template <class T>
  static GENFAST_INLINE Vec<T> argument(Vec<T> t) {
#ifdef __AVX512DQ__
    constexpr int kToNearest = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
    Vec<T> rest;
    if constexpr (sizeof(T) == 4) {
      rest = _mm512_reduce_ps(t, kToNearest);
    } else {
      rest = _mm512_reduce_pd(t, kToNearest);
    }
#else
    const Vec<T> rest = t - ((t + Trig<T>::kRounder) - Trig<T>::kRounder);
#endif
    return rest * rest;
  }
};

// Writes a·cos p + b·sin p as amplitude·cos(p - shift), which costs one polynomial instead of two.
// The amplitude takes a's sign, so the shift is atan(b / a), in [-π/2, π/2].
template <class T>
GENFAST_INLINE void merge_waves(Vec<T> a, Vec<T> b, T* amplitude, T* shift) {
  const Vec<T> zero{}, one = splat(T{1});
  const Vec<T> size = magnitude<T>(a) + magnitude<T>(b);
  // The first guess is within 0.072, and each step takes an error e to e³ / 3.
  Pack<T, 1> guess{{(a < 0 ? -b : b) / (size == zero ? one : size) * T(kPi / 2)}};
  Vec<T> along{};
  for (int step = 0; step < (sizeof(T) == 4 ? 3 : 4); ++step) {
    const Angle<T, 1> angle(guess);
    const Vec<T> cos = angle.cos().v[0], sin = angle.sin().v[0];
    along = madd(a, cos, b * sin);
    guess.v[0] += madd(b, cos, -a * sin) / (along == zero ? one : along);
  }
  store(amplitude, along);
  guess.put(shift);
}

}  // namespace
}  // namespace genfast
