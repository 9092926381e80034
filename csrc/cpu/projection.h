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
  // Without `clears`, the caller overwrites them.
  Gradients(const Projection<T>& p, const ProjectionGrads<T>& out, bool clears = true)
      : p_(p), out_(out), scratch_(out.scale && !out.x ? p.rows * p.dims : 0) {
    if (out.x) prefer_huge_pages(out.x, p.rows * p.dims * sizeof(T));
    if (clears) clear();
  }

  void clear() const {
    for_rows([&](Index, Span rows) {
      fill_zero(scaled_rows() + rows.begin * p_.dims, rows.size() * p_.dims);
    });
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
    // Each task's sums have cache lines of their own.
    const Index dims = p_.dims, step = round_up(dims, kCacheLine / sizeof(double));
    Buffer<double> all_sums(out_.scale ? tasks() * step : 0);
    all_sums.zero();
    for_rows([&](Index task, Span rows) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        T* const g = scaled_rows() + i * dims;
        const T *const x = p_.x + i * dims, *const scale = p_.scale;
        if (all_sums) {
          double* const sums = all_sums + task * step;
          for (Index k = 0; k < dims; ++k) sums[k] += double(x[k]) * g[k];
        }
        if (!out_.x) continue;
        for (Index k = 0; k < dims; ++k) g[k] *= scale[k];
      }
    });
    for (Index i = step; i < all_sums.size(); ++i) all_sums[i % step] += all_sums[i];
    for (Index k = 0; all_sums && k < dims; ++k) out_.scale[k] = T(all_sums[k]);
  }

 private:
  // A pass over memory counts as several operations for each vector.
  Index tasks() const {
    return tasks_for(8.0 * p_.rows * ceil_div(p_.dims, kLanes<T>), p_.threads);
  }

  template <class Pass>
  void for_rows(const Pass& pass) const {
    if (!scaled_rows()) return;
    const Index count = tasks();
    run_tasks(count, p_.threads, [&](Index t) { pass(t, Span{0, p_.rows}.piece(t, count, 1)); });
  }

  Projection<T> p_;
  ProjectionGrads<T> out_;
  Buffer<T> scratch_;
};

}  // namespace
}  // namespace genfast
