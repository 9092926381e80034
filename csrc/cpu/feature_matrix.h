// Kernels that write or read the whole feature matrix. Frequencies take the lanes here, because
// that is how a row of features lies in memory.
#pragma once

#include "projection.h"
#include "sweep.h"

namespace genfast {
namespace {

// What Angle subtracts to give P + offsets.
template <class T>
class Shifts {
 public:
  Shifts(const T* offsets, Index count) : shifts_(offsets ? count : 0) {
    for (Index j = 0; j < shifts_.size(); ++j) shifts_[j] = -offsets[j];
    tame_phases<T>(shifts_, shifts_.size(), T(2 * kPi));
  }
  template <class P>
  GENFAST_INLINE P of(const Tile& tile) const {
    return load_some<P, T>(shifts_ + tile.lanes.begin, tile.lanes.size());
  }

 private:
  Buffer<T> shifts_;
};

template <class T>
void features(const Projection<T>& p, const T* offsets, T norm, T* out) {
  const Index half = p.frequencies, width = offsets ? half : 2 * half;
  const Shifts<T> shifts(offsets, half);
  prefer_huge_pages(out, p.rows * width * sizeof(T));

  run_sweep<T>({frequency_rows(p), scaled_rows(p), p.threads}, [&](Worker<T>& worker) {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      const Phases<T> phases = worker.project(tile, worker.cos(tile));
      with_pack<T>(tile, [&](auto pack) {
        using P = decltype(pack);
        const Index count = tile.lanes.size();
        const P shift = offsets ? shifts.template of<P>(tile) : pack, gain = P::all(norm);
        for (Index i = 0; i < tile.block.size(); ++i) {
          const P phase = phases.template row<P>(i);
          T* row = out + (tile.block.begin + i) * width + tile.lanes.begin;
          if (offsets) {
            store_some(Angle(phase, shift).cos() * gain, row, count);
          } else {
            const Angle angle(phase);
            store_some(angle.cos() * gain, row, count);
            store_some(angle.sin() * gain, row + half, count);
          }
        }
      });
    }
  });
}

template <class T>
void features_backward(const Projection<T>& p, const T* offsets, T norm, const T* grad_out,
                       const ProjectionGrads<T>& out, T* grad_offsets) {
  const Index half = p.frequencies, width = offsets ? half : 2 * half;
  const Shifts<T> shifts(offsets, half);
  const Gradients<T> grads(p, out);
  fill_zero(grad_offsets, half);

  Sweep<T> sweep{frequency_rows(p), scaled_rows(p), p.threads};
  sweep.lane_grad = grads.freq();
  sweep.stream_grad = grads.scaled_rows();
  sweep.lane_sums = grad_offsets;
  run_sweep(sweep, [&](Worker<T>& worker) {
    for (Index panel = 0; panel < worker.panels(); ++panel) {
      const Tile tile = worker.tile(panel);
      T* slopes = worker.cos(tile);
      const Phases<T> phases = worker.project(tile, slopes);
      with_pack<T>(tile, [&](auto pack) {
        using P = decltype(pack);
        const Index count = tile.lanes.size();
        const P shift = offsets ? shifts.template of<P>(tile) : pack;
        for (Index i = 0; i < tile.block.size(); ++i) {
          const P phase = phases.template row<P>(i);
          T* slope = slopes + i * kPanel<T>;
          const T* row = grad_out + (tile.block.begin + i) * width + tile.lanes.begin;
          const P on_cos = load_some<P>(row, count);
          if (offsets) {
            (Angle(phase, shift).sin() * on_cos * P::all(-norm)).put(slope);
          } else {
            const Angle angle(phase);
            const P on_sin = load_some<P>(row + half, count);
            ((angle.cos() * on_sin - angle.sin() * on_cos) * P::all(norm)).put(slope);
          }
        }
      });
      worker.pull_back(tile, slopes);
      if (grad_offsets) worker.lane_sums.add(tile, slopes, {&kOne<T>, 0, 0});
    }
  });
  grads.finish();
}

}  // namespace
}  // namespace genfast
