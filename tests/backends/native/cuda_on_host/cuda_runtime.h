// Just enough of CUDA to run csrc/cuda on the host, under sanitizers.
//
// A block's threads are fibers. Each runs alone from one barrier to the next, in an order that
// reverses from block to block, so a missing barrier gives a wrong result. A barrier that only some
// threads reach fails the launch. Blocks run one at a time, in an order that
// reverses from launch to launch, so a result that depends on it is not reproducible.
#pragma once

#include <math.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __shared__ static
#define __syncthreads() emulation::barrier(__LINE__)
#define __ballot_sync(mask, vote) (emulation::ballot(vote, __LINE__) & (mask))

struct dim3 {
  unsigned x;
  explicit dim3(unsigned x = 0) : x(x) {}
};
inline dim3 threadIdx, blockIdx, gridDim;

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline void __threadfence() {}
inline int atomicAdd(int* at, int value) { return (*at += value) - value; }

template <class T>
T __ldcg(const T* at) {
  return *at;
}

using cudaStream_t = void*;
struct cudaFuncAttributes {};
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorDivergentBarrier };

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorDivergentBarrier ? "divergent barrier" : "invalid configuration";
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}

namespace emulation {

constexpr int kFinished = -1;
constexpr size_t kStackBytes = 1 << 16;

struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(kStackBytes);
  int line;  // of the barrier that it waits at
  bool vote;
  unsigned votes;  // of its warp, at the last barrier
};

inline bool backwards;
inline ucontext_t scheduler;
inline std::vector<Fiber> fibers;
inline std::function<void()> body;

inline void barrier(int line) {
  fibers[threadIdx.x].line = line;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

// Stricter than a GPU: the whole block must vote together.
inline unsigned ballot(bool vote, int line) {
  fibers[threadIdx.x].vote = vote;
  barrier(line);
  return fibers[threadIdx.x].votes;
}

inline void count_votes() {
  for (size_t first = 0; first + 32 <= fibers.size(); first += 32) {
    unsigned votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= unsigned(fibers[first + lane].vote) << lane;
    for (int lane = 0; lane < 32; ++lane) fibers[first + lane].votes = votes;
  }
}

inline void run_thread() {
  body();
  fibers[threadIdx.x].line = kFinished;
}

inline cudaError_t run_block(unsigned threads) {
  fibers.resize(threads);
  for (Fiber& fiber : fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_thread, 0);
    // Otherwise AddressSanitizer forgets the stack's guards at every switch.
    fiber.context.uc_stack = {};
  }
  do {
    for (unsigned t = 0; t < threads; ++t) {
      threadIdx.x = blockIdx.x % 2 ? threads - 1 - t : t;
      swapcontext(&scheduler, &fibers[threadIdx.x].context);
    }
    for (const Fiber& fiber : fibers) {
      if (fiber.line != fibers[0].line) return cudaErrorDivergentBarrier;
    }
    count_votes();
  } while (fibers[0].line != kFinished);
  return cudaSuccess;
}

}  // namespace emulation

template <class Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 grid, dim3 block, void** arguments,
                             size_t, cudaStream_t) {
  if (grid.x == 0 || block.x == 0 || block.x > 1024) return cudaErrorInvalidConfiguration;
  emulation::body = [=] { kernel(*static_cast<Arguments*>(arguments[0])); };
  emulation::backwards = !emulation::backwards;
  gridDim = grid;
  for (unsigned b = 0; b < grid.x; ++b) {
    blockIdx.x = emulation::backwards ? grid.x - 1 - b : b;
    if (const cudaError_t error = emulation::run_block(block.x)) return error;
  }
  return cudaSuccess;
}
