// Many small groups that share their frequencies, with one column of weights.
//
// A bundle is as many groups as a vector has lanes. Each group takes a lane, and its rows follow
// each other in successive vectors. So a group's sums need no adding across lanes, and the products
// are as wide as for one large group.
#pragma once

#include "sums.h"

namespace genfast {
namespace {

template <class T>
class Bundles {
  // A value for each frequency of a block and each group of a bundle: the cosines', then the
  // sines'.
  using Halves = Vec<T>[2][kBlockRows];

 public:
  // Beyond these, a group fills whole panels by itself, or the groups fill too few lanes.
  static bool suit(const Projection<T>& p) {
    return p.groups.own_x && !p.groups.own_freq && p.rows > 0 && p.rows < kPanel<T> &&
           2 * p.groups.count >= kLanes<T>;
  }

  static Index phases(const Projection<T>& p) {
    return ceil_div(p.groups.count, kLanes<T>) * round_up(p.rows * kLanes<T>, kPanel<T>) *
           p.frequencies;
  }

  // Without row weights, all are 1.
  Bundles(const Projection<T>& p, const T* row_weight, const ProjectionGrads<T>& out)
      : p_(p),
        all_(as_one_group(p)),
        grads_(all_, out),
        norm_(T(feature_norm(p))),
        rows_(round_up(p.groups.count, kLanes<T>) * p.rows),
        row_weights_(rows_.size()),
        sweep_{scaled_rows(all_), frequency_rows(p), p.threads} {
    // Spare lanes repeat the last group, with weights of zero.
    for (Index first = 0, at = 0; first < p.groups.count; first += kLanes<T>) {
      for (Index i = 0; i < p.rows; ++i) {
        for (Index group = first; group < first + kLanes<T>; ++group, ++at) {
          rows_[at] = min(group, p.groups.count - 1) * p.rows + i;
          row_weights_[at] = group >= p.groups.count ? 0 : row_weight ? row_weight[rows_[at]] : 1;
        }
      }
    }
    sweep_.lanes.count = rows_.size();
    sweep_.lanes.pick = rows_;
    sweep_.lane_weights = {row_weights_, rows_.size(), 1, 1};
    sweep_.lane_grad = grads_.scaled_rows();
    sweep_.stream_grad = grads_.freq();
    sweep_.bundle = p.rows * kLanes<T>;
  }

  void contract(const Contraction<T>& c) {
    fill_zero(c.row_sums, all_.rows);
    sweep_.lane_sums = c.row_sums;
    run_sweep(sweep_, [&](Worker<T>& worker) {
      Halves values;
      if (c.weight) read(worker, c.weight, norm_, values);
      for (Index panel = 0; panel < worker.panels(); ++panel) {
        const Tile tile = worker.tile(panel);
        const auto take =
            c.column_sums ? take_cos_sin<false, true, T> : take_cos_sin<false, false, T>;
        take(worker, tile, phases_of(worker, tile, c), {}, c.weight);
        if (c.row_sums) add_row_sums(worker, tile, values);
        if (grads_.wanted()) pull_back(worker, tile, values);
      }
      if (!c.column_sums) return;
      column_sums(worker, norm_, values);
      write(worker, values, c.column_sums);
    });
    grads_.finish();
  }

  // A block's means give its gradient while its cosines and sines are still in cache.
  void match(const MatchingLoss<T>& m) {
    const T bias = m.unbiased ? T(1.0 / (p_.rows - 1)) : 0, gain = T(2.0 / p_.rows) * norm_;
    Buffer<double> losses(rows_.size() / p_.rows);
    losses.zero();
    sweep_.whole_columns = true;
    run_sweep(sweep_, [&](Worker<T>& worker) {
      for (Index panel = 0; panel < worker.panels(); ++panel) {
        const Tile tile = worker.tile(panel);
        take_cos_sin<false, true>(worker, tile, worker.project(tile, worker.cos(tile)), {},
                                  m.grad_x);
      }
      Halves means, gaps;
      column_sums(worker, T(feature_norm(p_) / p_.rows), means);
      read(worker, m.target, 1, gaps);
      Vec<T> distance{}, length{};
      for_block(worker, [&](int half, Index j) {
        const Vec<T> mean = means[half][j], gap = mean - gaps[half][j];
        distance = madd(gap, gap, distance);
        length = madd(mean, mean, length);
        gaps[half][j] = gap * T{-2};
        means[half][j] = madd(mean, splat(bias), gap) * gain;
      });
      for (Index lane = 0; lane < kLanes<T>; ++lane) {
        losses[groups_of(worker).begin + lane] += distance[lane] + double(bias) * length[lane];
      }
      if (m.grad_target) write(worker, gaps, m.grad_target);
      for (Index panel = 0; m.grad_x && panel < worker.panels(); ++panel) {
        pull_back(worker, worker.tile(panel), means);
      }
    });
    for (Index group = 0; group < p_.groups.count; ++group) m.loss[group] = T(losses[group] - bias);
    grads_.finish();
  }

 private:
  static Projection<T> as_one_group(Projection<T> p) {
    p.rows *= p.groups.count;
    return p;
  }

  Span groups_of(const Worker<T>& worker) const {
    const Index first = worker.lanes().begin / p_.rows;
    return {first, min(first + kLanes<T>, p_.groups.count)};
  }

  template <class Visit>
  static GENFAST_INLINE void for_block(const Worker<T>& worker, const Visit& visit) {
    for (int half = 0; half < 2; ++half) {
      for (Index j = 0; j < worker.block().size(); ++j) visit(half, j);
    }
  }

  Phases<T> phases_of(Worker<T>& worker, const Tile& tile, const Contraction<T>& c) const {
    if (!c.phases) return worker.project(tile, worker.cos(tile));
    // Tiles lie in the order of their use.
    const Index size = tile.block.size() * kPanel<T>;
    const Index rows_before =
        groups_of(worker).begin / kLanes<T> * p_.frequencies + tile.block.begin;
    T* const kept = c.phases + rows_before * worker.panels() * kPanel<T> + tile.panel * size;
    worker.fetch_soon({kept + size, size * Index(sizeof(T))});
    return c.phases_are_filled ? Phases<T>{kept} : worker.project(tile, kept);
  }

  void column_sums(const Worker<T>& worker, T gain, Halves& to) const {
    for_block(worker, [&](int half, Index j) {
      to[half][j] = (half ? worker.sin_sums : worker.cos_sums).spread(j) * gain;
    });
  }

  // From a matrix with a row of 2D for each group. Spare lanes get zeros.
  void read(const Worker<T>& worker, const T* matrix, T gain, Halves& to) const {
    for_squares(worker, [&](int half, Index j, Index count, Index at, Span groups) {
      Vec<T> square[kLanes<T>];
      for_each(square, [&](int i, Vec<T>& row) GENFAST_INLINE_LAMBDA {
        row =
            i < groups.size() ? load_first(matrix + at + i * 2 * p_.frequencies, count) : Vec<T>{};
      });
      transpose<T>(square);
      for (Index i = 0; i < count; ++i) to[half][j + i] = square[i] * gain;
    });
  }

  void write(const Worker<T>& worker, const Halves& from, T* matrix) const {
    for_squares(worker, [&](int half, Index j, Index count, Index at, Span groups) {
      Vec<T> square[kLanes<T>];
      for_each(square, [&](int i, Vec<T>& column)
                           GENFAST_INLINE_LAMBDA { column = from[half][j + min(i, count - 1)]; });
      transpose<T>(square);
      for (Index i = 0; i < groups.size(); ++i) {
        store_first(matrix + at + i * 2 * p_.frequencies, square[i], count);
      }
    });
  }

  // `at` is the place of a square's corner in such a matrix.
  template <class Visit>
  GENFAST_INLINE void for_squares(const Worker<T>& worker, const Visit& visit) const {
    const Span block = worker.block(), groups = groups_of(worker);
    for (int half = 0; half < 2; ++half) {
      const Index corner = (2 * groups.begin + half) * p_.frequencies + block.begin;
      for (Index j = 0; j < block.size(); j += kLanes<T>) {
        visit(half, j, min(kLanes<T>, block.size() - j), corner + j, groups);
      }
    }
  }

  static void add_row_sums(Worker<T>& worker, const Tile& tile, const Halves& weights) {
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      P sum = pack;
      for_block(worker, [&](int half, Index j) GENFAST_INLINE_LAMBDA {
        const P values = P::at((half ? worker.sin(tile) : worker.cos(tile)) + j * kPanel<T>);
        sum = multiply_add(values, P::each([&](int) { return weights[half][j]; }), sum);
      });
      T* const totals = worker.lane_sums.panel(tile.panel);
      (P::at(totals) + sum).put(totals);
    });
  }

  static void pull_back(Worker<T>& worker, const Tile& tile, const Halves& weights) {
    T* const cos = worker.cos(tile);
    const T* const sin = worker.sin(tile);
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      const P u = P::at(worker.lane_weights.panel(tile.panel));
      for (Index j = 0, rows = tile.block.size(); j < rows; ++j) {
        const P on_cos = P::each([&](int) { return -weights[0][j]; });
        const P on_sin = P::each([&](int) { return weights[1][j]; });
        const Index at = j * kPanel<T>;
        (multiply_add(P::at(cos + at), on_sin, P::at(sin + at) * on_cos) * u).put(cos + at);
      }
    });
    worker.pull_back(tile, cos);
  }

  const Projection<T> p_, all_;
  const Gradients<T> grads_;
  const T norm_;
  Buffer<Index> rows_;  // of x, in the order of the lanes
  Buffer<T> row_weights_;
  Sweep<T> sweep_;
};

}  // namespace
}  // namespace genfast
