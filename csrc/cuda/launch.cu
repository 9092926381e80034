// Picks a kernel's instance and its grid. Launches avoid <<< >>>, so this is also plain C++, which
// the tests compile against an emulation of the runtime.
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "kernels.cuh"
#include "signs.cuh"

namespace genfast::cuda {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

template <class Arguments>
void launch(const Queue& queue, void (*kernel)(Arguments), Index blocks, Arguments arguments) {
  if (blocks > std::numeric_limits<int>::max()) throw std::length_error("too large for one grid");
  // This module has its own copy of the runtime, with its own current device.
  check(cudaSetDevice(queue.device));
  void* pointers[] = {&arguments};
  check(cudaLaunchKernel(kernel, dim3(unsigned(blocks)), dim3(kBlock), pointers, 0,
                         static_cast<cudaStream_t>(queue.stream)));
}

// Calls `body` with the least of these widths that holds `width`.
template <int W, int... Wider, class Body>
void with_width_among(int width, Body body) {
  if (width <= W) return body(std::integral_constant<int, W>());
  if constexpr (sizeof...(Wider) > 0) {
    with_width_among<Wider...>(width, body);
  } else {
    throw std::invalid_argument("too many dimensions for the CUDA kernels");
  }
}

// The last holds d = 32 and offsets, in whole 16-byte loads.
template <class Body>
void with_width(int width, Body body) {
  with_width_among<2, 4, 8, 16, 36>(width, body);
}

Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

template <int W>
auto sweep_kernel(Kind kind, bool grads) {
  switch (kind) {
    case Kind::kRows:
      return grads ? sweep<W, Kind::kRows, true> : sweep<W, Kind::kRows, false>;
    case Kind::kColumns:
      return grads ? sweep<W, Kind::kColumns, true> : sweep<W, Kind::kColumns, false>;
    case Kind::kMatrixRows:
      return sweep<W, Kind::kMatrixRows, true>;
    default:
      return sweep<W, Kind::kMatrixColumns, true>;
  }
}

}  // namespace

void enqueue(const Queue& queue, const Features& f) {
  const Index blocks = divide_up(f.columns, kBlock) * divide_up(f.row_count, kTile);
  with_width(f.width, [&](auto w) { launch(queue, features<decltype(w)::value>, blocks, f); });
}

void enqueue(const Queue& queue, bool packed, const Signs& s) {
  const Index blocks = s.batches * divide_up(s.rows, kSignRows) * divide_up(s.planes, kBlock);
  with_width(s.width, [&](auto w) {
    constexpr int W = decltype(w)::value;
    launch(queue, packed ? signs<W, true> : signs<W, false>, blocks, s);
  });
}

void enqueue(const Queue& queue, Kind kind, const Sweep& s) {
  with_width(s.width, [&](auto w) {
    launch(queue, sweep_kernel<decltype(w)::value>(kind, s.grads), s.work.programs, s);
  });
}

void enqueue(const Queue& queue, const Gather<float>& g) {
  launch(queue, gather<float>, divide_up(g.work.owners * g.width, kBlock), g);
}

void enqueue(const Queue& queue, const Gather<double>& g) {
  launch(queue, gather<double>, divide_up(g.work.owners * g.width, kBlock), g);
}

std::string problem(int device) {
  try {
    cudaFuncAttributes attributes;
    check(cudaSetDevice(device));
    check(cudaFuncGetAttributes(&attributes, gather<float>));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace genfast::cuda
