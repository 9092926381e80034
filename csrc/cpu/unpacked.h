// Matrix products whose operands are used too few times to be worth packing.
#pragma once

#include "matmul.h"

namespace genfast {
namespace {

// c (rows × width) = a (rows × depth) @ b (depth × width), added to c if `add`. The rows of b and c
// need not be whole vectors.
template <class T>
void multiply_any_width(Scalars<T> a, Vectors<const T> b, Index rows, Index depth, Index width,
                        Vectors<T> c, bool add, Upcoming upcoming = {}) {
  // So many rows of c are few enough for the processor to follow.
  constexpr Index kRows = 4 * kProductRows;
  const Index vectors = width / kLanes<T>, whole = vectors * kLanes<T>, rest = width - whole;
  alignas(64) T last_columns[kProductDepth * kLanes<T>], last_sums[kRows * kLanes<T>];
  for (Index k = 0, slab = slab_depth(depth); k < depth; k += slab, add = true) {
    const Index deep = min(slab, depth - k);
    const T* const from = b.data + k * b.row_step;
    for (Index j = 0; rest && j < deep; ++j) {
      store(last_columns + j * kLanes<T>, load_first(from + j * b.row_step + whole, rest));
    }
    for (Index first = 0; first < rows; first += kRows, upcoming = {}) {
      const Index high = min(kRows, rows - first);
      const Scalars<T> part{a.data + first * a.row_step + k * a.depth_step, a.row_step,
                            a.depth_step};
      T* to = c.data + first * c.row_step;
      multiply<T>(part, {from, b.row_step}, high, deep, vectors, {to, c.row_step}, add, upcoming);
      if (!rest) continue;
      multiply<T>(part, {last_columns, kLanes<T>}, high, deep, 1, {last_sums, kLanes<T>}, false);
      for (Index i = 0; i < high; ++i, to += c.row_step) {
        const Vec<T> sum = load(last_sums + i * kLanes<T>);
        store_first(to + whole, add ? sum + load_first(to + whole, rest) : sum, rest);
      }
    }
  }
}

}  // namespace
}  // namespace genfast
