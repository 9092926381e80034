// The module genfast._cuda. Tensors arrive as addresses (0 for none); genfast/backends/gpu vouches
// for their shapes, types and lifetimes.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <tuple>

#include "api.h"

namespace genfast::cuda {
namespace {

using Address = std::uintptr_t;
using QueueArgs = std::pair<int, Address>;
using TypedArgs = std::pair<Address, int>;
using OperandArgs = std::tuple<std::array<Address, 7>, std::array<Index, 5>, int, int>;

// Becomes whichever pointer it initialises.
struct At {
  Address address;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(address);
  }
};

// Hands out addresses in order, which is how a braced list is evaluated.
template <size_t N>
struct Tensors {
  const std::array<Address, N>& addresses;
  size_t used = 0;

  At operator()() { return {addresses.at(used++)}; }

  template <class Triple>
  Triple three() {
    return {(*this)(), (*this)(), (*this)()};
  }
};

Queue queue(const QueueArgs& args) { return {args.first, At{args.second}}; }

Typed typed(const TypedArgs& args) { return {At{args.first}, Type(args.second)}; }

Operands operands(const OperandArgs& args) {
  const auto& [addresses, sizes, dims, workers] = args;
  const auto& [groups, rows, columns, x_step, freq_step] = sizes;
  Tensors<7> t{addresses};
  return {t(),    t(),  t(),     t(),    t(),       t(),  t(),
          groups, rows, columns, x_step, freq_step, dims, workers};
}

void prepare(QueueArgs q, OperandArgs o, Address center, Index tickets) {
  enqueue(queue(q), Prepare{operands(o), At{center}, tickets});
}

void features(QueueArgs q, OperandArgs o, TypedArgs out, float norm) {
  enqueue(queue(q), Features{operands(o), typed(out), norm});
}

void signs(QueueArgs q, TypedArgs x, std::array<Address, 2> planes, TypedArgs out,
           std::array<Index, 6> sizes, int dims) {
  const auto& [batches, row_sets, sets, rows, count, out_step] = sizes;
  enqueue(queue(q), Signs{typed(x), At{planes[0]}, At{planes[1]}, typed(out), batches, row_sets,
                          sets, rows, count, out_step, dims});
}

void sweep(QueueArgs q, OperandArgs o, int kind, TypedArgs weights, std::array<Address, 17> all,
           std::array<int, 5> sizes, float gain, bool pooled, bool transposed, double slope,
           int unbiased) {
  const auto& [programs, most_splits, block, rank, skipped] = sizes;
  Tensors<17> t{all};
  enqueue(queue(q), Kind(kind),
          Sweep{operands(o), typed(weights), t.three<Picked>(), t(), t(), t.three<Shares<double>>(),
                t.three<Shares<float>>(), Matching{t(), t(), t(), t(), t(), slope, unbiased != 0},
                t(), programs, most_splits, block, rank, skipped, gain, pooled, transposed});
}

void gather(QueueArgs q, std::array<Address, 4> all, Index owners, int width, float gain) {
  Tensors<4> t{all};
  enqueue(queue(q), Gather{t.three<Shares<double>>(), t(), owners, width, gain});
}

void discrepancy(QueueArgs q, OperandArgs o, std::array<Address, 4> all, int unbiased) {
  Tensors<4> t{all};
  enqueue(queue(q), Discrepancy{operands(o), t(), t(), t(), t(), unbiased != 0});
}

void hinge(QueueArgs q, OperandArgs o, std::array<Address, 17> all, Index matching_blocks,
           double weight, int averaged, int unbiased) {
  Tensors<17> t{all};
  enqueue(queue(q), Hinge{operands(o), t.three<Shares<double>>(), t.three<Shares<float>>(), t(),
                          t(), t(), t.three<Picked>(), t(), t(), t(), t(), t(), matching_blocks,
                          weight, averaged != 0, unbiased != 0});
}

void finish(QueueArgs q, OperandArgs o, std::array<Address, 19> all, int rank, double slope) {
  Tensors<19> t{all};
  enqueue(queue(q),
          Finish{operands(o), t(), t.three<Shares<float>>(), t(), t.three<Picked>(), t(), t(), t(),
                 t.three<Shares<float>>(), t.three<Shares<double>>(), t(), t(), rank, slope});
}

}  // namespace
}  // namespace genfast::cuda

PYBIND11_MODULE(_cuda, module) {
  namespace cuda = genfast::cuda;
  module.def("prepare", &cuda::prepare);
  module.def("features", &cuda::features);
  module.def("signs", &cuda::signs);
  module.def("sweep", &cuda::sweep);
  module.def("gather", &cuda::gather);
  module.def("discrepancy", &cuda::discrepancy);
  module.def("hinge", &cuda::hinge);
  module.def("finish", &cuda::finish);
  module.def("problem", &cuda::problem);
  module.attr("block") = cuda::kBlock;
  module.attr("tile") = cuda::kTile;
  module.attr("emulated") = bool(GENFAST_EMULATED);
}
