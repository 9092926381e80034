// Ranges, scratch memory, threads and their interruption.
//
// This and the other kernel headers live in an anonymous namespace and instantiate no library
// templates on plain types. Otherwise the linker could pick the AVX-512 copy of a shared inline
// function for the baseline build.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

#include "api.h"

// Without the optimiser, forced inlining only multiplies the time that a build takes.
#ifdef __OPTIMIZE__
#define GENFAST_INLINE_LAMBDA __attribute__((always_inline))
#else
#define GENFAST_INLINE_LAMBDA
#endif
#define GENFAST_INLINE inline GENFAST_INLINE_LAMBDA
#define GENFAST_UNROLL _Pragma("GCC unroll 16")

namespace genfast {
namespace {

// The most that one call spends on kept phases, and again on its threads' working sets.
constexpr Index kScratchBytes = Index{32} << 20;

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a > b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

struct Span {
  Index begin, end;
  Index size() const { return end - begin; }

  // One of `parts` near-equal pieces, cut at multiples of `grain`.
  Span piece(Index part, Index parts, Index grain) const {
    const Index grains = ceil_div(size(), grain);
    return {min(end, begin + grains * part / parts * grain),
            min(end, begin + grains * (part + 1) / parts * grain)};
  }
};

template <class T>
void fill_zero(T* data, Index count) {
  if (data && count > 0) std::memset(data, 0, count * sizeof(T));
}

constexpr Index kCacheLine = 64;

// Into the second-level cache. Any address will do, since a prefetch never faults.
GENFAST_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Faulting in a fresh buffer 4 KiB at a time costs more than computing the features that fill it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index kHugePage = Index{2} << 20;
  const Index skipped = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  const Index covered = (bytes - skipped) / kHugePage * kHugePage;
  if (covered > 0) madvise(static_cast<char*>(data) + skipped, covered, MADV_HUGEPAGE);
#endif
}

// Uninitialised, cache-line aligned scratch; null when empty. Allocation can throw, so it never
// happens inside a parallel region.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index count) { allocate(count); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { ::operator delete(data_, kAlignment); }

  // For an empty buffer only.
  void allocate(Index count) {
    if (count <= 0) return;
    data_ = static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
    count_ = count;
    prefer_huge_pages(data_, count * sizeof(T));
  }
  void zero() { fill_zero(data_, count_); }
  Index size() const { return count_; }
  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  T* data_ = nullptr;
  Index count_ = 0;
};

// Carries one thread's news of an interruption to the others, and out of the parallel region.
class Interruption {
 public:
  // `step` counts a task's units of work, of which the smallest cost less than asking does.
  bool has_come(Index step) {
    if (step % 8 == 7 && is_interrupted && is_interrupted()) {
      __atomic_store_n(&seen_, true, __ATOMIC_RELAXED);
    }
    return __atomic_load_n(&seen_, __ATOMIC_RELAXED);
  }

  // Between parallel regions, which may each be too short to ask.
  void throw_if_come() {
    if (seen_ || (is_interrupted && is_interrupted())) throw Interrupted{};
  }

 private:
  bool seen_ = false;
};

// For so many vector operations. Less work than this for each does not pay for waking a thread.
inline Index tasks_for(double operations, int threads) {
  constexpr double kLeastWork = 40e3;
  return max(1, Index(__builtin_fmin(threads, operations / kLeastWork)));
}

// Results depend on the number of tasks, never on which thread ran one. A single task stays out of
// OpenMP, whose thread pool does not survive a fork.
template <class Task>
void run_tasks(Index tasks, [[maybe_unused]] int threads, const Task& task) {
  if (tasks == 1) return task(0);
#ifdef _OPENMP
#pragma omp parallel for schedule(static, 1) num_threads(threads)
#endif
  for (Index t = 0; t < tasks; ++t) task(t);
}

}  // namespace
}  // namespace genfast
