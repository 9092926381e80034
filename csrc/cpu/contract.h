// The sums and gradients of one group's Contraction.
#pragma once

#include "harmonics.h"

namespace genfast {
namespace {

template <class T>
void contract(const Projection<T>& p, const Contraction<T>& c, const ProjectionGrads<T>& out,
              const KeptPhases<T>& kept) {
  const Gradients<T> grads(p, out);
  Buffer<double> column_sums(c.column_sums ? 2 * p.frequencies * c.rank : 0);
  column_sums.zero();
  fill_zero(c.row_sums, p.rows * c.rank);

  Sweep<T> sweep{scaled_rows(p), frequency_rows(p), p.threads, c.rank};
  sweep.harmonics = c.harmonics;
  sweep.lane_weights =
      c.harmonics ? ones<T>(p.rows) : Operand<T>{c.row_weight, p.rows, c.rank, c.rank};
  sweep.lane_sums = c.row_sums;
  sweep.stream_sums = column_sums;
  sweep.lane_grad = grads.scaled_rows();
  sweep.stream_grad = grads.freq();
  const bool fills = c.phases && !c.phases_are_filled;
  sweep.recalls_all = c.phases_are_filled && kept.rows() >= p.rows;
  // Rows of weight zero, such as those inside the ball under a hinge, cost nothing. Those that
  // hold NaN or inf stay in, since they must still spoil the sums.
  const PickedRows<T> picked(sweep, [&](Index i) {
    if (c.row_sums || c.harmonics || fills) return true;
    for (Index k = 0; k < c.rank; ++k) {
      if (c.row_weight[i * c.rank + k] != 0) return true;
    }
    int finite = 1;
    for (Index k = 0; k < p.dims; ++k) finite &= p.x[i * p.dims + k] * 0 == 0;
    return !finite;
  });
  const auto phases_of = [&](Worker<T>& worker, const Tile& tile) {
    return fills ? kept.project(worker, tile) : kept.recall(worker, tile);
  };
  const double norm = c.harmonics ? 1.0 / p.rows : feature_norm(p);
  if (c.harmonics) {
    sweep_harmonics(sweep, c.weight, norm, phases_of);
  } else {
    sweep_sums(sweep, c.weight, norm, phases_of);
  }

  for (Index i = 0; c.row_sums && i < p.rows * c.rank; ++i) c.row_sums[i] = T(c.row_sums[i] * norm);
  for (Index j = 0; j < column_sums.size(); ++j) c.column_sums[j] = T(column_sums[j] * norm);
  grads.finish();
}

}  // namespace
}  // namespace genfast
