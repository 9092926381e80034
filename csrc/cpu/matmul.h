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

template <class T, int Rows, int N>
GENFAST_INLINE void multiply_in_registers(Scalars<T> a, Vectors<const T> b, Index depth,
                                          Vectors<T> c, bool add) {
  using P = Pack<T, N>;
  P sums[Rows];
  const P first = P::at(b.data);
  GENFAST_UNROLL
  for (int r = 0; r < Rows; ++r) sums[r] = P::all(a.data[r * a.row_step]) * first;
  for (Index k = 1; k < depth; ++k) {
    const P next = P::at(b.data + k * b.row_step);
    const T* column = a.data + k * a.depth_step;
    GENFAST_UNROLL
    for (int r = 0; r < Rows; ++r) {
      sums[r] = multiply_add(P::all(column[r * a.row_step]), next, sums[r]);
    }
  }
  if (add) {
    GENFAST_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r] = sums[r] + P::at(c.data + r * c.row_step);
  }
  GENFAST_UNROLL
  for (int r = 0; r < Rows; ++r) sums[r].put(c.data + r * c.row_step);
}

template <class T, int N>
__attribute__((noinline)) void multiply_strip(Scalars<T> a, Vectors<const T> b, Index rows,
                                              Index depth, Vectors<T> c, bool add) {
  Index r = 0;
  const auto run = [&](auto height) {
    for (; r + height.value <= rows; r += height.value) {
      multiply_in_registers<T, decltype(height)::value, N>(
          {a.data + r * a.row_step, a.row_step, a.depth_step}, b, depth,
          {c.data + r * c.row_step, c.row_step}, add);
    }
  };
  run(Count<kProductRows>{});
  run(Count<2>{});
  run(Count<1>{});
}

// c (rows × vectors) = a (rows × depth) @ b (depth × vectors), added to c if `add`.
template <class T>
void multiply(Scalars<T> a, Vectors<const T> b, Index rows, Index depth, Index vectors,
              Vectors<T> c, bool add) {
  const Index slab = ceil_div(depth, ceil_div(depth, kProductDepth));
  for (Index k = 0; k < depth; k += slab) {
    for (Index v = 0; v < vectors; v += kProductVectors) {
      with_count<kProductVectors>(vectors - v, [&](auto n) {
        multiply_strip<T, decltype(n)::value>({a.data + k * a.depth_step, a.row_step, a.depth_step},
                                              {b.data + k * b.row_step + v * kLanes<T>, b.row_step},
                                              rows, min(slab, depth - k),
                                              {c.data + v * kLanes<T>, c.row_step}, add || k > 0);
      });
    }
  }
}

}  // namespace
}  // namespace genfast
