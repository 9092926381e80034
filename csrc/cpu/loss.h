// The hinge and feature-matching losses with all their gradients, in as few projections as the
// shape allows.
#pragma once

#include "ball.h"

namespace genfast {
namespace {

// From this d on, storing a phase and reading it back is cheaper than computing it twice.
constexpr Index kLeastDimsToKeepPhases = 64;

template <class T>
class LossEvaluation {
 public:
  LossEvaluation(const Projection<T>& p, const EnclosingLoss<T>& loss,
                 const ProjectionGrads<T>& out)
      : p_(p),
        loss_(loss),
        grads_(p, out),
        center_(loss.center, p),
        width_(2 * p.frequencies),
        norm_(feature_norm(p)),
        slope_(p.rows ? loss.hinge_weight / loss.hinge_divisor : 0),
        bias_(loss.unbiased ? 1.0 / (p.rows - 1) : 0),
        distances_(p.rows),
        sums_(loss.target ? width_ : 0),
        outside_sums_(loss.grad_center ? width_ : 0) {
    distances_.zero();
    sums_.zero();
    outside_sums_.zero();
  }

  void run() {
    if (!loss_.target) {
      hinge_by_rows();
    } else if (grads_.wanted() && columns_fit() && columns_are_cheaper()) {
      match_by_columns();
    } else {
      match_in_two_sweeps();
    }
    write_results();
  }

 private:
  // NaN counts as outside, so that the hinge does not swallow it.
  bool is_outside(Index row) const { return !(distances_[row] <= *loss_.radius_sq); }
  bool needs_backward() const { return grads_.wanted() || loss_.grad_center; }

  bool phases_are_cheap() const { return p_.hadamard_block || p_.dims < kLeastDimsToKeepPhases; }

  Index rows_to_keep() const {
    if (!needs_backward() || phases_are_cheap()) return 0;
    return min(p_.rows, KeptPhases<T>::most_rows(p_.frequencies));
  }

  Projection<T> some_rows(Span rows) const {
    Projection<T> some = p_;
    some.x += rows.begin * p_.dims;
    some.rows = rows.size();
    return some;
  }

  Sweep<T> sweep_over(Span rows) const {
    return {scaled_rows(some_rows(rows)), frequency_rows(p_), p_.threads, 1, ones<T>(rows.size())};
  }

  Sweep<T> with_gradients(Sweep<T> sweep, Index first_row = 0) const {
    if (grads_.scaled_rows()) sweep.lane_grad = grads_.scaled_rows() + first_row * p_.dims;
    sweep.stream_grad = grads_.freq();
    return sweep;
  }

  Sweep<T> forward_sweep() const {
    Sweep<T> sweep = sweep_over({0, p_.rows});
    sweep.lane_sums = distances_;
    sweep.stream_sums = sums_;
    return sweep;
  }

  // The hinge's gradients, from the rows outside the ball alone.
  void pull_outside_rows(Span rows, const KeptPhases<T>& kept = KeptPhases<T>()) {
    if (!needs_backward()) return;
    Sweep<T> sweep = with_gradients(sweep_over(rows), rows.begin);
    sweep.stream_sums = outside_sums_;
    const PickedRows<T> picked(sweep, [&](Index i) { return is_outside(rows.begin + i); });
    sweep_sums(sweep, loss_.center, -2 * slope_ * norm_, kept);
  }

  // A row's hinge depends on that row alone, so rows go in chunks whose phases can be kept.
  void hinge_by_rows() {
    const KeptPhases<T> kept(rows_to_keep(), p_.frequencies);
    const Index chunk = rows_to_keep() ? rows_to_keep() : p_.rows;
    for (Index first = 0; first < p_.rows; first += chunk) {
      const Span rows{first, min(first + chunk, p_.rows)};
      center_.measure(some_rows(rows), distances_ + first, kept);
      pull_outside_rows(rows, kept);
    }
  }

  double mean_feature(Index j) const { return sums_[j] * (norm_ / p_.rows); }

  // The matching term's derivative by feature j of any one row.
  T matching_slope(Index j) const {
    const double mean = mean_feature(j);
    return T((mean - loss_.target[j] + bias_ * mean) * (2.0 / p_.rows));
  }

  // A block of columns with all its rows gives its own means, and so its gradient, while its
  // cosines and sines are still in cache.
  void match_by_columns() {
    Sweep<T> sweep = with_gradients(forward_sweep());
    sweep.whole_columns = true;
    run_sweep(sweep, [&](Worker<T>& worker) {
      const Span block = worker.block();
      for (Index panel = 0; panel < worker.panels(); ++panel) {
        const Tile tile = worker.tile(panel);
        add_sums(worker, tile, worker.project(tile, worker.cos(tile)),
                 BlockWeights<T>::of(loss_.center, p_.frequencies, 1, block));
      }
      worker.write_stream_sums();
      T on_cos[kBlockRows], on_sin[kBlockRows];
      for (Index j = 0; j < block.size(); ++j) {
        on_cos[j] = matching_slope(block.begin + j);
        on_sin[j] = matching_slope(p_.frequencies + block.begin + j);
      }
      for (Index panel = 0; panel < worker.panels(); ++panel) {
        pull_back_features(worker, worker.tile(panel), {on_cos, on_sin, 1}, T(norm_));
      }
    });
    center_.to_distances(distances_, p_.rows);
    if (slope_ != 0) pull_outside_rows({0, p_.rows});
  }

  // One sweep for the means and distances, and one for the gradients of both terms together.
  void match_in_two_sweeps() {
    const KeptPhases<T> kept(rows_to_keep(), p_.frequencies);
    sweep_sums(forward_sweep(), loss_.center, 0,
               [&](Worker<T>& worker, const Tile& tile) { return kept.project(worker, tile); });
    center_.to_distances(distances_, p_.rows);
    if (!grads_.wanted()) return pull_outside_rows({0, p_.rows}, kept);

    Buffer<T> weight(2 * width_), row_weight(2 * p_.rows);
    for (Index j = 0; j < width_; ++j) {
      weight[2 * j] = T(-2 * slope_ * loss_.center[j]);
      weight[2 * j + 1] = matching_slope(j);
    }
    for (Index i = 0; i < p_.rows; ++i) {
      row_weight[2 * i] = is_outside(i);
      row_weight[2 * i + 1] = 1;
    }
    Buffer<double> both_sums(2 * outside_sums_.size());
    both_sums.zero();
    Sweep<T> sweep = with_gradients(sweep_over({0, p_.rows}));
    sweep.rank = 2;
    sweep.lane_weights = {row_weight, p_.rows, 2, 2};
    sweep.stream_sums = both_sums;
    sweep_sums<T>(sweep, weight, norm_, kept);
    for (Index j = 0; j < outside_sums_.size(); ++j) outside_sums_[j] = both_sums[2 * j];
  }

  // By columns, each thread holds all of x, its gradient and a block's tiles.
  bool columns_fit() const {
    const Index row_bytes = (4 * p_.dims + p_.hadamard_block + 4 * kProductRows) * sizeof(T);
    return p_.rows * row_bytes * p_.threads <= kScratchBytes &&
           p_.frequencies >= max(kProductRows, p_.hadamard_block) * p_.threads;
  }

  // For wide rows the matrix products decide: 2 + 2·(share outside) by columns, against
  // 3 - (share kept) in two sweeps. The first panel of rows stands for the rest.
  bool columns_are_cheaper() const {
    if (phases_are_cheap() || slope_ == 0) return true;
    const Index probed = kPanel<T>, not_kept = p_.rows - rows_to_keep();
    if (not_kept < 4 * probed) return false;
    T distances[probed];
    center_.measure(some_rows({0, probed}), distances);
    Index outside = 0;
    for (T distance : distances) outside += distance > *loss_.radius_sq;
    return 2 * outside * p_.rows < not_kept * probed;
  }

  void write_results() const {
    double excess = 0;
    Index outside = 0;
    for (Index i = 0; i < p_.rows; ++i) {
      if (!is_outside(i)) continue;
      excess += double(distances_[i]) - *loss_.radius_sq;
      ++outside;
    }
    double matching = 0, mean_sq = 0;
    for (Index j = 0; j < sums_.size(); ++j) {
      const double mean = mean_feature(j), gap = mean - loss_.target[j];
      matching += gap * gap;
      mean_sq += mean * mean;
      if (loss_.grad_target) loss_.grad_target[j] = T(-2 * gap);
    }
    matching -= bias_ * (1 - mean_sq);
    const double hinge = excess / loss_.hinge_divisor;

    *loss_.total = T(loss_.hinge_weight * hinge + matching);
    *loss_.hinge = T(hinge);
    *loss_.matching = T(matching);
    if (loss_.grad_radius_sq) *loss_.grad_radius_sq = T(-slope_ * outside);
    for (Index j = 0; j < outside_sums_.size(); ++j) {
      loss_.grad_center[j] =
          T(2 * slope_ * (double(outside) * loss_.center[j] - norm_ * outside_sums_[j]));
    }
    grads_.finish();
  }

  const Projection<T>& p_;
  const EnclosingLoss<T>& loss_;
  const Gradients<T> grads_;
  const Center<T> center_;
  const Index width_;
  const double norm_;
  const double slope_;  // of the total, by the squared distance of a row outside
  const double bias_;   // the factor on 1 - ‖m‖²
  Buffer<T> distances_;
  Buffer<double> sums_, outside_sums_;  // of √D·Φ, over all rows and over those outside
};

template <class T>
void enclosing_loss(const Projection<T>& p, const EnclosingLoss<T>& loss,
                    const ProjectionGrads<T>& out) {
  LossEvaluation<T>(p, loss, out).run();
}

}  // namespace
}  // namespace genfast
