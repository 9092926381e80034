// Φ·c with one cosine for each frequency, to full accuracy or to three digits.
#pragma once

#include <limits>

#include "sums.h"

namespace genfast {
namespace {

// A block's terms a·cos p + b·sin p, each as amplitude·cos(p - shift).
template <class T>
struct Waves {
  static_assert(kBlockRows % kLanes<T> == 0);
  T amplitude[kBlockRows], shift[kBlockRows];

  Waves(const T* weight, Index frequencies, Span block) {
    T on_cos[kBlockRows] = {}, on_sin[kBlockRows] = {};
    std::memcpy(on_cos, weight + block.begin, block.size() * sizeof(T));
    std::memcpy(on_sin, weight + frequencies + block.begin, block.size() * sizeof(T));
    GENFAST_UNROLL
    for (Index j = 0; j < kBlockRows; j += kLanes<T>) {
      merge_waves<T>(load(on_cos + j), load(on_sin + j), amplitude + j, shift + j);
    }
  }

  // Adds their sum to the total of each of the worker's rows.
  void add_block(Worker<T>& worker, const KeptPhases<T>& kept) const {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      add_tile(tile, kept.project(worker, tile), worker.lane_sums.panel(panel));
    }
  }

  void add_tile(const Tile& tile, const Phases<T> phases, T* totals) const {
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      P sum = pack;
      for (Index j = 0; j < tile.block.size(); ++j) {
        const Angle angle(phases.template row<P>(j), P::all(shift[j]));
        sum = multiply_add(angle.cos(), P::all(amplitude[j]), sum);
      }
      (P::at(totals) + sum).put(totals);
    });
  }
};

// The same sum with RoughCosine. Phases are counted in whole circles, and each amplitude is folded
// into its polynomial.
template <class T>
class RoughWaves {
  // Allowances for a phase, and for the rounding of the polynomials and sums, both here and in
  // Waves.
  static constexpr double kPhaseError = 1.2e-4, kSumError = 3.9e-5;

 public:
  // For each unit of amplitude.
  static constexpr double kError = RoughCosine::kError + kPhaseError + kSumError;

  // Shallow phases are computed here in another way than for Waves, so the rounding of both counts.
  // Deep ones are the same, and are only scaled.
  static bool suits(const Worker<T>& worker) {
    const Index roundings = is_shallow(worker) ? 2 * worker.depth() + 3 : 3;
    return roundings * std::numeric_limits<T>::epsilon() / 2 * (worker.phase_bound() + 2 * kPi) <=
           kPhaseError;
  }

  RoughWaves(const Waves<T>& waves, const Worker<T>& worker) : waves_(waves) {
    Vec<T> total{};
    for (Index j = 0; j < kBlockRows; j += kLanes<T>)
      total += magnitude<T>(load(waves.amplitude + j));
    constant_ = sum_lanes<T>(total) * T(RoughCosine::kConstant);
    for (Index j = 0; j < kBlockRows; ++j) {
      // Half a circle stands for a negative amplitude's sign.
      const bool is_negative = waves.amplitude[j] < 0;
      start_[j] = (is_negative ? T(0.5) : T{0}) - waves.shift[j] * kCircles;
      const T root = square_root(is_negative ? -waves.amplitude[j] : waves.amplitude[j]);
      GENFAST_UNROLL
      for (int i = 0; i < 3; ++i) terms_[i][j] = root * T(RoughCosine::kCoefficients[i]);
    }
    const Index count = is_shallow(worker) ? worker.block().size() * worker.depth() : 0;
    for (Index i = 0; i < count; ++i) freq_[i] = worker.block_data()[i] * kCircles;
  }

  void add_block(Worker<T>& worker) const {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      T* const totals = worker.lane_sums.panel(panel);
      if (tile.vectors < kPanelVectors) {
        waves_.add_tile(tile, worker.project(tile, worker.cos(tile)), totals);
      } else if (is_shallow(worker)) {
        with_count<kMostShallowDepth>(worker.depth(), [&](auto depth) {
          add_shallow<decltype(depth)::value>(tile, worker.lane_rows(panel), totals);
        });
      } else {
        const T* phases = worker.project(tile, worker.cos(tile)).data;
        add_tile(tile, totals, [=](Index j, const P& start) {
          return multiply_add(P::at(phases + j * kPanel<T>), P::all(kCircles), start);
        });
      }
    }
  }

 private:
  using P = Pack<T, kPanelVectors>;
  static constexpr T kCircles = T(0.5 / kPi);

  static float square_root(float value) { return __builtin_sqrtf(value); }
  static double square_root(double value) { return __builtin_sqrt(value); }
  static bool is_shallow(const Worker<T>& worker) { return worker.depth() <= kMostShallowDepth; }

  template <int Depth>
  __attribute__((noinline)) void add_shallow(const Tile& tile, const T* panel, T* totals) const {
    add_tile(tile, totals, [=](Index j, P sum) {
      GENFAST_UNROLL
      for (int k = 0; k < Depth; ++k) {
        sum = multiply_add(P::at(panel + k * kPanel<T>), P::all(freq_[j * Depth + k]), sum);
      }
      return sum;
    });
  }

  template <class CirclesOf>
  GENFAST_INLINE void add_tile(const Tile& tile, T* totals, const CirclesOf& circles_of) const {
    P sum = P::all(constant_);
    for (Index j = 0, rows = tile.block.size(); j < rows; ++j) {
      const P circles = circles_of(j, P::all(start_[j]));
      const P z = P::each([&](int v) { return RoughCosine::argument<T>(circles.v[v]); });
      const P slope = multiply_add(z, P::all(terms_[2][j]), P::all(terms_[1][j]));
      const P root = multiply_add(z, slope, P::all(terms_[0][j]));
      sum = multiply_add(root, root, sum);
    }
    (P::at(totals) + sum).put(totals);
  }

  const Waves<T>& waves_;
  T start_[kBlockRows], terms_[3][kBlockRows], constant_;
  T freq_[kBlockRows * kMostShallowDepth];
};

}  // namespace
}  // namespace genfast
