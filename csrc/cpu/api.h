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

// Several problems of one size. Each has its own x, its own dense freq, or both; the gradient of
// what they share is the sum of theirs. They share `scale`, and offsets if they share freq. Every
// other array has a part for each group. Only features, their gradients, `contract` and
// `matching_loss` take more than one.
struct Groups {
  Index count = 1;
  bool own_x = false, own_freq = false;
};

// The phases P = (x * scale) @ freq.T, and the features Φ = [cos P | sin P] / √D.
template <class T>
struct Projection {
  const T* x;      // N × d
  const T* freq;   // D × d, or the table of Hadamard frequencies, which has no gradient
  const T* scale;  // d
  Index rows, dims, frequencies;
  int threads;
  Index hadamard_block = 0;  // 0 for a dense freq
  // Whether products may round their operands to bfloat16. The processor must have AVX512-BF16.
  bool rounds_operands = false;
  Groups groups = {};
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
  // If set, column h - 1 of the weights and of the column sums is for [cos hP | sin hP] / N, in
  // place of Φ. Then there are no row weights or row sums, and freq is dense.
  bool harmonics = false;
  // Null, or room for `phases_to_keep` numbers, which one call fills and a later one reads.
  T* phases = nullptr;
  bool phases_are_filled = false;
};

// For each group, ‖m - target‖², where m is the mean of Φ over its own rows. Unbiased, it is less
// (1 - ‖m‖²) / (N - 1).
template <class T>
struct MatchingLoss {
  const T* target;  // 2D
  bool unbiased;
  T* loss;
  T* grad_x;
  T* grad_target;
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

// What `features` gives, times weight.T, for one group of at least one row.
template <class T>
struct Linear {
  const T* offsets;
  T norm;
  const T* weight;  // outputs × the features' width
  Index outputs;
  // Null, or room for the features and for `feature_phases_to_keep` further numbers, which the
  // forward pass fills and the backward pass reads.
  T* kept;
};

template <class T>
struct LinearGrads {
  T* offsets;
  T* weight;
  T* bias;
};

template <class T>
struct Kernels {
  // norm · [cos P | sin P], or with offsets norm · cos(P + offsets). `phases` is null, or room for
  // `feature_phases_to_keep` numbers, which the first fills and the second reads.
  void (*features)(const Projection<T>&, const T* offsets, T norm, T* out, T* phases);
  void (*features_backward)(const Projection<T>&, const T* offsets, T norm, const T* grad_out,
                            const ProjectionGrads<T>&, T* grad_offsets, T* phases);
  Index (*feature_phases_to_keep)(const Projection<T>&);
  void (*contract)(const Projection<T>&, const Contraction<T>&, const ProjectionGrads<T>&);
  Index (*phases_to_keep)(const Projection<T>&, Index rank);
  void (*matching_loss)(const Projection<T>&, const MatchingLoss<T>&);
  void (*ball_distance_sq)(const Projection<T>&, const T* center, T* out);
  void (*enclosing_loss)(const Projection<T>&, const EnclosingLoss<T>&, const ProjectionGrads<T>&);
  void (*signs)(const Signs<T>&);
  void (*linear)(const Projection<T>&, const Linear<T>&, const T* bias, T* out);
  void (*linear_backward)(const Projection<T>&, const Linear<T>&, const T* grad_out,
                          const ProjectionGrads<T>&, const LinearGrads<T>&);
};

struct KernelSet {
  Kernels<float> float32;
  Kernels<double> float64;
};

// kernels.cpp defines one of these each time it is compiled.
extern const KernelSet baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace genfast
