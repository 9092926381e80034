// A linear layer on the features of a few rows, which reads its weight as it is stored.
#pragma once

#include "feature_matrix.h"

namespace genfast {
namespace {

// x @ weight.T
template <class T>
struct Product {
  const T *x, *weight;
  Index rows, width, outputs;
  int threads;
};

// The lanes run along the rows of both operands. Up to 4 × 4 sums fill half of the registers.
constexpr int kDotOutputs = 4, kDotRows = kRegisters / 8;

// Adds the products over a span of columns to some rows and outputs, from `row` and `output` on.
template <class T, int Rows>
void add_dots(const Product<T>& l, Index row, Index output, Span columns, T* out) {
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
Index product_tasks(const Product<T>& l) {
  return tasks_for(double(l.rows + 8) * l.outputs * ceil_div(l.width, kLanes<T>), l.threads);
}

// The phases that `features` keeps, and then the features: in the caller's memory, if it gave any.
template <class T>
class LayerScratch {
 public:
  LayerScratch(const Projection<T>& p, const Linear<T>& layer)
      : p_(p),
        layer_(layer),
        width_(layer.offsets ? p.frequencies : 2 * p.frequencies),
        phase_count_(layer.kept ? feature_phases_to_keep(p) : 0),
        own_(layer.kept ? 0 : p.rows * width_) {}

  T* phases() const { return phase_count_ ? layer_.kept : nullptr; }
  Product<T> product() const {
    return {matrix(), layer_.weight, p_.rows, width_, layer_.outputs, p_.threads};
  }
  void fill() const { features(p_, layer_.offsets, layer_.norm, matrix(), phases()); }

 private:
  T* matrix() const { return layer_.kept ? layer_.kept + phase_count_ : own_; }

  const Projection<T>& p_;
  const Linear<T>& layer_;
  Index width_, phase_count_;
  Buffer<T> own_;
};

template <class T>
void linear(const Projection<T>& p, const Linear<T>& layer, const T* bias, T* out) {
  const LayerScratch<T> scratch(p, layer);
  scratch.fill();
  const Product<T> l = scratch.product();
  const Index tasks = product_tasks(l), slabs = ceil_div(l.width, 2 * kProductDepth * kLanes<T>);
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

template <class T>
void linear_backward(const Projection<T>& p, const Linear<T>& layer, const T* grad_out,
                     const ProjectionGrads<T>& to, const LinearGrads<T>& out) {
  const LayerScratch<T> scratch(p, layer);
  if (out.weight && !layer.kept) scratch.fill();
  const Product<T> l = scratch.product();
  const Index tasks = product_tasks(l), width = l.width;
  const Buffer<T> on_features(to.x || to.freq || to.scale || out.offsets ? l.rows * width : 0);
  if (out.weight) prefer_huge_pages(out.weight, l.outputs * width * sizeof(T));
  run_tasks(tasks, l.threads, [&](Index task) {
    const Span columns = Span{0, width}.piece(task, tasks, kLanes<T>);
    const Span outputs = Span{0, l.outputs}.piece(task, tasks, 1);
    if (on_features) {
      multiply_any_width<T>({grad_out, l.outputs, 1}, {l.weight + columns.begin, width}, l.rows,
                            l.outputs, columns.size(), {on_features + columns.begin, width}, false);
    }
    if (out.weight) {
      multiply_any_width<T>({grad_out + outputs.begin, 1, l.outputs}, {l.x, width}, outputs.size(),
                            l.rows, width, {out.weight + outputs.begin * width, width}, false);
    }
    if (out.bias) {
      multiply_any_width<T>({&kOne<T>, 0, 0}, {grad_out + outputs.begin, l.outputs}, 1, l.rows,
                            outputs.size(), {out.bias + outputs.begin, 0}, false);
    }
  });
  if (!on_features) return;
  features_backward<T>(p, layer.offsets, layer.norm, on_features, to, out.offsets,
                       scratch.phases());
}

}  // namespace
}  // namespace genfast
