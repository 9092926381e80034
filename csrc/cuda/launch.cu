// Picks a kernel's instance and its grid. Launches avoid <<< >>>, so this is also plain C++, which
// the tests compile against an emulation of the runtime.
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "features.cuh"
#include "loss.cuh"
#include "signs.cuh"
#include "sweep.cuh"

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

template <class Body>
void with_width(int width, Body body) {
  with_width_among<2, 4, 8, 16, 32>(width, body);
}

Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

template <int W, Kind K, int R = 1>
auto sweep_kernel(const Sweep& s) {
  return s.grads.first ? sweep<W, K, true, R> : sweep<W, K, false, R>;
}

template <int W>
auto sweep_kernel(Kind kind, const Sweep& s) {
  switch (kind) {
    case Kind::kRows:
      return s.rank > 1 ? sweep_kernel<W, Kind::kRows, kMostRank>(s)
                        : sweep_kernel<W, Kind::kRows>(s);
    case Kind::kColumns:
      return s.rank > 1 ? sweep_kernel<W, Kind::kColumns, kMostRank>(s)
                        : sweep_kernel<W, Kind::kColumns>(s);
    case Kind::kMatrixRows:
      return sweep<W, Kind::kMatrixRows, true, 1>;
    case Kind::kMatrixColumns:
      return sweep_kernel<W, Kind::kMatrixColumns>(s);
    case Kind::kHarmonicRows:
      return sweep<W, Kind::kHarmonicRows, true, kMostHarmonics>;
    default:
      return sweep_kernel<W, Kind::kHarmonicColumns, kMostHarmonics>(s);
  }
}

}  // namespace

void enqueue(const Queue& queue, const Prepare& p) { launch(queue, prepare, p.o.workers, p); }

void enqueue(const Queue& queue, const Features& f) {
  const Index blocks =
      f.o.groups * divide_up(f.o.columns, kBlock) * divide_up(f.o.row_count, kTile);
  with_width(f.o.dims, [&](auto w) { launch(queue, features<decltype(w)::value>, blocks, f); });
}

void enqueue(const Queue& queue, const Signs& s) {
  const Index blocks = s.batches * divide_up(s.rows, kSignRows) * divide_up(s.planes, kBlock);
  with_width(s.dims, [&](auto w) {
    constexpr int W = decltype(w)::value;
    launch(queue, s.out.type == Type::kBytes ? signs<W, true> : signs<W, false>, blocks, s);
  });
}

void enqueue(const Queue& queue, Kind kind, const Sweep& s) {
  const int most_rank = kind < Kind::kHarmonicRows ? kMostRank
                        : s.grads.first            ? s.rank
                                                   : kMostHarmonics;
  if (s.rank > most_rank) throw std::invalid_argument("too many columns of weights for one sweep");
  with_width(s.o.dims, [&](auto w) {
    launch(queue, sweep_kernel<decltype(w)::value>(kind, s), s.programs, s);
  });
}

void enqueue(const Queue& queue, const Gather& g) {
  launch(queue, gather, divide_up(g.owners * g.width, kBlock), g);
}

void enqueue(const Queue& queue, const Discrepancy& d) {
  launch(queue, discrepancy, d.o.groups, d);
}

void enqueue(const Queue& queue, const Hinge& h) { launch(queue, hinge, h.o.workers, h); }

void enqueue(const Queue& queue, const Finish& f) { launch(queue, finish, f.o.workers, f); }

std::string problem(int device) {
  try {
    cudaFuncAttributes attributes;
    check(cudaSetDevice(device));
    check(cudaFuncGetAttributes(&attributes, gather));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace genfast::cuda
