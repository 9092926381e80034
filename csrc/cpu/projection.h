// A Projection as the operands of a sweep, and the last step of its chain rule.
#pragma once

#include "panels.h"

namespace genfast {
namespace {

template <class T>
Operand<T> scaled_rows(const Projection<T>& p) {
  return {p.x, p.rows, p.dims, p.dims, p.scale};
}

template <class T>
Operand<T> frequency_rows(const Projection<T>& p) {
  return {p.freq,  p.frequencies, p.dims,           p.dims,
          nullptr, nullptr,       p.hadamard_block, p.rounds_operands};
}

template <class T>
constexpr T kOne = 1;

template <class T>
Operand<T> ones(Index count) {
  return {&kOne<T>, count, 1, 0};
}

// The 1 / √D in Φ.
template <class T>
double feature_norm(const Projection<T>& p) {
  return 1 / __builtin_sqrt(double(p.frequencies));
}

template <class T>
double sum_of_squares(const T* data, Index count) {
  // Several partial sums, so that the loop vectorises.
  constexpr Index kParts = 16;
  double parts[kParts] = {}, sum = 0;
  Index j = 0;
  for (; j + kParts <= count; j += kParts) {
    for (Index i = 0; i < kParts; ++i) parts[i] += double(data[j + i]) * data[j + i];
  }
  for (Index i = 0; j + i < count; ++i) parts[i] += double(data[j + i]) * data[j + i];
  for (double part : parts) sum += part;
  return sum;
}

// Sweeps add to G = ∂P @ freq and to ∂freq. Then ∂x = G * scale and ∂scale = Σ_rows x * G.
template <class T>
class Gradients {
 public:
  Gradients(const Projection<T>& p, const ProjectionGrads<T>& out)
      : p_(p), out_(out), scratch_(out.scale && !out.x ? p.rows * p.dims : 0) {
    clear();
  }

  void clear() const {
    fill_zero(scaled_rows(), p_.rows * p_.dims);
    fill_zero(out_.freq, p_.frequencies * p_.dims);
  }

  T* scaled_rows() const { return out_.x ? out_.x : scratch_; }
  T* freq() const { return out_.freq; }
  bool wanted() const { return scaled_rows() || freq(); }

  // The squared norms of G and of ∂freq.
  struct Sizes {
    double rows, freq;
  };
  Sizes sizes() const {
    return {sum_of_squares(scaled_rows(), scaled_rows() ? p_.rows * p_.dims : 0),
            sum_of_squares(out_.freq, out_.freq ? p_.frequencies * p_.dims : 0)};
  }

  void finish() const {
    const Index dims = p_.dims;
    Buffer<double> sums(out_.scale ? dims : 0);
    sums.zero();
    for (Index i = 0; scaled_rows() && i < p_.rows; ++i) {
      T* g = scaled_rows() + i * dims;
      const T* x = p_.x + i * dims;
      for (Index k = 0; k < sums.size(); ++k) sums[k] += double(x[k]) * g[k];
      if (!out_.x) continue;
      for (Index k = 0; k < dims; ++k) g[k] *= p_.scale[k];
    }
    for (Index k = 0; k < sums.size(); ++k) out_.scale[k] = T(sums[k]);
  }

 private:
  Projection<T> p_;
  ProjectionGrads<T> out_;
  Buffer<T> scratch_;
};

}  // namespace
}  // namespace genfast
