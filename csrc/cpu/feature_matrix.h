// Kernels that write or read the whole feature matrix. Their tiles have frequencies in the lanes,
// because that is how a row of features lies in memory.
#pragma once

#include "projection.h"
#include "sweep.h"

namespace genfast {
namespace {

// norm · [cos P | sin P], or norm · cos(P + offsets), a tile at a time.
template <class T>
class FeatureMatrix {
 public:
  FeatureMatrix(Index frequencies, const T* offsets, T norm)
      : half_(frequencies), norm_(norm), shifts_(offsets ? frequencies : 0) {
    for (Index j = 0; j < shifts_.size(); ++j) shifts_[j] = -offsets[j];
    tame_phases<T>(shifts_, shifts_.size(), T(2 * kPi));
  }

  Index width() const { return shifts_ ? half_ : 2 * half_; }

  void write(const Tile& tile, const Phases<T> phases, T* out) const {
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      const Index count = tile.lanes.size(), half = half_, step = width();
      const P shift = shifts_ ? shift_of<P>(tile) : pack, gain = P::all(norm_);
      for (Index i = 0; i < tile.block.size(); ++i) {
        const P phase = phases.template row<P>(i);
        T* row = out + (tile.block.begin + i) * step + tile.lanes.begin;
        prefetch_next_tile(row, step - half);
        if (step == half) {
          store_some(Angle(phase, shift).cos() * gain, row, count);
        } else {
          const Angle angle(phase);
          store_some(angle.cos() * gain, row, count);
          store_some(angle.sin() * gain, row + half, count);
        }
      }
    });
  }

  // The gradient of the phases, given that of the features.
  void find_slopes(const Tile& tile, const Phases<T> phases, const T* grad, T* slopes) const {
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      const Index count = tile.lanes.size(), half = half_, step = width();
      const P shift = shifts_ ? shift_of<P>(tile) : pack;
      const T norm = norm_;
      for (Index i = 0; i < tile.block.size(); ++i) {
        const P phase = phases.template row<P>(i);
        T* slope = slopes + i * kPanel<T>;
        const T* row = grad + (tile.block.begin + i) * step + tile.lanes.begin;
        prefetch_next_tile(row, step - half);
        const P on_cos = load_some<P>(row, count);
        if (step == half) {
          (Angle(phase, shift).sin() * on_cos * P::all(-norm)).put(slope);
        } else {
          const Angle angle(phase);
          const P on_sin = load_some<P>(row + half, count);
          ((angle.cos() * on_sin - angle.sin() * on_cos) * P::all(norm)).put(slope);
        }
      }
    });
  }

 private:
  // A tile touches too many rows for the processor to follow them by itself.
  static GENFAST_INLINE void prefetch_next_tile(const T* row, Index to_sines) {
    const std::uintptr_t next = reinterpret_cast<std::uintptr_t>(row) + kPanel<T> * sizeof(T);
    GENFAST_UNROLL
    for (std::uintptr_t byte = 0; byte < kPanel<T> * sizeof(T); byte += kCacheLine) {
      prefetch(next + byte);
      prefetch(next + byte + to_sines * sizeof(T));
    }
  }

  template <class P>
  GENFAST_INLINE P shift_of(const Tile& tile) const {
    return load_some<P, T>(shifts_ + tile.lanes.begin, tile.lanes.size());
  }

  Index half_;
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
  if (!p.hadamard_block) return {frequency_rows(p), scaled_rows(p), p.threads};
  Sweep<T> sweep{scaled_rows(p), frequency_rows(p), p.threads};
  sweep.whole_blocks = true;
  return sweep;
}

template <class T>
void features(const Projection<T>& p, const T* offsets, T norm, T* out) {
  const FeatureMatrix<T> matrix(p.frequencies, offsets, norm);
  run_sweep(matrix_sweep(p), [&](Worker<T>& worker) {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      const Phases<T> phases = worker.project(tile, worker.cos(tile));
      if (!p.hadamard_block) {
        matrix.write(tile, phases, out);
        continue;
      }
      for_turned_tiles(tile, worker.hadamard.at(tile), false,
                       [&](const Tile& piece, T* turned) { matrix.write(piece, {turned}, out); });
    }
  });
}

template <class T>
void features_backward(const Projection<T>& p, const T* offsets, T norm, const T* grad_out,
                       const ProjectionGrads<T>& out, T* grad_offsets) {
  const FeatureMatrix<T> matrix(p.frequencies, offsets, norm);
  const Gradients<T> grads(p, out);
  fill_zero(grad_offsets, p.frequencies);
  Buffer<double> offset_sums(p.hadamard_block && grad_offsets ? 2 * p.frequencies : 0);
  offset_sums.zero();

  Sweep<T> sweep = matrix_sweep(p);
  if (p.hadamard_block) {
    sweep.lane_grad = grads.scaled_rows();
    sweep.lane_weights = ones<T>(p.rows);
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
      const Phases<T> phases = worker.project(tile, slopes);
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
