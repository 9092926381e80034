// Sums along rows (Φ @ w) and down columns (Φ.T @ u), and their gradients. Rows of x take the lanes
// here, so `freq`, the large operand, is never repacked.
#pragma once

#include "projection.h"
#include "sweep.h"

namespace genfast {
namespace {

// From this d on, storing a phase and reading it back is cheaper than computing it twice.
constexpr Index kLeastDimsToKeepPhases = 64;

// The phases of x's first rows, as [panel][frequency][lane]. A forward sweep fills them in, and
// spares the backward sweep its projection.
template <class T>
class KeptPhases {
 public:
  KeptPhases() = default;
  KeptPhases(Index rows, Index frequencies)
      : rows_(rows),
        frequencies_(frequencies),
        own_(round_up(rows, kPanel<T>) * frequencies),
        data_(own_) {}

  // In the caller's memory, which has `size` numbers.
  KeptPhases(T* data, Index size, Index frequencies)
      : rows_(data ? size / frequencies : 0), frequencies_(frequencies), data_(data) {}

  static Index most_rows(Index frequencies) {
    return kScratchBytes / Index(frequencies * kPanel<T> * sizeof(T)) * kPanel<T>;
  }

  Index rows() const { return rows_; }

  // For a tile of unpicked rows.
  Phases<T> project(Worker<T>& worker, const Tile& tile) const {
    if (tile.lanes.end > rows_) return worker.project(tile, worker.cos(tile));
    fetch_next(worker, tile);
    return worker.project(tile, at(tile.lanes.begin, tile.block.begin));
  }

  // Finds a tile's phases again. Picked rows ascend.
  Phases<T> recall(Worker<T>& worker, const Tile& tile) const {
    const Operand<T>& rows = worker.sweep().lanes;
    T* phases = worker.cos(tile);
    if (rows.source(tile.lanes.end - 1) >= rows_) return worker.project(tile, phases);
    if (!rows.pick) {
      fetch_next(worker, tile);
      return {at(tile.lanes.begin, tile.block.begin)};
    }
    fill_zero(phases, tile.block.size() * kPanel<T>);
    for (Index lane = 0; lane < tile.lanes.size(); ++lane) {
      const T* from = at(rows.pick[tile.lanes.begin + lane], tile.block.begin);
      for (Index j = 0; j < tile.block.size(); ++j)
        phases[j * kPanel<T> + lane] = from[j * kPanel<T>];
    }
    return {phases};
  }

 private:
  void fetch_next(Worker<T>& worker, const Tile& tile) const {
    const bool is_last = tile.panel + 1 == worker.panels();
    if (!is_last && tile.lanes.end >= rows_) return;
    const T* next =
        is_last ? at(worker.lanes().begin, tile.block.end) : at(tile.lanes.end, tile.block.begin);
    worker.fetch_soon({next, kBlockRows * kPanel<T> * Index(sizeof(T))});
  }

  T* at(Index row, Index frequency) const {
    return data_ + (row / kPanel<T> * frequencies_ + frequency) * kPanel<T> + row % kPanel<T>;
  }

  Index rows_ = 0, frequencies_ = 0;
  Buffer<T> own_;
  T* data_ = nullptr;
};

// Weights on the features of one block: `rank` for each cosine, and for each sine.
template <class T>
struct BlockWeights {
  const T *cos, *sin;
  Index rank;

  static BlockWeights of(const T* weight, Index frequencies, Index rank, Span block) {
    return {weight + block.begin * rank, weight + (frequencies + block.begin) * rank, rank};
  }
};

// Takes cosines and sines. With one column of weights, they are summed while still in registers.
template <bool Rows, bool Columns, class T>
void take_cos_sin(Worker<T>& worker, const Tile& tile, const Phases<T> phases,
                  const BlockWeights<T> w, const bool keep) {
  with_pack<T>(tile, [&](auto pack) {
    using P = decltype(pack);
    T *const cos_tile = worker.cos(tile), *const sin_tile = worker.sin(tile);
    const T* const u = worker.lane_weights.panel(tile.panel);
    const auto cos_sums = worker.cos_sums.column(tile, 0),
               sin_sums = worker.sin_sums.column(tile, 0);
    P row_sums = pack;
    for (Index j = 0, rows = tile.block.size(); j < rows; ++j) {
      const Angle angle(phases.template row<P>(j));
      const P cos = angle.cos();
      if (keep) cos.put(cos_tile + j * kPanel<T>);
      if constexpr (Rows) row_sums = multiply_add(cos, P::all(w.cos[j]), row_sums);
      if constexpr (Columns) cos_sums.add(j, cos, P::at(u));
      const P sin = angle.sin();
      if (keep) sin.put(sin_tile + j * kPanel<T>);
      if constexpr (Rows) row_sums = multiply_add(sin, P::all(w.sin[j]), row_sums);
      if constexpr (Columns) sin_sums.add(j, sin, P::at(u));
    }
    if constexpr (Rows) {
      T* totals = worker.lane_sums.panel(tile.panel);
      (P::at(totals) + row_sums).put(totals);
    }
  });
}

// Adds a tile to the sums that the sweep asks for, and leaves its cosines and sines for gradients.
template <class T>
void add_sums(Worker<T>& worker, const Tile& tile, Phases<T> phases, BlockWeights<T> w) {
  const Sweep<T>& sweep = worker.sweep();
  const bool rows = sweep.lane_sums, columns = sweep.stream_sums;
  if (sweep.rank == 1 && (rows || columns)) {
    const auto take = !columns ? take_cos_sin<true, false, T>
                      : rows   ? take_cos_sin<true, true, T>
                               : take_cos_sin<false, true, T>;
    return take(worker, tile, phases, w, sweep.lane_grad || sweep.stream_grad);
  }
  take_cos_sin<false, false>(worker, tile, phases, w, true);
  if (rows) {
    worker.lane_sums.add(tile, worker.cos(tile), {w.cos, 1, w.rank});
    worker.lane_sums.add(tile, worker.sin(tile), {w.sin, 1, w.rank});
  }
  if (columns) {
    worker.cos_sums.add(tile, worker.cos(tile), worker.lane_weights);
    worker.sin_sums.add(tile, worker.sin(tile), worker.lane_weights);
  }
}

// G = ∂P @ freq for a few dimensions and one column of weights, without storing ∂P.
template <class T>
void pull_back_shallow(Worker<T>& worker, const Tile& tile, const BlockWeights<T> w, const T gain) {
  with_pack<T>(tile, [&](auto pack) {
    with_count<kMostShallowDepth>(worker.depth(), [&](auto depth) {
      using P = decltype(pack);
      constexpr int kDepth = decltype(depth)::value;
      const T *cos = worker.cos(tile), *sin = worker.sin(tile), *freq = worker.block_data();
      P sums[kDepth] = {};
      for (Index j = 0, rows = tile.block.size(); j < rows; ++j) {
        const P falling = P::at(sin + j * kPanel<T>) * P::all(-w.cos[j]);
        const P slope = multiply_add(P::at(cos + j * kPanel<T>), P::all(w.sin[j]), falling);
        GENFAST_UNROLL
        for (int k = 0; k < kDepth; ++k) {
          sums[k] = multiply_add(slope, P::all(freq[j * kDepth + k]), sums[k]);
        }
      }
      const P factor = P::at(worker.lane_weights.panel(tile.panel)) * P::all(gain);
      GENFAST_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        T* totals = worker.lane_grad.panel(tile.panel) + k * kPanel<T>;
        multiply_add(sums[k], factor, P::at(totals)).put(totals);
      }
    });
  });
}

// With ∂Φ = gain · lane_weights @ w.T, forms ∂P = ∂sin · cos - ∂cos · sin and passes it on.
template <class T>
void pull_back_features(Worker<T>& worker, const Tile& tile, BlockWeights<T> w, T gain) {
  if (w.rank == 1 && worker.depth() <= kMostShallowDepth && !worker.stream_grad &&
      !worker.is_hadamard()) {
    return pull_back_shallow(worker, tile, w, gain);
  }
  T* cos = worker.cos(tile);
  const T *sin = worker.sin(tile), *u = worker.lane_weights.panel(tile.panel);
  const Index rows = tile.block.size();
  with_pack<T>(tile, [&](auto pack) {
    using P = decltype(pack);
    const P factor = P::at(u) * P::all(gain);
    if (w.rank == 1) {
      for (Index j = 0; j < rows; ++j) {
        const Index at = j * kPanel<T>;
        const P falling = P::at(sin + at) * P::all(w.cos[j]);
        ((P::at(cos + at) * P::all(w.sin[j]) - falling) * factor).put(cos + at);
      }
      return;
    }
    for (Index j = 0; j < rows; ++j) {
      P on_cos = pack, on_sin = pack;
      for (Index c = 0; c < w.rank; ++c) {
        const P row_weight = P::at(u + c * kPanel<T>);
        on_cos = multiply_add(row_weight, P::all(w.cos[j * w.rank + c]), on_cos);
        on_sin = multiply_add(row_weight, P::all(w.sin[j * w.rank + c]), on_sin);
      }
      const Index at = j * kPanel<T>;
      ((P::at(cos + at) * on_sin - P::at(sin + at) * on_cos) * P::all(gain)).put(cos + at);
    }
  });
  worker.pull_back(tile, cos);
}

// Adds to whichever outputs `sweep` has. The sums lack Φ's 1 / √D; gradients are scaled by `gain`.
// phases_of(worker, tile) supplies each tile's phases.
template <class T, class PhasesOf>
void sweep_sums(const Sweep<T>& sweep, const T* weight, double gain, const PhasesOf& phases_of) {
  run_sweep(sweep, [&](Worker<T>& worker) {
    const auto w = weight
                       ? BlockWeights<T>::of(weight, sweep.stream.count, sweep.rank, worker.block())
                       : BlockWeights<T>{};
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      add_sums(worker, tile, phases_of(worker, tile), w);
      if (sweep.lane_grad || sweep.stream_grad) pull_back_features(worker, tile, w, T(gain));
    }
    if (sweep.stream_sums) worker.write_stream_sums();
  });
}

template <class T>
void sweep_sums(const Sweep<T>& sweep, const T* weight, double gain,
                const KeptPhases<T>& kept = KeptPhases<T>()) {
  sweep_sums(sweep, weight, gain,
             [&](Worker<T>& worker, const Tile& tile) { return kept.recall(worker, tile); });
}

// Narrows a sweep to the rows that pass `test`.
template <class T>
class PickedRows {
 public:
  template <class Test>
  PickedRows(Sweep<T>& sweep, const Test& test) : rows_(sweep.lanes.count) {
    Index count = 0;
    for (Index i = 0; i < sweep.lanes.count; ++i) {
      rows_[count] = i;
      count += test(i);
    }
    if (count == sweep.lanes.count) return;
    sweep.lanes.count = sweep.lane_weights.count = count;
    sweep.lanes.pick = sweep.lane_weights.pick = rows_;
  }

 private:
  Buffer<Index> rows_;
};

}  // namespace
}  // namespace genfast
