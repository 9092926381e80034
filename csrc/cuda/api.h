// What the CUDA kernels offer; genfast/backends/gpu/sweeps.py says what they compute. Matrices are
// row-major and contiguous. Each call enqueues one kernel, and throws if that fails.
#pragma once

#include <cstdint>
#include <string>

namespace genfast::cuda {

using Index = std::int64_t;

constexpr int kBlock = 128;  // threads in a block, each with one owner in its registers
constexpr int kTile = 32;    // streamed rows in shared memory at a time

struct Queue {
  int device;
  void* stream;
};

struct Features {
  const float *rows, *freq;
  float* out;
  Index row_count, columns;
  int width;
  float norm;
  bool sines;
};

// Batch b has the rows x[b % row_sets] and the planes of set b % sets. `out` takes ±1 as floats,
// or packed bits as bytes, and its rows are `out_step` of those apart.
struct Signs {
  const float *x, *normals, *offsets;
  void* out;
  Index batches, row_sets, sets, rows, planes, out_step;
  int width;
};

struct Work {
  Index owners, streamed;
  const Index* limit;
  int limited_side, programs, most_splits;
};

enum class Kind { kRows, kColumns, kMatrixRows, kMatrixColumns };

struct Sweep {
  const float *owner, *stream, *weights, *wave;
  double* sums;
  float* grads;
  int width;
  bool sines;
  Work work;
};

template <class T>
struct Gather {
  const T* partial;
  T* out;
  int width;
  Work work;
};

void enqueue(const Queue&, const Features&);
void enqueue(const Queue&, bool packed, const Signs&);
void enqueue(const Queue&, Kind, const Sweep&);
void enqueue(const Queue&, const Gather<float>&);
void enqueue(const Queue&, const Gather<double>&);

// Why the kernels cannot run on this device, or nothing if they can.
std::string problem(int device);

}  // namespace genfast::cuda
