// Squared distances from the ball's centre: 1 + ‖c‖² - 2 Φ·c.
#pragma once

#include "waves.h"

namespace genfast {
namespace {

template <class T>
class Center {
 public:
  Center(const T* center, const Projection<T>& p)
      : center_(center),
        frequencies_(p.frequencies),
        norm_(feature_norm(p)),
        length_sq_(sum_of_squares(center, 2 * frequencies_)) {}

  // Turns sums of √D·Φ·c into squared distances, in place.
  void to_distances(T* sums, Index rows) const {
    for (Index i = 0; i < rows; ++i) sums[i] = T(1 + length_sq_ - 2 * norm_ * sums[i]);
  }

  void measure(const Projection<T>& p, T* distances,
               const KeptPhases<T>& kept = KeptPhases<T>()) const {
    fill_zero(distances, p.rows);
    add_dots(sweep_into(p, distances), kept);
    to_distances(distances, p.rows);
  }

  // For the rows that pass `test`, exactly what `measure` gives.
  template <class Test>
  void measure_some(const Projection<T>& p, T* distances, const Test& test) const {
    Sweep<T> sweep = sweep_into(p, distances);
    sweep.planned_lanes = p.rows;
    const PickedRows<T> picked(sweep, test);
    for (Index i = 0; i < sweep.lanes.count; ++i) distances[sweep.lanes.source(i)] = 0;
    add_dots(sweep, KeptPhases<T>());
    for (Index i = 0; i < sweep.lanes.count; ++i)
      to_distances(distances + sweep.lanes.source(i), 1);
  }

  // Within estimate_error() of `measure`, for less work.
  void estimate(const Projection<T>& p, T* distances) const {
    fill_zero(distances, p.rows);
    run_sweep(sweep_into(p, distances), [&](Worker<T>& worker) {
      const Waves<T> waves(center_, frequencies_, worker.block());
      if (!RoughWaves<T>::suits(worker)) return waves.add_block(worker, KeptPhases<T>());
      RoughWaves<T>(waves, worker).add_block(worker);
    });
    to_distances(distances, p.rows);
  }

  // The waves' amplitudes add up to at most √D ‖c‖. The second term is the distances' own rounding.
  double estimate_error() const {
    return 2 * __builtin_sqrt(length_sq_) * RoughWaves<T>::kError + 1e-6 * (1 + length_sq_);
  }

 private:
  static Sweep<T> sweep_into(const Projection<T>& p, T* dots) {
    Sweep<T> sweep{scaled_rows(p), frequency_rows(p), p.threads};
    sweep.lane_sums = dots;
    return sweep;
  }

  void add_dots(const Sweep<T>& sweep, const KeptPhases<T>& kept) const {
    run_sweep(sweep, [&](Worker<T>& worker) {
      Waves<T>(center_, frequencies_, worker.block()).add_block(worker, kept);
    });
  }

  const T* center_;
  Index frequencies_;
  double norm_, length_sq_;
};

template <class T>
void ball_distance_sq(const Projection<T>& p, const T* center, T* out) {
  Center<T>(center, p).measure(p, out);
}

}  // namespace
}  // namespace genfast
