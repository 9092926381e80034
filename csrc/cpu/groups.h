// The kernels for any number of groups: one group after another on each thread, or in bundles.
#pragma once

#include <exception>

#include "bundles.h"
#include "contract.h"
#include "feature_matrix.h"
#include "loss.h"

namespace genfast {
namespace {

// Part `group` of an array whose parts have `size` numbers.
template <class T>
T* part(T* array, Index group, Index size) {
  return array ? array + group * size : nullptr;
}

// A gradient as one task sees it. If groups share it, each writes into scratch that is added up.
template <class T>
class GroupGradient {
 public:
  void allocate(T* out, Index size, bool is_shared) {
    out_ = out;
    size_ = size;
    latest_.allocate(out && is_shared ? size : 0);
    total_.allocate(latest_.size());
    total_.zero();
  }

  T* of(Index group) const { return latest_ ? latest_ : part(out_, group, size_); }

  void add_latest() const {
    for (Index i = 0; i < total_.size(); ++i) total_[i] += latest_[i];
  }

  // Writes the sum of this task's total and all earlier tasks'.
  void finish(const GroupGradient* previous) const {
    for (Index i = 0; i < total_.size(); ++i) {
      out_[i] = T(total_[i] += previous ? previous->total_[i] : 0);
    }
  }

 private:
  T* out_ = nullptr;
  Index size_ = 0;
  Buffer<T> latest_;
  Buffer<double> total_;
};

// Calls kernel(group, its projection, its gradients, that of its offsets) for each group.
template <class T, class Kernel>
void for_groups(const Projection<T>& p, const ProjectionGrads<T>& out, T* grad_offsets,
                const Kernel& kernel) {
  const Groups groups = p.groups;
  if (groups.count == 1) return kernel(0, p, out, grad_offsets);
  // In multiply-adds: what pays for waking a thread, and what keeps all busy within one group.
  constexpr double kLeastWork = 1 << 20, kWorkToShare = 1 << 26;
  const double work = double(p.rows + kLanes<T>) * (p.frequencies + kBlockRows) * (p.dims + 16);
  // Each task has the latest part of a shared gradient, and its total in float64.
  const Index shared =
      (out.x && !groups.own_x ? p.rows : 0) + (out.freq && !groups.own_freq ? p.frequencies : 0);
  const Index room = kScratchBytes / max(1, shared * p.dims * Index(sizeof(T) + sizeof(double)));
  const bool shares_groups = work < kWorkToShare * p.threads || groups.count % p.threads == 0;
  const Index most =
      min(groups.count, Index(__builtin_fmin(p.threads, work * groups.count / kLeastWork)));
  const Index tasks = shares_groups && most <= room ? max(1, most) : 1;

  struct Task {
    GroupGradient<T> grads[4];
    std::exception_ptr thrown;
  };
  struct Tasks {
    Task* of;
    ~Tasks() { delete[] of; }
  } const team{new Task[tasks]};
  for (Index t = 0; t < tasks; ++t) {
    GroupGradient<T>* const grads = team.of[t].grads;
    grads[0].allocate(out.x, p.rows * p.dims, !groups.own_x);
    grads[1].allocate(out.freq, p.frequencies * p.dims, !groups.own_freq);
    grads[2].allocate(out.scale, p.dims, true);
    grads[3].allocate(grad_offsets, p.frequencies, !groups.own_freq);
  }
  bool has_failed = false;
  run_tasks(tasks, p.threads, [&](Index t) {
    const GroupGradient<T>* const grads = team.of[t].grads;
    const Span mine = Span{0, groups.count}.piece(t, tasks, 1);
    try {
      for (Index g = mine.begin; g < mine.end && !__atomic_load_n(&has_failed, __ATOMIC_RELAXED);
           ++g) {
        Projection<T> one = p;
        one.x += groups.own_x * g * p.rows * p.dims;
        one.freq += groups.own_freq * g * p.frequencies * p.dims;
        one.threads = tasks > 1 ? 1 : p.threads;
        one.groups = {};
        kernel(g, one, {grads[0].of(g), grads[1].of(g), grads[2].of(g)}, grads[3].of(g));
        for (Index i = 0; i < 4; ++i) grads[i].add_latest();
      }
    } catch (...) {  // Nothing may be thrown out of a parallel region.
      team.of[t].thrown = std::current_exception();
      __atomic_store_n(&has_failed, true, __ATOMIC_RELAXED);
    }
  });
  for (Index t = 0; t < tasks; ++t) {
    if (team.of[t].thrown) std::rethrow_exception(team.of[t].thrown);
    for (Index i = 0; i < 4; ++i)
      team.of[t].grads[i].finish(t ? team.of[t - 1].grads + i : nullptr);
  }
}

template <class T>
void grouped_features(const Projection<T>& p, const T* offsets, T norm, T* out, T* phases) {
  const Index size = p.rows * p.frequencies * (offsets ? 1 : 2);
  prefer_huge_pages(out, p.groups.count * size * sizeof(T));
  for_groups<T>(p, {}, nullptr, [&](Index g, const Projection<T>& one, ProjectionGrads<T>, T*) {
    features(one, part(offsets, p.groups.own_freq * g, p.frequencies), norm, part(out, g, size),
             phases);
  });
}

template <class T>
void grouped_features_backward(const Projection<T>& p, const T* offsets, T norm, const T* grad_out,
                               const ProjectionGrads<T>& out, T* grad_offsets, T* phases) {
  const Index size = p.rows * p.frequencies * (offsets ? 1 : 2);
  for_groups(p, out, grad_offsets,
             [&](Index g, const Projection<T>& one, ProjectionGrads<T> grads, T* for_offsets) {
               features_backward(one, part(offsets, p.groups.own_freq * g, p.frequencies), norm,
                                 part(grad_out, g, size), grads, for_offsets, phases);
             });
}

template <class T>
bool takes_bundles(const Projection<T>& p, Index rank) {
  return rank == 1 && Bundles<T>::suit(p);
}

// Those of each group's first rows, or of all bundles.
template <class T>
Index phases_to_keep(const Projection<T>& p, Index rank) {
  if (p.hadamard_block || p.dims < kLeastDimsToKeepPhases || !p.groups.count) return 0;
  if (takes_bundles(p, rank)) {
    return Bundles<T>::phases(p) * Index(sizeof(T)) <= kScratchBytes ? Bundles<T>::phases(p) : 0;
  }
  const Index per_row = p.groups.count * p.frequencies;
  return min(round_up(p.rows, kPanel<T>), KeptPhases<T>::most_rows(per_row)) * per_row;
}

template <class T>
void grouped_contract(const Projection<T>& p, const Contraction<T>& c,
                      const ProjectionGrads<T>& out) {
  if (!c.harmonics && takes_bundles(p, c.rank)) return Bundles<T>(p, c.row_weight, out).contract(c);
  const Index per_row = p.rows * c.rank, per_feature = 2 * p.frequencies * c.rank;
  const Index phases = c.phases ? phases_to_keep(p, c.rank) / p.groups.count : 0;
  for_groups<T>(
      p, out, nullptr, [&](Index g, const Projection<T>& one, ProjectionGrads<T> grads, T*) {
        Contraction<T> own = c;
        own.weight = part(c.weight, g, per_feature);
        own.row_weight = part(c.row_weight, g, per_row);
        own.row_sums = part(c.row_sums, g, per_row);
        own.column_sums = part(c.column_sums, g, per_feature);
        contract(one, own, grads, KeptPhases<T>(part(c.phases, g, phases), phases, p.frequencies));
      });
}

template <class T>
void matching_loss(const Projection<T>& p, const MatchingLoss<T>& m) {
  const ProjectionGrads<T> out{m.grad_x, nullptr, nullptr};
  if (Bundles<T>::suit(p)) return Bundles<T>(p, nullptr, out).match(m);
  const Index width = 2 * p.frequencies;
  for_groups<T>(p, out, nullptr,
                [&](Index g, const Projection<T>& one, ProjectionGrads<T> grads, T*) {
                  // The hinge has no weight, so any centre and radius will do.
                  const T* const target = part(m.target, g, width);
                  T total, hinge;
                  enclosing_loss<T>(one,
                                    {target, &kOne<T>, target, 0, 1, m.unbiased, &total, &hinge,
                                     m.loss + g, nullptr, nullptr, part(m.grad_target, g, width)},
                                    grads);
                });
}

}  // namespace
}  // namespace genfast
