// The one matrix product behind the projection, its two gradients and the weighted sums.
#pragma once

#include "simd.h"

namespace genfast {
namespace {

// The operand whose entries are broadcast one at a time, so it needs no packing.
template <class T>
struct Scalars {
  const T* data;
  Index row_step, depth_step;
};

// Rows of whole vectors.
template <class T>
struct Vectors {
  T* data;
  Index row_step;
};

// 6 rows × 4 vectors fill 24 of 32 registers with sums; 6 × 2 fill 12 of 16.
constexpr int kProductRows = 6, kProductVectors = kRegisters / 8;

// Sums restart this often, which keeps the rounding error of a long product below a BLAS's.
constexpr Index kProductDepth = 160;

constexpr Index slab_depth(Index depth) {
  return depth <= kProductDepth ? depth : ceil_div(depth, ceil_div(depth, kProductDepth));
}

// Memory that will be needed next. A product fetches it a little at each step, so that the wait for
// it falls behind the arithmetic.
struct Upcoming {
  const void* data = nullptr;
  Index bytes = 0;
};

class Prefetcher {
 public:
  Prefetcher(Upcoming memory, Index steps)
      : next_(reinterpret_cast<std::uintptr_t>(memory.data ? memory.data : this)),
        stride_(memory.bytes ? min(kCacheLine, ceil_div(memory.bytes, max(1, steps))) : 0) {}

  GENFAST_INLINE void step() {
    prefetch(next_);
    next_ += stride_;
  }

 private:
  std::uintptr_t next_, stride_;
};

// One term of a product: a number times a pack. bfloat16.h has another kind.
struct PlainTerm {
  template <class T, int N>
  static GENFAST_INLINE Pack<T, N> first(T a, const Pack<T, N>& b) {
    return Pack<T, N>::all(a) * b;
  }
  template <class T, int N>
  static GENFAST_INLINE Pack<T, N> add(T a, const Pack<T, N>& b, const Pack<T, N>& sum) {
    return multiply_add(Pack<T, N>::all(a), b, sum);
  }
};

// Calls finish(first, sums) for each group of rows of a @ b, while its sums are still in registers.
template <class T, int N, class Term = PlainTerm, class Step, class Finish>
GENFAST_INLINE void multiply_in_registers(const Scalars<T> a, const Vectors<const T> b, Index rows,
                                          Index depth, const Step& step, const Finish& finish) {
  using P = Pack<T, N>;
  Index first = 0;
  const auto run = [&](auto height) GENFAST_INLINE_LAMBDA {
    constexpr int kRows = decltype(height)::value;
    for (; first + kRows <= rows; first += kRows) {
      const T* column = a.data + first * a.row_step;
      P sums[kRows], next = P::at(b.data);
      GENFAST_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r] = Term::first(column[r * a.row_step], next);
      const T* row = b.data;
      const auto add_next = [&]() GENFAST_INLINE_LAMBDA {
        next = P::at(row += b.row_step);
        column += a.depth_step;
        GENFAST_UNROLL
        for (int r = 0; r < kRows; ++r) {
          sums[r] = Term::add(column[r * a.row_step], next, sums[r]);
        }
      };
      // Two at a time, because counting and prefetching take issue slots from the arithmetic.
      if (depth % 2 == 0) add_next();
      for (Index pairs = (depth - 1) / 2; pairs > 0; --pairs) {
        step();
        add_next();
        add_next();
      }
      finish(first, sums);
    }
  };
  run(Count<kProductRows>{});
  run(Count<2>{});
  run(Count<1>{});
}

template <class T, int N, class Term>
__attribute__((noinline)) void multiply_strip(Scalars<T> a, Vectors<const T> b, Index rows,
                                              Index depth, Vectors<T> c, bool add,
                                              Prefetcher& shared) {
  Prefetcher prefetcher = shared;
  multiply_in_registers<T, N, Term>(
      a, b, rows, depth, [&]() GENFAST_INLINE_LAMBDA { prefetcher.step(); },
      [=](Index first, auto& sums) GENFAST_INLINE_LAMBDA {
        T* const to = c.data + first * c.row_step;
        if (add) {
          for_each(sums, [=](int r, auto& sum) GENFAST_INLINE_LAMBDA {
            sum = sum + Pack<T, N>::at(to + r * c.row_step);
          });
        }
        for_each(sums,
                 [=](int r, auto& sum) GENFAST_INLINE_LAMBDA { sum.put(to + r * c.row_step); });
      });
  shared = prefetcher;
}

// c (rows × vectors) = a (rows × depth) @ b (depth × vectors), added to c if `add`.
template <class T, class Term = PlainTerm>
void multiply(Scalars<T> a, Vectors<const T> b, Index rows, Index depth, Index vectors,
              Vectors<T> c, bool add, Upcoming upcoming = {}) {
  const Index slab = slab_depth(depth);
  Prefetcher prefetcher(upcoming,
                        rows / kProductRows * (depth - 1) / 2 * ceil_div(vectors, kProductVectors));
  for (Index k = 0; k < depth; k += slab) {
    for (Index v = 0; v < vectors; v += kProductVectors) {
      with_count<kProductVectors>(vectors - v, [&](auto n) {
        multiply_strip<T, decltype(n)::value, Term>(
            {a.data + k * a.depth_step, a.row_step, a.depth_step},
            {b.data + k * b.row_step + v * kLanes<T>, b.row_step}, rows, min(slab, depth - k),
            {c.data + v * kLanes<T>, c.row_step}, add || k > 0, prefetcher);
      });
    }
  }
}

}  // namespace
}  // namespace genfast
