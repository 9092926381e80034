// The hinge and feature-matching losses with all their gradients, in as few projections as the
// shape allows.
#pragma once

#include "ball.h"

namespace genfast {
namespace {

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
    clear_sums();
  }

  void run() {
    if (loss_.target) {
      match();
    } else if (screening_pays()) {
      hinge_by_screening();
    } else {
      hinge_by_rows();
    }
    write_results();
  }

 private:
  // NaN counts as outside, so that the hinge does not swallow it.
  bool is_outside(Index row) const { return !(distances_[row] <= *loss_.radius_sq); }
  bool needs_backward() const { return grads_.wanted() || loss_.grad_center; }

  bool phases_are_cheap() const { return p_.hadamard_block || p_.dims < kLeastDimsToKeepPhases; }

  bool screening_pays() const {
    return needs_backward() && phases_are_cheap() && !p_.hadamard_block && p_.rows >= 4 * kPanel<T>;
  }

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

  // Adds `sign` times the hinge's gradients for the rows that pass `test`, and their features to
  // outside_sums_. If `dots` is given, adds their √D·Φ·c to that.
  template <class Test>
  void pull_rows(Span rows, const Test& test, int sign, const KeptPhases<T>& kept, T* dots) {
    Sweep<T> sweep = with_gradients(sweep_over(rows), rows.begin);
    sweep.stream_sums = outside_sums_;
    sweep.lane_sums = dots;
    const PickedRows<T> picked(sweep, [&](Index i) { return test(rows.begin + i); });
    sweep_sums(sweep, loss_.center, -2 * sign * slope_ * norm_, kept);
  }

  void pull_outside_rows(Span rows, const KeptPhases<T>& kept = {}, T* dots = nullptr) {
    if (needs_backward()) pull_rows(rows, [&](Index i) { return is_outside(i); }, 1, kept, dots);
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

  // The distance of a row inside the ball is no part of any result, and that of a row outside comes
  // with its gradient. So an estimate settles all rows but those too near the sphere to tell.
  void hinge_by_screening() {
    const double error = center_.estimate_error();
    Buffer<bool> is_estimate(p_.rows);
    is_estimate.zero();
    const auto screen = [&](Span rows) {
      center_.estimate(some_rows(rows), distances_ + rows.begin);
      Index settled = 0;
      for (Index i = rows.begin; i < rows.end; ++i) {
        is_estimate[i] = __builtin_fabs(double(distances_[i]) - *loss_.radius_sq) > error;
        settled += is_estimate[i];
      }
      return settled;
    };
    // A converged ball can have most rows near its sphere, so the first rows decide for the rest.
    // An estimate takes d + 5 operations for a phase, and a settled row saves d + 14.
    const Index first = min(p_.rows, kMostStripePanels * kPanel<T>);
    if (screen({0, first}) * (p_.dims + 14) > first * (p_.dims + 5)) screen({first, p_.rows});
    center_.measure_some(p_, distances_, [&](Index i) { return !is_estimate[i]; });

    Buffer<T> exact(p_.rows);
    exact.zero();
    pull_outside_rows({0, p_.rows}, {}, exact);
    center_.to_distances(exact, p_.rows);
    for (Index i = 0; i < p_.rows; ++i) {
      if (is_estimate[i] && is_outside(i)) distances_[i] = exact[i];
    }
  }

  double mean_feature(Index j) const { return sums_[j] * (norm_ / p_.rows); }

  // The matching term's derivative by feature j of any one row.
  T matching_slope(Index j) const {
    const double mean = mean_feature(j);
    return T((mean - loss_.target[j] + bias_ * mean) * (2.0 / p_.rows));
  }

  // Which rows are outside is known only after the last column. So all are first taken to be on the
  // side where most seem to be, and a second sweep corrects the others.
  void match_by_columns(bool assume_outside) {
    if (assume_outside) {
      sweep_by_columns(-2 * slope_);
      if (release_inside_rows()) return;
      grads_.clear();
      clear_sums();
    }
    sweep_by_columns(0);
    if (slope_ != 0) pull_outside_rows({0, p_.rows});
  }

  // Takes back the hinge's gradients for the rows inside. Fails if they were most of some gradient,
  // since their rounding error stays behind.
  bool release_inside_rows() {
    const Index outside = rows_outside();
    if (4 * outside < p_.rows) return false;
    if (outside < p_.rows) {
      const auto before = grads_.sizes();
      pull_rows({0, p_.rows}, [&](Index i) { return !is_outside(i); }, -1, {}, nullptr);
      const auto after = grads_.sizes();
      if (before.rows > 9 * after.rows || before.freq > 9 * after.freq) return false;
    }
    for (Index j = 0; j < outside_sums_.size(); ++j) outside_sums_[j] = sums_[j] - outside_sums_[j];
    return true;
  }

  // A block of columns with all its rows gives its own means, and so its gradient, while its
  // cosines and sines are still in cache. Each row's gradient includes that of pull · Φ·c.
  void sweep_by_columns(double pull) {
    Sweep<T> sweep = with_gradients(forward_sweep());
    sweep.whole_columns = true;
    const auto slope_of = [&](Index j) {
      return pull ? T(matching_slope(j) + pull * loss_.center[j]) : matching_slope(j);
    };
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
        on_cos[j] = slope_of(block.begin + j);
        on_sin[j] = slope_of(p_.frequencies + block.begin + j);
      }
      for (Index panel = 0; panel < worker.panels(); ++panel) {
        pull_back_features(worker, worker.tile(panel), {on_cos, on_sin, 1}, T(norm_));
      }
    });
    center_.to_distances(distances_, p_.rows);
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

  // A sample of evenly spaced rows stands for the rest, where it is a small part of the work.
  double likely_share_outside() const {
    constexpr Index kProbed = kLanes<T> < 8 ? 8 : kLanes<T>;
    if (slope_ == 0 || p_.rows < 32 * kProbed) return 0;
    const Index apart = p_.rows / kProbed;
    Buffer<T> rows(kProbed * p_.dims);
    for (Index i = 0; i < kProbed; ++i) {
      std::memcpy(rows + i * p_.dims, p_.x + i * apart * p_.dims, p_.dims * sizeof(T));
    }
    Projection<T> sample = some_rows({0, kProbed});
    sample.x = rows;
    T distances[kProbed];
    center_.measure(sample, distances);
    double outside = 0;
    for (T distance : distances) outside += distance > *loss_.radius_sq;
    return outside / kProbed;
  }

  // For wide rows the matrix products decide: 2 + 2·(share to correct) by columns, against
  // 3 - (share kept) in two sweeps.
  void match() {
    const bool is_wide = !phases_are_cheap() && slope_ != 0;
    const Index not_kept = p_.rows - rows_to_keep();
    if (!grads_.wanted() || !columns_fit() || (is_wide && not_kept < 4 * kPanel<T>)) {
      return match_in_two_sweeps();
    }
    const double outside = likely_share_outside();
    const bool assume_outside = outside > 0.6;
    const double to_correct = assume_outside ? 1 - outside : outside;
    if (is_wide && 2 * to_correct * p_.rows >= not_kept) return match_in_two_sweeps();
    match_by_columns(assume_outside);
  }

  Index rows_outside() const {
    Index count = 0;
    for (Index i = 0; i < p_.rows; ++i) count += is_outside(i);
    return count;
  }

  void clear_sums() {
    distances_.zero();
    sums_.zero();
    outside_sums_.zero();
  }

  void write_results() const {
    double excess = 0;
    for (Index i = 0; i < p_.rows; ++i) {
      if (is_outside(i)) excess += double(distances_[i]) - *loss_.radius_sq;
    }
    const Index outside = rows_outside();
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
