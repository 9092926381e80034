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
using WorkArgs = std::tuple<Index, Index, Address, int, int, int>;

template <class T = float>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

Queue queue(const QueueArgs& args) { return {args.first, at<void>(args.second)}; }

Work work(const WorkArgs& args) {
  const auto& [owners, streamed, limit, limited_side, programs, most_splits] = args;
  return {owners, streamed, at<Index>(limit), limited_side, programs, most_splits};
}

void features(QueueArgs q, std::array<Address, 3> t, Index rows, Index columns, int width,
              float norm, bool sines) {
  enqueue(queue(q), Features{at(t[0]), at(t[1]), at(t[2]), rows, columns, width, norm, sines});
}

void signs(QueueArgs q, std::array<Address, 4> t, std::array<Index, 6> sizes, int width,
           bool packed) {
  const auto& [batches, row_sets, sets, rows, planes, out_step] = sizes;
  enqueue(queue(q), packed,
          Signs{at(t[0]), at(t[1]), at(t[2]), at<void>(t[3]), batches, row_sets, sets, rows, planes,
                out_step, width});
}

void sweep(QueueArgs q, int kind, std::array<Address, 6> t, int width, bool sines, WorkArgs w) {
  enqueue(
      queue(q), Kind(kind),
      {at(t[0]), at(t[1]), at(t[2]), at(t[3]), at<double>(t[4]), at(t[5]), width, sines, work(w)});
}

void gather(QueueArgs q, bool doubles, std::array<Address, 2> t, int width, WorkArgs w) {
  if (doubles) {
    enqueue(queue(q), Gather<double>{at<double>(t[0]), at<double>(t[1]), width, work(w)});
  } else {
    enqueue(queue(q), Gather<float>{at(t[0]), at(t[1]), width, work(w)});
  }
}

}  // namespace
}  // namespace genfast::cuda

PYBIND11_MODULE(_cuda, module) {
  namespace cuda = genfast::cuda;
  module.def("features", &cuda::features);
  module.def("signs", &cuda::signs);
  module.def("sweep", &cuda::sweep);
  module.def("gather", &cuda::gather);
  module.def("problem", &cuda::problem);
  module.attr("block") = cuda::kBlock;
  module.attr("tile") = cuda::kTile;
  module.attr("emulated") = bool(GENFAST_EMULATED);
}
