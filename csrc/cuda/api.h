// What the CUDA kernels offer; genfast/backends/gpu/kernels.py says what they compute, under the
// same names. Matrices are row-major and contiguous, and a tensor that is absent is null. Each call
// enqueues one kernel, and throws if that fails.
#pragma once

#include <cstdint>
#include <string>

namespace genfast::cuda {

using Index = std::int64_t;

constexpr int kBlock = 128;  // threads in a block, each with one owner in its registers
constexpr int kTile = 32;    // streamed rows in shared memory at a time
constexpr int kMostRank = 8, kMostHarmonics = 16;

struct Queue {
  int device;
  void* stream;
};

enum class Type { kFloat, kHalf, kBfloat, kBytes };

struct Typed {
  void* data;
  Type type;
};

struct Operands {
  const float *x, *freq, *scale, *offsets;
  float* rows;
  double* statistics;
  int* tickets;
  Index groups, row_count, columns, x_step, freq_step;
  int dims, workers;
};

struct Picked {
  Index *count, *order, *places;
};

template <class T>
struct Shares {
  T *first, *rest;
  Index* layout;
};

struct Prepare {
  Operands o;
  const float* center;
  Index ticket_count;
};

struct Features {
  Operands o;
  Typed out;
  float norm;
};

// Batch b has the rows x[b % row_sets] and the planes of set b % sets. `out` takes ±1, or packed
// bits as bytes, and its rows are `out_step` of those apart.
struct Signs {
  Typed x;
  const float *normals, *offsets;
  Typed out;
  Index batches, row_sets, sets, rows, planes, out_step;
  int dims;
};

enum class Kind { kRows, kColumns, kMatrixRows, kMatrixColumns, kHarmonicRows, kHarmonicColumns };

struct Matching {
  const float *center, *target;
  float *waves, *target_grad;
  double* parts;
  double slope;
  bool unbiased;
};

struct Sweep {
  Operands o;
  Typed weights;
  Picked picked;
  const float *row_weights, *wave;
  Shares<double> sums;
  Shares<float> grads;
  Matching matching;
  float* out;
  int programs, most_splits;
  int block;  // the owners of kBlock threads, which is a power of two
  int rank, skipped;
  float gain;
  bool pooled, transposed;
};

struct Gather {
  Shares<double> sums;
  float* out;
  Index owners;
  int width;
  float gain;
};

struct Discrepancy {
  Operands o;
  float* means;
  const float* target;
  float *target_grad, *losses;
  bool unbiased;
};

struct Hinge {
  Operands o;
  Shares<double> dots;
  Shares<float> grads;
  const float* radius_sq;
  const double* matching_parts;
  float* outside;
  Picked picked;
  double* parts;
  float *total, *hinge, *matching, *radius_grad;
  Index matching_blocks;
  double weight;
  bool averaged, unbiased;
};

struct Finish {
  Operands o;
  const float* known;
  Shares<float> rows;
  const float* row_weights;
  Picked picked;
  float *x_grad, *scale_grad;
  double* scale_parts;
  Shares<float> columns;
  Shares<double> sums;
  const float* center;
  float* center_grad;
  int rank;
  double slope;
};

void enqueue(const Queue&, const Prepare&);
void enqueue(const Queue&, const Features&);
void enqueue(const Queue&, const Signs&);
void enqueue(const Queue&, Kind, const Sweep&);
void enqueue(const Queue&, const Gather&);
void enqueue(const Queue&, const Discrepancy&);
void enqueue(const Queue&, const Hinge&);
void enqueue(const Queue&, const Finish&);

// Why the kernels cannot run on this device, or nothing if they can.
std::string problem(int device);

}  // namespace genfast::cuda
