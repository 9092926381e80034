// Squared distances from the ball's centre: 1 + ‖c‖² - 2 Φ·c.
#pragma once

#include "sums.h"

namespace genfast {
namespace {

template <class T>
class Center {
 public:
  Center(const T* center, const Projection<T>& p)
      : center_(center), frequencies_(p.frequencies), norm_(feature_norm(p)) {
    // Several partial sums, so that the loop vectorises.
    constexpr Index kParts = 16;
    double parts[kParts] = {};
    for (Index j = 0; j < 2 * frequencies_; j += kParts) {
      const Index count = min(kParts, 2 * frequencies_ - j);
      for (Index i = 0; i < count; ++i) parts[i] += double(center[j + i]) * center[j + i];
    }
    for (double part : parts) offset_ += part;
  }

  // Turns sums of √D·Φ·c into squared distances, in place.
  void to_distances(T* sums, Index rows) const {
    for (Index i = 0; i < rows; ++i) sums[i] = T(offset_ - 2 * norm_ * sums[i]);
  }

  void measure(const Projection<T>& p, T* distances,
               const KeptPhases<T>& kept = KeptPhases<T>()) const {
    fill_zero(distances, p.rows);
    Sweep<T> sweep{scaled_rows(p), frequency_rows(p), p.threads};
    sweep.lane_sums = distances;
    run_sweep(sweep, [&](Worker<T>& worker) {
      const Waves waves = waves_of(worker.block());
      for (Index panel = 0; panel < worker.panels(); ++panel) {
        const Tile tile = worker.tile(panel);
        add_waves(tile, kept.project(worker, tile), waves, worker.lane_sums.panel(panel));
      }
    });
    to_distances(distances, p.rows);
  }

 private:
  static_assert(kBlockRows % kLanes<T> == 0);
  struct Waves {
    T amplitude[kBlockRows], shift[kBlockRows];
  };

  Waves waves_of(Span block) const {
    T on_cos[kBlockRows] = {}, on_sin[kBlockRows] = {};
    std::memcpy(on_cos, center_ + block.begin, block.size() * sizeof(T));
    std::memcpy(on_sin, center_ + frequencies_ + block.begin, block.size() * sizeof(T));
    Waves waves;
    GENFAST_UNROLL
    for (Index j = 0; j < kBlockRows; j += kLanes<T>) {
      merge_waves<T>(load(on_cos + j), load(on_sin + j), waves.amplitude + j, waves.shift + j);
    }
    return waves;
  }

  static void add_waves(const Tile& tile, const Phases<T> phases, const Waves& waves, T* totals) {
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      P sum = pack;
      for (Index j = 0; j < tile.block.size(); ++j) {
        const Angle angle(phases.template row<P>(j), P::all(waves.shift[j]));
        sum = multiply_add(angle.cos(), P::all(waves.amplitude[j]), sum);
      }
      (P::at(totals) + sum).put(totals);
    });
  }

  const T* center_;
  Index frequencies_;
  double norm_, offset_ = 1;
};

template <class T>
void ball_distance_sq(const Projection<T>& p, const T* center, T* out) {
  Center<T>(center, p).measure(p, out);
}

}  // namespace
}  // namespace genfast
