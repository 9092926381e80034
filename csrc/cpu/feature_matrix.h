// Kernels that write or read the whole feature matrix. Their tiles have frequencies in the lanes,
// because that is how a row of features lies in memory. With few frequencies they have rows there,
// and run *down* the matrix.
#pragma once

#include "sums.h"
#include "unpacked.h"

namespace genfast {
namespace {

template <class T>
bool runs_down(const Projection<T>& p) {
  return !p.hadamard_block && are_few_columns<T>(p.frequencies, p.rows);
}

// norm · [cos P | sin P], or norm · cos(P + offsets), a tile at a time.
template <class T>
class FeatureMatrix {
 public:
  FeatureMatrix(const Projection<T>& p, const T* offsets, T norm)
      : half_(p.frequencies), is_down_(runs_down(p)), norm_(norm), shifts_(offsets ? half_ : 0) {
    for (Index j = 0; j < shifts_.size(); ++j) shifts_[j] = -offsets[j];
    tame_phases<T>(shifts_, shifts_.size(), T(2 * kPi));
  }

  Index width() const { return shifts_ ? half_ : 2 * half_; }

  void write(const Tile& tile, const Phases<T> phases, T* out) const {
    const Index half = half_, step = width();
    const T norm = norm_;
    for_lines(tile, out, [=](Index i, const auto& shift, const auto& line) GENFAST_INLINE_LAMBDA {
      using P = std::decay_t<decltype(shift)>;
      const P phase = phases.template row<P>(i), gain = P::all(norm);
      if (step == half) return line.put(0, Angle(phase, shift).cos() * gain);
      const Angle angle(phase);
      line.put(0, angle.cos() * gain);
      line.put(half, angle.sin() * gain);
    });
  }

  // The gradient of the phases, given that of the features.
  void find_slopes(const Tile& tile, const Phases<T> phases, const T* grad, T* slopes) const {
    const Index half = half_, step = width();
    const T norm = norm_;
    for_lines(tile, grad, [=](Index i, const auto& shift, const auto& line) GENFAST_INLINE_LAMBDA {
      using P = std::decay_t<decltype(shift)>;
      const P phase = phases.template row<P>(i), on_cos = line.get(0);
      T* const slope = slopes + i * kPanel<T>;
      if (step == half) return (Angle(phase, shift).sin() * on_cos * P::all(-norm)).put(slope);
      const Angle angle(phase);
      ((angle.cos() * line.get(half) - angle.sin() * on_cos) * P::all(norm)).put(slope);
    });
  }

 private:
  // The entries of the matrix that one row of a tile stands for. The sines lie `further` on.
  template <class P, class Entry>
  struct Along {
    Entry* first;
    Index count;

    GENFAST_INLINE P get(Index further) const { return load_some<P>(first + further, count); }
    GENFAST_INLINE void put(Index further, const P& values) const {
      store_some(values, first + further, count);
    }
  };

  template <class P, class Entry>
  struct Down {
    Entry* first;
    Index count, step;

    GENFAST_INLINE P get(Index further) const {
      alignas(64) T lanes[sizeof(P) / sizeof(T)] = {};
      for (Index i = 0; i < count; ++i) lanes[i] = first[i * step + further];
      return P::at(lanes);
    }
    GENFAST_INLINE void put(Index further, const P& values) const {
      alignas(64) T lanes[sizeof(P) / sizeof(T)];
      values.put(lanes);
      for (Index i = 0; i < count; ++i) first[i * step + further] = lanes[i];
    }
  };

  // Calls body(i, shifts, entries) for each row i of the tile.
  template <class Entry, class Body>
  GENFAST_INLINE void for_lines(const Tile tile, Entry* matrix, const Body body) const {
    with_pack<T>(tile, [=](auto pack) {
      using P = decltype(pack);
      const Index count = tile.lanes.size(), step = width(), to_sines = step - half_;
      if (is_down_) {
        for (Index i = 0, j = tile.block.begin; j < tile.block.end; ++i, ++j) {
          body(i, shifts_ ? P::all(shifts_[j]) : pack,
               Down<P, Entry>{matrix + tile.lanes.begin * step + j, count, step});
        }
        return;
      }
      const P shift = shifts_ ? load_some<P, T>(shifts_ + tile.lanes.begin, count) : pack;
      const Body own = body;  // so that no store can be taken to change what it holds
      Entry* row = matrix + tile.block.begin * step + tile.lanes.begin;
      for (Index i = 0, rows = tile.block.size(); i < rows; ++i, row += step) {
        prefetch_next_tile(row, to_sines);
        own(i, shift, Along<P, Entry>{row, count});
      }
    });
  }

  // A tile touches too many rows for the processor to follow them by itself.
  static GENFAST_INLINE void prefetch_next_tile(const T* row, Index to_sines) {
    // Unless rows are aligned, the next tile starts in a line that this one has fetched.
    const std::uintptr_t next =
        reinterpret_cast<std::uintptr_t>(row) + kPanel<T> * sizeof(T) + kCacheLine - 1;
    GENFAST_UNROLL
    for (std::uintptr_t byte = 0; byte < kPanel<T> * sizeof(T); byte += kCacheLine) {
      prefetch(next + byte);
      prefetch(next + byte + to_sines * sizeof(T));
    }
  }

  Index half_;
  bool is_down_;
  T norm_;
  Buffer<T> shifts_;  // what Angle subtracts to give P + offsets
};

// Copies a square of kLanes rows of a tile, transposed.
template <class T>
void turn_square(const T* from, T* to) {
  Vec<T> square[kLanes<T>];
  GENFAST_UNROLL
  for (Index i = 0; i < kLanes<T>; ++i) square[i] = load(from + i * kPanel<T>);
  transpose<T>(square);
  GENFAST_UNROLL
  for (Index i = 0; i < kLanes<T>; ++i) store(to + i * kPanel<T>, square[i]);
}

// A Hadamard block comes with x's rows in the lanes. This calls body(tile, phases) on transposed
// pieces of it, along the rows, and with `keep` transposes back what the body leaves there.
template <class T, class Body>
void for_turned_tiles(const Tile& tile, T* block, bool keep, const Body& body) {
  alignas(64) T turned[kLanes<T> * kPanel<T>];
  for (Index i = 0; i < tile.lanes.size(); i += kLanes<T>) {
    const Span rows{tile.lanes.begin + i, min(tile.lanes.begin + i + kLanes<T>, tile.lanes.end)};
    for (Index j = tile.block.begin; j < tile.block.end; j += kPanel<T>) {
      const Span columns{j, min(j + kPanel<T>, tile.block.end)};
      T* const piece = block + (j - tile.block.begin) * kPanel<T> + i;
      for (Index k = 0; k < columns.size(); k += kLanes<T>) {
        turn_square(piece + k * kPanel<T>, turned + k);
      }
      body(Tile{rows, columns, 0, ceil_div(columns.size(), kLanes<T>)}, turned);
      for (Index k = 0; keep && k < columns.size(); k += kLanes<T>) {
        turn_square(turned + k, piece + k * kPanel<T>);
      }
    }
  }
}

template <class T>
Sweep<T> matrix_sweep(const Projection<T>& p) {
  if (!p.hadamard_block && !runs_down(p)) return {frequency_rows(p), scaled_rows(p), p.threads};
  Sweep<T> sweep{scaled_rows(p), frequency_rows(p), p.threads};
  sweep.whole_blocks = p.hadamard_block;
  return sweep;
}

// All or none. They lie as [panel][stream row][lane].
template <class T>
Index feature_phases_to_keep(const Projection<T>& p) {
  if (p.hadamard_block || p.dims < kLeastDimsToKeepPhases || p.groups.count != 1) return 0;
  const Sweep<T> sweep = matrix_sweep(p);
  const Index size = round_up(sweep.lanes.count, kPanel<T>) * sweep.stream.count;
  return size * Index(sizeof(T)) <= kScratchBytes ? size : 0;
}

template <class T>
T* kept_tile(T* phases, const Sweep<T>& sweep, const Tile& tile) {
  return phases + tile.lanes.begin * sweep.stream.count + tile.block.begin * kPanel<T>;
}

// Without `out`, it only fills `kept`.
template <class T>
void features(const Projection<T>& p, const T* offsets, T norm, T* out, T* kept) {
  const FeatureMatrix<T> matrix(p, offsets, norm);
  Sweep<T> sweep = matrix_sweep(p);
  if (kept) prefer_huge_pages(kept, feature_phases_to_keep(p) * sizeof(T));
  // A large result is written a few megabytes at a time, while the pages that the system has just
  // cleared are in the cache. A thread that shares its core then also gets fewer rows.
  const Index turn_rows = kBlockRows * max(4, (Index{1} << 20) / (kBlockRows * p.frequencies));
  if (!p.hadamard_block && !runs_down(p) && p.rows >= 4 * p.threads * turn_rows) {
    sweep.turn_rows = turn_rows;
  }
  run_sweep(sweep, [&](Worker<T>& worker) {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      const Phases<T> phases =
          worker.project(tile, kept ? kept_tile(kept, sweep, tile) : worker.cos(tile));
      if (p.hadamard_block) {
        for_turned_tiles(tile, worker.hadamard.at(tile), false,
                         [&](const Tile& piece, T* turned) { matrix.write(piece, {turned}, out); });
      } else if (out) {
        matrix.write(tile, phases, out);
      }
    }
  });
}

// G = ∂P @ freq, from the phases and with freq as it lies. With few rows or few frequencies, a
// sweep would spend most of its time on packing and on its totals.
template <class T>
void pull_back_thin(const Projection<T>& p, const FeatureMatrix<T>& matrix, const T* grad_out,
                    T* phases, T* out) {
  const Sweep<T> sweep = matrix_sweep(p);
  const bool is_down = runs_down(p);
  const Index dims = p.dims, height = is_down ? kPanel<T> : kBlockRows;
  const Index tasks =
      tasks_for(double(p.rows + 4) * (p.frequencies + 4) * ceil_div(dims, kLanes<T>), p.threads);
  // With few rows, each task reads its own columns of freq.
  const Index row_parts = p.rows >= tasks * kBlockRows / 2 ? tasks : 1;
  Interruption interruption;
  run_tasks(tasks, p.threads, [&](Index task) {
    const Span mine = Span{0, p.rows}.piece(task % row_parts, row_parts, is_down ? height : 1);
    const Span columns = Span{0, dims}.piece(task / row_parts, tasks / row_parts, kLanes<T>);
    alignas(64) T slopes[kBlockRows * kPanel<T>];
    Index steps = 0;
    for (Index i = mine.begin; i < mine.end; i += height) {
      const Span rows{i, min(i + height, mine.end)};
      for (Index j = 0; j < p.frequencies; j += kPanel<T>) {
        if (interruption.has_come(steps++)) return;
        const Span some{j, min(j + kPanel<T>, p.frequencies)}, lanes = is_down ? rows : some;
        const Tile tile{is_down ? some : rows, lanes, 0, ceil_div(lanes.size(), kLanes<T>)};
        matrix.find_slopes(tile, {kept_tile(phases, sweep, tile)}, grad_out, slopes);
        multiply_any_width<T>({slopes, is_down ? 1 : kPanel<T>, is_down ? kPanel<T> : 1},
                              {p.freq + j * dims + columns.begin, dims}, rows.size(), some.size(),
                              columns.size(), {out + i * dims + columns.begin, dims}, j > 0);
      }
    }
  });
  interruption.throw_if_come();
}

template <class T>
void features_backward(const Projection<T>& p, const T* offsets, T norm, const T* grad_out,
                       const ProjectionGrads<T>& out, T* grad_offsets, T* kept) {
  const FeatureMatrix<T> matrix(p, offsets, norm);
  const Index phase_count = feature_phases_to_keep(p);
  const bool is_thin = phase_count && min(p.rows, p.frequencies) <= 64 &&
                       (!p.rounds_operands || runs_down(p)) && (out.x || out.scale) && !out.freq &&
                       !grad_offsets;
  const Gradients<T> grads(p, out, !is_thin);
  if (is_thin) {
    const Buffer<T> own(kept ? 0 : phase_count);
    if (!kept) features<T>(p, nullptr, norm, nullptr, own);
    pull_back_thin<T>(p, matrix, grad_out, kept ? kept : own, grads.scaled_rows());
    return grads.finish();
  }
  const bool rows_take_lanes = p.hadamard_block || runs_down(p);
  fill_zero(grad_offsets, p.frequencies);
  Buffer<double> offset_sums(rows_take_lanes && grad_offsets ? 2 * p.frequencies : 0);
  offset_sums.zero();

  Sweep<T> sweep = matrix_sweep(p);
  if (rows_take_lanes) {
    sweep.lane_grad = grads.scaled_rows();
    sweep.stream_grad = grads.freq();
    if (offset_sums) sweep.lane_weights = ones<T>(p.rows);
    sweep.stream_sums = offset_sums;
  } else {
    sweep.lane_grad = grads.freq();
    sweep.stream_grad = grads.scaled_rows();
    sweep.lane_sums = grad_offsets;
  }
  run_sweep(sweep, [&](Worker<T>& worker) {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      T* slopes = p.hadamard_block ? worker.hadamard.at(tile) : worker.cos(tile);
      const Phases<T> phases =
          kept ? Phases<T>{kept_tile(kept, sweep, tile)} : worker.project(tile, slopes);
      if (p.hadamard_block) {
        for_turned_tiles(tile, slopes, true, [&](const Tile& piece, T* turned) {
          matrix.find_slopes(piece, {turned}, grad_out, turned);
        });
      } else {
        matrix.find_slopes(tile, phases, grad_out, slopes);
      }
      worker.pull_back(tile, slopes);
      if (sweep.lane_sums) worker.lane_sums.add(tile, slopes, {&kOne<T>, 0, 0});
      if (sweep.stream_sums) worker.cos_sums.add(tile, slopes, worker.lane_weights);
    }
    if (sweep.stream_sums) worker.cos_sums.add_block_to(worker.block(), worker.stream_sums);
  });
  for (Index j = 0; offset_sums && j < p.frequencies; ++j) grad_offsets[j] = T(offset_sums[j]);
  grads.finish();
}

}  // namespace
}  // namespace genfast
