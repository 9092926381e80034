// Cosines and sines, by the method and coefficients of cpu/trig.h. The special-function unit is
// faster, but its absolute error near 0 would spoil small discrepancies.
#pragma once

#include <cuda_runtime.h>

namespace genfast::cuda {
namespace {

constexpr float kLimit = 0x1p17f;

// Brings a phase beyond the limit into [-π, π]. An infinity becomes NaN.
__device__ __noinline__ float tame(float phase) {
  if (!(fabsf(phase) > kLimit)) return phase;
  // 1/2π in pieces of 28 bits, whose products with a float are exact.
  const double per_turn[] = {0.15915494225919247,    8.327028684640414e-10, 5.69002511952534e-19,
                             6.3170650472507054e-27, 4.170716914254881e-35, 2.8971783207221377e-44};
  double turns = 0;
#pragma unroll
  for (int k = 0; k < 6; ++k) turns += phase * per_turn[k] - floor(phase * per_turn[k]);
  return float((turns - floor(turns + 0.5)) * 6.283185307179586);
}

struct Wave {
  float cos, sin;
};

// For phases within the limit.
__device__ __forceinline__ Wave wave_of(float phase) {
  // Adding this leaves a whole number of half turns, with its parity in the lowest bit.
  constexpr float rounder = 0x1.8p23f;
  const float rounded = fmaf(phase, 0.3183098862f, rounder), turns = rounded - rounder;
  const unsigned sign = __float_as_uint(rounded) << 31;
  float r = fmaf(turns, 0x1.777a5cp-24f, fmaf(turns, -0x1.921fb6p+1f, phase));
  const float z = r * r;
  r = __uint_as_float(__float_as_uint(r) ^ sign);
  float cos = fmaf(fmaf(2.315708662e-5f, z, -1.385434647e-3f), z, 4.166379198e-2f);
  float sin = fmaf(fmaf(2.597839512e-6f, z, -1.980568632e-4f), z, 8.333005942e-3f);
  cos = fmaf(fmaf(cos, z, -4.999992549e-1f), z, 1.0f);
  sin = fmaf(fmaf(sin, z, -1.666665673e-1f), z * r, r);
  return {__uint_as_float(__float_as_uint(cos) ^ sign), sin};
}

// Steps through the multiples of an angle by Reinsch's recurrence, as cpu/harmonics.h explains.
struct Multiples {
  float sign, factor, curvature;
  Wave wave, step;

  __device__ explicit Multiples(Wave first) {
    sign = factor = first.cos < 0 ? -1.0f : 1.0f;
    wave = {first.cos * sign, first.sin * sign};
    step = {wave.sin * wave.sin / (-1 - wave.cos), wave.sin};
    curvature = 2 * step.cos;
  }

  // The multiple's cosine and sine are `factor` times `wave`.
  __device__ void advance() {
    step = {fmaf(curvature, wave.cos, step.cos), fmaf(curvature, wave.sin, step.sin)};
    wave = {wave.cos + step.cos, wave.sin + step.sin};
    factor *= sign;
  }
};

}  // namespace
}  // namespace genfast::cuda
