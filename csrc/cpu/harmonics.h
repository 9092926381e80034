// Sums of cos hP and sin hP for h = 1, ..., H, and their gradients, from one cosine and one sine.
#pragma once

#include "sums.h"

namespace genfast {
namespace {

// Steps through the multiples of an angle by Reinsch's recurrence, which adds second differences.
// Chebyshev's is cheaper, but near 0 its error grows with h². This one has that fault near π, so it
// takes the angle's distance from the nearest multiple of π, and odd multiples need `sign`.
template <class P>
struct Multiples {
  P sign, curvature, cos, sin, cos_step, sin_step;

  template <class T, int N>
  GENFAST_INLINE explicit Multiples(const Pack<T, N>& phase) {
    const Angle angle(phase);
    const P first = angle.cos();
    sign = P::each([&](int v) { return first.v[v] < 0 ? splat(T{-1}) : splat(T{1}); });
    cos = first * sign;
    sin = sin_step = angle.sin() * sign;
    // cos - 1, with all its digits.
    cos_step = P::each([&](int v) { return sin.v[v] * sin.v[v] / (T{-1} - cos.v[v]); });
    curvature = cos_step + cos_step;
  }

  GENFAST_INLINE void advance() {
    cos_step = multiply_add(curvature, cos, cos_step);
    sin_step = multiply_add(curvature, sin, sin_step);
    cos = cos + cos_step;
    sin = sin + sin_step;
  }
};

// Calls visit(h - 1, is_odd) for each multiple.
template <class P, class Visit>
GENFAST_INLINE void for_multiples(Multiples<P>& angle, Index count, const Visit& visit) {
  for (Index h = 0; h < count; h += 2) {
    visit(h, true);
    if (h + 1 == count) return;
    angle.advance();
    visit(h + 1, false);
    angle.advance();
  }
}

template <class T>
void add_harmonics(Worker<T>& worker, const Tile& tile, const Phases<T> phases) {
  with_pack<T>(tile, [&](auto pack) {
    using P = decltype(pack);
    const Index count = worker.sweep().rank;
    const T* const present = worker.lane_weights.panel(tile.panel);
    const auto cos_sums = worker.cos_sums.column(tile, 0),
               sin_sums = worker.sin_sums.column(tile, 0);
    for (Index j = 0; j < tile.block.size(); ++j) {
      Multiples<P> angle(phases.template row<P>(j));
      const P odd = angle.sign * P::at(present);
      for_multiples(angle, count, [&](Index h, bool is_odd) GENFAST_INLINE_LAMBDA {
        cos_sums.add(j * count + h, angle.cos, is_odd ? odd : P::at(present));
        sin_sums.add(j * count + h, angle.sin, is_odd ? odd : P::at(present));
      });
    }
  });
}

// `w` has the weights times h, and so ∂P = Σ w.sin · cos hP - w.cos · sin hP.
template <class T>
void pull_back_harmonics(Worker<T>& worker, const Tile& tile, const Phases<T> phases,
                         const BlockWeights<T> w) {
  T* const slopes = worker.sin(tile);
  with_pack<T>(tile, [&](auto pack) {
    using P = decltype(pack);
    const P present = P::at(worker.lane_weights.panel(tile.panel));
    for (Index j = 0; j < tile.block.size(); ++j) {
      Multiples<P> angle(phases.template row<P>(j));
      P odd = pack, even = pack;
      for_multiples(angle, w.rank, [&](Index h, bool is_odd) GENFAST_INLINE_LAMBDA {
        P& sum = is_odd ? odd : even;
        sum = multiply_add(angle.cos, P::all(w.sin[j * w.rank + h]), sum);
        sum = multiply_add(angle.sin, P::all(-w.cos[j * w.rank + h]), sum);
      });
      (multiply_add(odd, angle.sign, even) * present).put(slopes + j * kPanel<T>);
    }
  });
  worker.pull_back(tile, slopes);
}

// As sweep_sums, for a sweep of harmonics whose rows all have the weight 1.
template <class T, class PhasesOf>
void sweep_harmonics(const Sweep<T>& sweep, const T* weight, double gain,
                     const PhasesOf& phases_of) {
  const Index count = sweep.stream.count, rank = sweep.rank;
  Buffer<T> scaled(weight ? 2 * count * rank : 0);
  for (Index i = 0; i < scaled.size(); ++i) scaled[i] = T(weight[i] * (gain * (i % rank + 1)));
  run_sweep(sweep, [&](Worker<T>& worker) {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      const Phases<T> phases = phases_of(worker, tile);
      if (sweep.stream_sums) add_harmonics(worker, tile, phases);
      if (sweep.lane_grad || sweep.stream_grad) {
        pull_back_harmonics(worker, tile, phases,
                            BlockWeights<T>::of(scaled, count, rank, worker.block()));
      }
    }
    if (sweep.stream_sums) worker.write_stream_sums();
  });
}

}  // namespace
}  // namespace genfast
