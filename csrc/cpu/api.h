// What the CPU kernels offer. This header holds plain data only, so that code built for any
// instruction set can include it.
//
// Matrices are row-major and contiguous. A null output is not computed; every other output is
// overwritten in full.
#pragma once

#include <cstdint>

namespace genfast {

using Index = std::int64_t;

// If set, a kernel's threads ask this as they work. Once it says yes, the kernel throws Interrupted
// and leaves its outputs unfinished.
inline bool (*is_interrupted)() = nullptr;
struct Interrupted {};

// The phases P = (x * scale) @ freq.T, and the features Φ = [cos P | sin P] / √D.
template <class T>
struct Projection {
  const T* x;      // N × d
  const T* freq;   // D × d, or the table of Hadamard frequencies, which has no gradient
  const T* scale;  // d
  Index rows, dims, frequencies;
  int threads;
  Index hadamard_block = 0;  // 0 for a dense freq
};

template <class T>
struct ProjectionGrads {
  T* x;
  T* freq;
  T* scale;
};

// The scalar Σ row_weight ⊙ (Φ @ weight), whose derivatives are all the sums over Φ that we need.
template <class T>
struct Contraction {
  Index rank;
  const T* weight;      // 2D × rank
  const T* row_weight;  // N × rank
  T* row_sums;          // Φ @ weight
  T* column_sums;       // Φ.T @ row_weight
};

// hinge_weight * hinge + matching, where hinge = Σ relu(distance² - R²) / hinge_divisor.
// Without a target there is no matching term.
template <class T>
struct EnclosingLoss {
  const T* center;     // 2D
  const T* radius_sq;  // 1
  const T* target;     // 2D, or null
  double hinge_weight, hinge_divisor;
  bool unbiased;
  T* total;
  T* hinge;
  T* matching;
  T* grad_center;
  T* grad_radius_sq;
  T* grad_target;
};

// Whether x @ normals.T + offsets >= 0. Batch b has the rows x[b % row_sets] and the planes of set
// b % sets. One of the outputs is given, and its rows are `out_step` elements apart.
template <class T>
struct Signs {
  const T* x;        // row_sets × N × d
  const T* normals;  // sets × k × d
  const T* offsets;  // sets × k
  Index batches, row_sets, sets, rows, dims, planes;
  T* signs;            // batches × N × k, of ±1
  std::uint8_t* bits;  // batches × N × ⌈k / 8⌉, lowest bit first
  Index out_step;
  int threads;
};

template <class T>
struct Kernels {
  // norm · [cos P | sin P], or with offsets norm · cos(P + offsets).
  void (*features)(const Projection<T>&, const T* offsets, T norm, T* out);
  void (*features_backward)(const Projection<T>&, const T* offsets, T norm, const T* grad_out,
                            const ProjectionGrads<T>&, T* grad_offsets);
  void (*contract)(const Projection<T>&, const Contraction<T>&, const ProjectionGrads<T>&);
  void (*ball_distance_sq)(const Projection<T>&, const T* center, T* out);
  void (*enclosing_loss)(const Projection<T>&, const EnclosingLoss<T>&, const ProjectionGrads<T>&);
  void (*signs)(const Signs<T>&);
};

struct KernelSet {
  Kernels<float> float32;
  Kernels<double> float64;
};

// kernels.cpp defines one of these each time it is compiled.
extern const KernelSet baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace genfast
