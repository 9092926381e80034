// The side of each plane that each row lies on. Planes take the lanes, because that is how a row of
// signs lies in memory, and a row's projections never leave the first-level cache. With few planes
// the rows take the lanes, and each projection is added up in the same order.
#pragma once

#include <limits>

#include "panels.h"

namespace genfast {
namespace {

// A tile of this many rows stays in the first-level cache beside a slab of its panel.
constexpr Index kSignRows = 8 * kProductRows;
// The panels that a thread packs at a time stay in the second-level cache.
constexpr Index kSignGroupBytes = Index{256} << 10;
// Multiply-adds below which a further thread costs more than it saves.
constexpr Index kLeastSignWork = Index{1} << 20;

// Bit i says whether lane i of `values` is at least least[i]. The pack fills whole bytes.
template <class T, int N>
GENFAST_INLINE void store_bits(std::uint8_t* to, const Pack<T, N>& values, const T* least) {
  // A vector's mask goes straight to memory if it fills bytes, and is joined with others if not.
  constexpr int kJoined = kLanes<T> >= 8 ? 1 : N;
  GENFAST_UNROLL
  for (int first = 0; first < N; first += kJoined) {
    std::uint64_t bits = 0;
    GENFAST_UNROLL
    for (int v = 0; v < kJoined; ++v) {
      const Vec<T> bound = load(least + (first + v) * kLanes<T>);
      bits |= lanes_at_least<T>(values.v[first + v], bound) << v * kLanes<T>;
    }
    std::memcpy(to + first * kLanes<T> / 8, &bits, kJoined * kLanes<T> / 8);
    // Otherwise the compiler joins these stores, at the cost of vector operations.
    asm("" : "+r"(to));
  }
}

// A group of one set's planes, packed for one thread.
template <class T>
class PlaneGroup {
 public:
  void allocate(const Signs<T>& s, Index panels) {
    if (packs(s)) normals_.allocate(panels, s.dims, false);
    // One allocation, since a small call takes no longer than a few do.
    thresholds_.allocate((panels + min(kSignRows, s.rows)) * kPanel<T>);
    projections_ = thresholds_ + panels * kPanel<T>;
  }

  void take(const Signs<T>& s, Index set, Span planes) {
    planes_ = planes;
    source_ = {s.normals + set * s.planes * s.dims, s.planes, s.dims, s.dims};
    if (packs(s)) normals_.pack(source_, planes, false);
    const T* const offsets = s.offsets + set * s.planes + planes.begin;
    for (Index j = 0; j < planes.size(); j += kLanes<T>) {
      const Index count = min(kLanes<T>, planes.size() - j);
      store(thresholds_ + j, splat(kNever));
      store_first(thresholds_ + j, threshold(load_first(offsets + j, count)), count);
    }
  }

  // `x` is the first of these rows, and `out_row` its place among all rows of the output.
  void classify(const Signs<T>& s, const T* x, Index rows, Index out_row) const {
    if (runs_down(s)) return classify_down(s, x, rows, out_row);
    const Upcoming next_rows{x + rows * s.dims, rows * s.dims * Index(sizeof(T))};
    for (Index panel = 0; panel * kPanel<T> < planes_.size(); ++panel) {
      const Index first = planes_.begin + panel * kPanel<T>;
      const Index count = min(kPanel<T>, planes_.end - first), vectors = ceil_div(count, kLanes<T>);
      const T* const thresholds = thresholds_ + panel * kPanel<T>;
      std::uint8_t* const bits = s.bits ? s.bits + out_row * s.out_step + first / 8 : nullptr;
      if (s.rows <= kMostUnpackedRows) {
        multiply_unpacked<T>(x, rows, source_, {first, first + count}, projections_);
      } else if (bits && kStripFillsBytes && count == kPanel<T> && s.dims <= kProductDepth) {
        project_to_bits(x, rows, s.dims, normals_.panel(panel), thresholds, bits, s.out_step);
        continue;
      } else {
        multiply<T>({x, s.dims, 1}, {normals_.panel(panel), kPanel<T>}, rows, s.dims, vectors,
                    {projections_, kPanel<T>}, false, panel ? Upcoming{} : next_rows);
      }
      with_count<kPanelVectors>(vectors, [&](auto n) {
        const auto least = Pack<T, decltype(n)::value>::at(thresholds);
        if (bits) {
          write_bits(least, rows, bits, s.out_step, count);
        } else {
          write_signs(least, rows, s.signs + out_row * s.out_step + first, s.out_step, count);
        }
      });
    }
  }

 private:
  static constexpr Index kStrip = kProductVectors * kLanes<T>;
  static constexpr bool kStripFillsBytes = kStrip % 8 == 0;
  static constexpr T kNever = std::numeric_limits<T>::quiet_NaN();
  static constexpr T kLargest = std::numeric_limits<T>::max();

  // Signs are then written one at a time, which only a longer projection makes up for.
  static bool runs_down(const Signs<T>& s) {
    return are_few_columns<T>(s.planes, s.rows) && s.dims >= 16 * s.planes;
  }
  static bool packs(const Signs<T>& s) { return s.rows > kMostUnpackedRows && !runs_down(s); }

  void classify_down(const Signs<T>& s, const T* x, Index rows, Index out_row) const {
    for (Index first = 0; first < rows; first += kPanel<T>) {
      const Index count = min(kPanel<T>, rows - first), step = s.out_step;
      multiply_unpacked<T>(source_.data, s.planes, {x, rows, s.dims, s.dims},
                           {first, first + count}, projections_);
      for (Index j = 0; j < s.planes; ++j) {
        const T *const from = projections_ + j * kPanel<T>, least = thresholds_[j];
        if (s.bits) {
          std::uint8_t* const to = s.bits + (out_row + first) * step;
          for (Index i = 0; i < count; ++i) {
            to[i * step] = (j ? to[i * step] : 0) | (from[i] >= least) << j;
          }
        } else {
          T* const to = s.signs + (out_row + first) * step + j;
          constexpr T kSides[] = {-1, 1};  // A branch would be mispredicted every other time.
          for (Index i = 0; i < count; ++i) to[i * step] = kSides[from[i] >= least];
        }
      }
    }
  }

  // projection >= threshold exactly when projection + offset >= 0, where inf - inf is NaN.
  static Vec<T> threshold(Vec<T> offset) {
    return offset < -kLargest ? splat(kNever) : offset > kLargest ? splat(-kLargest) : -offset;
  }

  // A short product's sums are compared where they are, in registers.
  __attribute__((noinline)) static void project_to_bits(const T* x, Index rows, Index dims,
                                                        const T* panel, const T* thresholds,
                                                        std::uint8_t* to, Index step) {
    for (Index lane = 0; lane < kPanel<T>; lane += kStrip) {
      const auto write = [=](Index first, auto& sums) GENFAST_INLINE_LAMBDA {
        for_each(sums, [=](int r, const auto& sum) GENFAST_INLINE_LAMBDA {
          store_bits<T>(to + (first + r) * step + lane / 8, sum, thresholds + lane);
        });
      };
      multiply_in_registers<T, kProductVectors>(
          {x, dims, 1}, {panel + lane, kPanel<T>}, rows, dims, [] {}, write);
    }
  }

  template <int N>
  GENFAST_INLINE void write_bits(const Pack<T, N> least, Index rows, std::uint8_t* to, Index step,
                                 Index count) const {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    const T* from = projections_;
    const Index bytes = ceil_div(count, 8);
    for (Index i = 0; i < rows; ++i, from += kPanel<T>, to += step) {
      std::uint64_t bits = 0;
      GENFAST_UNROLL
      for (int v = 0; v < N; ++v) {
        bits |= lanes_at_least<T>(load(from + v * kLanes<T>), least.v[v]) << v * kLanes<T>;
      }
      if (bytes == kPanel<T> / 8) {
        std::memcpy(to, &bits, kPanel<T> / 8);
      } else {
        for (Index b = 0; b < bytes; ++b) to[b] = std::uint8_t(bits >> 8 * b);
      }
    }
  }

  template <int N>
  GENFAST_INLINE void write_signs(const Pack<T, N> least, Index rows, T* to, Index step,
                                  Index count) const {
    const T* from = projections_;
    for (Index i = 0; i < rows; ++i, from += kPanel<T>, to += step) {
      const auto sides = Pack<T, N>::each([&](int v) {
        return load(from + v * kLanes<T>) >= least.v[v] ? splat(T{1}) : splat(T{-1});
      });
      store_some(sides, to, count);
    }
  }

  Operand<T> source_;
  Panels<T> normals_;
  Buffer<T> thresholds_;
  T* projections_ = nullptr;
  Span planes_{};
};

template <class T>
void signs(const Signs<T>& s) {
  if (s.batches == 0 || s.rows == 0) return;
  const Index panels = ceil_div(s.planes, kPanel<T>);
  const Index most_panels = max(1, kSignGroupBytes / (s.dims * kPanel<T> * sizeof(T)));
  const Index groups = ceil_div(panels, most_panels), blocks = ceil_div(s.rows, kSignRows);
  // Each thread takes a run of units, and packs again only when the group changes.
  const Index units = s.batches * groups * blocks;
  const double work = double(s.batches) * (s.rows + kLanes<T>)*panels * kPanel<T> * (s.dims + 4);
  const Index tasks = max(1, min(min(s.threads, units), Index(work / kLeastSignWork)));
  struct Groups {
    PlaneGroup<T>* of_task;
    ~Groups() { delete[] of_task; }
  } const scratch{new PlaneGroup<T>[tasks]};
  for (Index t = 0; t < tasks; ++t) scratch.of_task[t].allocate(s, ceil_div(panels, groups));
  if (s.signs) prefer_huge_pages(s.signs, ((s.batches * s.rows - 1) * s.out_step) * sizeof(T));

  Interruption interruption;
  run_tasks(tasks, s.threads, [&](Index task) {
    PlaneGroup<T>& group = scratch.of_task[task];
    const Span mine = Span{0, units}.piece(task, tasks, 1);
    for (Index unit = mine.begin; unit < mine.end && !interruption.has_come(unit); ++unit) {
      const Index batch = unit / blocks / groups, first = unit % blocks * kSignRows;
      if (unit == mine.begin || first == 0) {
        group.take(s, batch % s.sets,
                   Span{0, s.planes}.piece(unit / blocks % groups, groups, kPanel<T>));
      }
      group.classify(s, s.x + (batch % s.row_sets * s.rows + first) * s.dims,
                     min(kSignRows, s.rows - first), batch * s.rows + first);
    }
  });
  interruption.throw_if_come();
}

}  // namespace
}  // namespace genfast
