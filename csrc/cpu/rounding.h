// When a projection is worth rounding to bfloat16. Include it only from code built without
// instruction-set flags.
#pragma once

#include <algorithm>

#include "api.h"

namespace genfast {

// The mean square of a column, over a few evenly spaced rows.
template <class T>
double sampled_mean_square(const T* column, Index rows, Index row_step) {
  const Index count = std::min<Index>(rows, 8);
  double sum = 0;
  for (Index i = 0; i < count; ++i) {
    const double value = column[i * rows / count * row_step];
    sum += value * value;
  }
  return sum / count;
}

template <class T>
bool suits_bfloat16(const Projection<T>& p) {
  // Below these, the cosines take most of the time, or the rounding itself does.
  constexpr Index kLeastDims = 64, kLeastRows = 16;
  // Rounding moves a phase by about 1/600 of its terms' root sum of squares: here by 0.1.
  constexpr double kLargestPhase = 64;
  const Index rows = p.rows * (p.groups.own_x ? p.groups.count : 1);
  const Index frequencies = p.frequencies * (p.groups.own_freq ? p.groups.count : 1);
  if (p.hadamard_block || p.dims < kLeastDims || rows < kLeastRows || !frequencies) return false;
  double phase_sq = 0;
  for (Index k = 0; k < p.dims; ++k) {
    phase_sq += sampled_mean_square(p.x + k, rows, p.dims) * p.scale[k] * p.scale[k] *
                sampled_mean_square(p.freq + k, frequencies, p.dims);
  }
  return phase_sq <= kLargestPhase * kLargestPhase;
}

}  // namespace genfast
