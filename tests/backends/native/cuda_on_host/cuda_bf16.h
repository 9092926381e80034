#pragma once

#include "cuda_runtime.h"

struct __nv_bfloat16 {
  unsigned short bits;
};

inline float __bfloat162float(__nv_bfloat16 value) {
  return __uint_as_float(unsigned(value.bits) << 16);
}

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const unsigned bits = __float_as_uint(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return {static_cast<unsigned short>(value == value ? rounded >> 16 : 0x7fc0)};
}
