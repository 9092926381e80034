// Matrix products whose operands are used too few times to be worth packing, and a linear layer
// for few rows that is made of them.
#pragma once

#include "panels.h"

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

// The lanes run along the rows of both operands. Up to 4 × 4 sums fill half of the registers.
constexpr int kDotOutputs = 4, kDotRows = kRegisters / 8;

// Adds the products over a span of columns to some rows and outputs, from `row` and `output` on.
template <class T, int Rows>
void add_dots(const Linear<T>& l, Index row, Index output, Span columns, T* out) {
  using P = Pack<T, kDotOutputs>;
  const Index width = l.width, outputs = min(kDotOutputs, l.outputs - output);
  const T *const x = l.x + row * width, *weights[kDotOutputs];
  for (Index j = 0; j < kDotOutputs; ++j) {
    weights[j] = l.weight + (output + min(j, outputs - 1)) * width;
  }
  P sums[Rows] = {};
  const auto add = [&](Index k, const auto& read) GENFAST_INLINE_LAMBDA {
    const P w = P::each([&](int j) GENFAST_INLINE_LAMBDA { return read(weights[j] + k); });
    for_each(sums, [&](int i, P& sum) GENFAST_INLINE_LAMBDA {
      const Vec<T> next = read(x + i * width + k);
      sum = multiply_add(P::each([=](int) { return next; }), w, sum);
    });
  };
  Index k = columns.begin;
  for (; k + kLanes<T> <= columns.end; k += kLanes<T>) {
    add(k, [](const T* from) GENFAST_INLINE_LAMBDA { return load(from); });
  }
  if (const Index rest = columns.end - k) {
    add(k, [=](const T* from) GENFAST_INLINE_LAMBDA { return load_first(from, rest); });
  }
  for_each(sums, [&](int i, const P& sum) GENFAST_INLINE_LAMBDA {
    T* const to = out + (row + i) * l.outputs + output;
    GENFAST_UNROLL
    for (int j = 0; j < kDotOutputs; ++j) {
      if (j < outputs) to[j] += sum_lanes<T>(sum.v[j]);
    }
  });
}

// Reading the weight from memory costs as much as multiplying it by several rows.
template <class T>
Index linear_tasks(const Linear<T>& l) {
  return tasks_for(double(l.rows + 8) * l.outputs * ceil_div(l.width, kLanes<T>), l.threads);
}

template <class T>
void linear(const Linear<T>& l, const T* bias, T* out) {
  const Index tasks = linear_tasks(l), slabs = ceil_div(l.width, 2 * kProductDepth * kLanes<T>);
  fill_zero(out, l.rows * l.outputs);
  run_tasks(tasks, l.threads, [&](Index task) {
    const Span outputs = Span{0, l.outputs}.piece(task, tasks, kDotOutputs);
    for (Index slab = 0; slab < slabs; ++slab) {
      const Span columns = Span{0, l.width}.piece(slab, slabs, kLanes<T>);
      for (Index j = outputs.begin; j < outputs.end; j += kDotOutputs) {
        for (Index i = 0; i < l.rows; i += kDotRows) {
          with_count<kDotRows>(l.rows - i, [&](auto rows) {
            add_dots<T, decltype(rows)::value>(l, i, j, columns, out);
          });
        }
      }
    }
    for (Index i = 0; bias && i < l.rows; ++i) {
      for (Index j = outputs.begin; j < outputs.end; ++j) out[i * l.outputs + j] += bias[j];
    }
  });
}

// There is at least one row.
template <class T>
void linear_backward(const Linear<T>& l, const T* grad_out, const LinearGrads<T>& out) {
  const Index tasks = linear_tasks(l), width = l.width;
  if (out.weight) prefer_huge_pages(out.weight, l.outputs * width * sizeof(T));
  run_tasks(tasks, l.threads, [&](Index task) {
    const Span columns = Span{0, width}.piece(task, tasks, kLanes<T>);
    const Span outputs = Span{0, l.outputs}.piece(task, tasks, 1);
    if (out.x) {
      multiply_any_width<T>({grad_out, l.outputs, 1}, {l.weight + columns.begin, width}, l.rows,
                            l.outputs, columns.size(), {out.x + columns.begin, width}, false);
    }
    if (out.weight) {
      multiply_any_width<T>({grad_out + outputs.begin, 1, l.outputs}, {l.x, width}, outputs.size(),
                            l.rows, width, {out.weight + outputs.begin * width, width}, false);
    }
    if (out.bias) {
      constexpr T one = 1;
      multiply_any_width<T>({&one, 0, 0}, {grad_out + outputs.begin, l.outputs}, 1, l.rows,
                            outputs.size(), {out.bias + outputs.begin, 0}, false);
    }
  });
}

}  // namespace
}  // namespace genfast
