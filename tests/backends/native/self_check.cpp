// Runs every CPU kernel against plain loops, with no Python, for sanitizers and cross-compilers.
// Each array is its own exact allocation, so that any overrun is seen.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>
#include <vector>

#include "cpu/dispatch.h"

using namespace genfast;
using Exact = std::vector<double>;

struct Shape {
  Index rows, dims, frequencies, rank;
  int threads;
  Index hadamard_block = 0;
};

template <class T>
class Check {
  using Array = std::vector<T>;

 public:
  Check(const Kernels<T>& kernels, const Shape& shape)
      : k(kernels), N(shape.rows), d(shape.dims), D(shape.frequencies), rank(shape.rank) {
    p = {x.data(), freq.data(), scale.data(), N, d, D, shape.threads};
    if (shape.hadamard_block) use_hadamard(shape.hadamard_block);
    for (Index i = 0; i < N; ++i) {
      for (Index j = 0; j < D; ++j) {
        double phase = 0;
        for (Index c = 0; c < d; ++c) phase += double(x[i * d + c]) * scale[c] * freq[j * d + c];
        phi[i * 2 * D + j] = std::cos(phase) / std::sqrt(D);
        phi[i * 2 * D + D + j] = std::sin(phase) / std::sqrt(D);
      }
    }
    features();
    cosines();
    contraction();
    if (sizeof(T) == 4 && has_bfloat16() && !shape.hadamard_block) in_bfloat16();
    for (bool matching : {false, true}) loss(matching);
    if (!shape.hadamard_block) signs();
    if (N > 0 && N * D * d < 100000) groups();
    if (N) linear();
  }

 private:
  Array random(Index count, double deviation = 1) {
    Array values(count);
    for (T& value : values) value = T(std::normal_distribution<double>(0, deviation)(rng));
    return values;
  }

  // Makes a table, and the equal freq from H's entries one by one.
  void use_hadamard(Index n) {
    table = random(D + 3 * n * ((D + n - 1) / n));
    for (size_t at = 0; at < table.size(); ++at) {
      if (at / n % 4 < 3) table[at] = table[at] < 0 ? -1 : 1;
    }
    for (Index j = 0; j < D; ++j) {
      T* block = &table[j / n * 4 * n];
      Exact row(n);
      row[j % n] = block[3 * n + j % n] *= T(std::sqrt(n));
      for (Index round : {2, 1, 0}) {
        Exact next(n);
        for (Index a = 0; a < n; ++a) {
          for (Index b = 0; b < n; ++b) next[a] += __builtin_parityll(a & b) ? -row[b] : row[b];
          next[a] *= block[round * n + a] / std::sqrt(n);
        }
        row = next;
      }
      for (Index c = 0; c < d; ++c) freq[j * d + c] = T(row[c]);
    }
    p.freq = table.data();
    p.hadamard_block = n;
    grads.freq = nullptr;
  }

  void expect(const char* what, const Array& found, const Exact& exact) const {
    double error = 0, size = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      error += std::pow(found[i] - exact[i], 2);
      size += std::pow(exact[i], 2);
    }
    if (std::sqrt(error) <= tolerance * std::sqrt(size)) return;
    std::printf("%s is wrong at %ld x %ld, D = %ld\n", what, long(N), long(d), long(D));
    std::exit(1);
  }

  // The gradients for x, freq and scale, given the gradient of Φ.
  void expect_gradients(const Exact& on_phi) const {
    Exact on_x(N * d), on_freq(D * d), on_scale(d);
    for (Index i = 0; i < N; ++i) {
      for (Index j = 0, at = i * 2 * D; j < D; ++j, ++at) {
        const double slope = phi[at] * on_phi[at + D] - phi[at + D] * on_phi[at];
        for (Index c = 0; c < d; ++c) {
          on_x[i * d + c] += slope * freq[j * d + c] * scale[c];
          on_freq[j * d + c] += slope * x[i * d + c] * scale[c];
          on_scale[c] += slope * x[i * d + c] * freq[j * d + c];
        }
      }
    }
    expect("x's gradient", grad_x, on_x);
    if (grads.freq) expect("freq's gradient", grad_freq, on_freq);
    expect("scale's gradient", grad_scale, on_scale);
  }

  void features() {
    Array out(N * 2 * D), incoming = random(N * 2 * D);
    Array phases(k.feature_phases_to_keep(p));
    T* const kept = phases.empty() ? nullptr : phases.data();
    k.features(p, nullptr, T(1 / std::sqrt(D)), out.data(), kept);
    expect("features", out, phi);
    for (T* for_freq : {grads.freq, static_cast<T*>(nullptr)}) {
      for (T* given : {kept, static_cast<T*>(nullptr)}) {
        k.features_backward(p, nullptr, T(1 / std::sqrt(D)), incoming.data(),
                            {grads.x, for_freq, grads.scale}, nullptr, given);
        // Where freq's gradient is not asked for, the array still has the last one.
        expect_gradients({incoming.begin(), incoming.end()});
      }
    }
  }

  void linear() {
    const Index width = 2 * D;
    Array weight = random(rank * width), bias = random(rank), incoming = random(N * rank);
    Array out(N * rank), grad_weight(rank * width), grad_bias(rank);
    Array kept(N * width + k.feature_phases_to_keep(p));
    Exact exact(N * rank), on_phi(N * width), on_weight(rank * width), on_bias(rank);
    for (Index at = 0; at < N * rank; ++at) {
      const Index i = at / rank, r = at % rank;
      exact[at] = bias[r];
      on_bias[r] += incoming[at];
      for (Index j = 0; j < width; ++j) {
        exact[at] += phi[i * width + j] * weight[r * width + j];
        on_phi[i * width + j] += double(incoming[at]) * weight[r * width + j];
        on_weight[r * width + j] += incoming[at] * phi[i * width + j];
      }
    }
    for (T* room : {kept.data(), static_cast<T*>(nullptr)}) {
      const Linear<T> layer{nullptr, T(1 / std::sqrt(D)), weight.data(), rank, room};
      k.linear(p, layer, bias.data(), out.data());
      k.linear_backward(p, layer, incoming.data(), grads,
                        {nullptr, grad_weight.data(), grad_bias.data()});
      expect("linear", out, exact);
      expect("the weight's gradient", grad_weight, on_weight);
      expect("the bias's gradient", grad_bias, on_bias);
      expect_gradients(on_phi);
    }
  }

  void cosines() {
    Array out(N * D), grad_offsets(D), offsets = random(D), incoming = random(N * D);
    Exact exact(N * D), on_offsets(D), on_phi(N * 2 * D);
    for (Index i = 0; i < N; ++i) {
      for (Index j = 0, at = i * 2 * D; j < D; ++j, ++at) {
        const double angle = offsets[j], g = incoming[i * D + j];
        const double cos = M_SQRT2 * std::cos(angle), sin = M_SQRT2 * std::sin(angle);
        exact[i * D + j] = phi[at] * cos - phi[at + D] * sin;
        on_offsets[j] -= g * (phi[at] * sin + phi[at + D] * cos);
        on_phi[at] = g * cos;
        on_phi[at + D] = -g * sin;
      }
    }
    k.features(p, offsets.data(), T(std::sqrt(2.0 / D)), out.data(), nullptr);
    expect("cosines", out, exact);
    k.features_backward(p, offsets.data(), T(std::sqrt(2.0 / D)), incoming.data(), grads,
                        grad_offsets.data(), nullptr);
    expect("offsets' gradient", grad_offsets, on_offsets);
    expect_gradients(on_phi);
  }

  void contraction() {
    Array weight = random(2 * D * rank), row_weight = random(N * rank);
    Array row_sums(N * rank), column_sums(2 * D * rank);
    Exact rows(N * rank), columns(2 * D * rank), on_phi(N * 2 * D);
    for (Index at = 0; at < N * 2 * D; ++at) {
      for (Index r = 0, i = at / (2 * D), j = at % (2 * D); r < rank; ++r) {
        rows[i * rank + r] += phi[at] * weight[j * rank + r];
        columns[j * rank + r] += phi[at] * row_weight[i * rank + r];
        on_phi[at] += double(weight[j * rank + r]) * row_weight[i * rank + r];
      }
    }
    k.contract(p, {rank, weight.data(), row_weight.data(), row_sums.data(), column_sums.data()},
               grads);
    expect("row sums", row_sums, rows);
    expect("column sums", column_sums, columns);
    expect_gradients(on_phi);
  }

  void in_bfloat16() {
    p.rounds_operands = true;
    const double usual = std::exchange(tolerance, 2e-2);
    features();
    contraction();
    tolerance = usual;
    p.rounds_operands = false;
  }

  void loss(bool matching) {
    Array center = random(2 * D, 0.5 / std::sqrt(D)), target = random(2 * D, 0.1), distances(N);
    Exact exact(N), mean(2 * D), on_center(2 * D), on_target(2 * D), on_phi(N * 2 * D);
    for (Index at = 0; at < N * 2 * D; ++at) {
      exact[at / (2 * D)] += std::pow(phi[at] - center[at % (2 * D)], 2);
      mean[at % (2 * D)] += phi[at] / N;
    }
    k.ball_distance_sq(p, center.data(), distances.data());
    expect("distances", distances, exact);

    const T radius_sq = N ? T(exact[0] - 0.02) : 1;
    double total = 0;
    for (Index i = 0; i < N; ++i) total += std::fmax(0, exact[i] - radius_sq);
    for (Index j = 0; j < 2 * D; ++j) {
      const double gap = matching ? mean[j] - target[j] : 0;
      total += gap * gap;
      on_target[j] = -2 * gap;
      for (Index i = 0; i < N; ++i) {
        const double pull = exact[i] > radius_sq ? 2 * (phi[i * 2 * D + j] - center[j]) : 0;
        on_center[j] -= pull;
        on_phi[i * 2 * D + j] = pull + 2 * gap / N;
      }
    }
    if (matching && N == 0) return;
    Array found(1), hinge(1), match(1), grad_radius_sq(1), grad_center(2 * D), grad_target(2 * D);
    k.enclosing_loss(p,
                     {center.data(), &radius_sq, matching ? target.data() : nullptr, 1, 1, false,
                      found.data(), hinge.data(), match.data(), grad_center.data(),
                      grad_radius_sq.data(), matching ? grad_target.data() : nullptr},
                     grads);
    expect("the loss", found, {total});
    expect("the centre's gradient", grad_center, on_center);
    expect("the target's gradient", grad_target, on_target);
    expect_gradients(on_phi);
  }

  // Groups with the same rows must each get what one alone does.
  void groups() {
    constexpr Index G = 19;
    const auto repeated = [](const auto& one, double gain = 1) {
      auto all = one;
      all.resize(G * one.size());
      for (size_t i = 0; i < all.size(); ++i) all[i] = one[i % one.size()] * gain;
      return all;
    };
    const auto exact = [](const Array& values) { return Exact(values.begin(), values.end()); };
    const Array rows = repeated(x), weight = random(2 * D * rank), row_weight = random(N * rank);
    const Array weights = repeated(weight), row_weights = repeated(row_weight);
    Projection<T> many = p;
    many.x = rows.data();
    many.groups = {G, true, false};
    for (bool harmonics : {false, true}) {
      if (harmonics && p.hadamard_block) continue;
      Array dots(harmonics ? 0 : N * rank), sums(2 * D * rank), all_dots(G * dots.size());
      Array all_sums(G * sums.size()), all_x(G * N * d), all_freq(D * d), all_scale(d);
      Array phases(k.phases_to_keep(many, rank + harmonics));
      const auto at = [](Array& values) { return values.empty() ? nullptr : values.data(); };
      k.contract(p, {rank, weight.data(), row_weight.data(), at(dots), sums.data(), harmonics},
                 grads);
      Contraction<T> all{rank,
                         weights.data(),
                         row_weights.data(),
                         at(all_dots),
                         all_sums.data(),
                         harmonics,
                         harmonics ? nullptr : at(phases)};
      k.contract(many, all, {});
      all.phases_are_filled = true;
      k.contract(many, all,
                 {all_x.data(), grads.freq ? all_freq.data() : nullptr, all_scale.data()});
      expect("the groups' row sums", all_dots, exact(repeated(dots)));
      expect("the groups' column sums", all_sums, exact(repeated(sums)));
      expect("the groups' gradients", all_x, exact(repeated(grad_x)));
      Exact on_scale = exact(repeated(grad_scale, G));
      on_scale.resize(d);
      expect("the shared gradient", all_scale, on_scale);
    }

    const Array target = random(2 * D, 0.1), targets = repeated(target);
    Array losses(G), all_x(G * N * d), all_targets(G * 2 * D), loss(1), grad_target(2 * D);
    k.matching_loss(p, {target.data(), false, loss.data(), grad_x.data(), grad_target.data()});
    k.matching_loss(many, {targets.data(), false, losses.data(), all_x.data(), all_targets.data()});
    expect("the groups' losses", losses, exact(repeated(loss)));
    expect("the losses' gradients", all_x, exact(repeated(grad_x)));
    expect("the targets' gradients", all_targets, exact(repeated(grad_target)));
  }

  // Two sets of planes for the same rows. Whole numbers leave nothing to rounding.
  void signs() {
    Array rows = random(N * d, 3), normals = random(2 * D * d, 3), offsets = random(2 * D, 3);
    for (Array* values : {&rows, &normals, &offsets}) {
      for (T& value : *values) value = std::round(value);
    }
    const Index bytes = (D + 7) / 8;
    Exact exact(2 * N * D), exact_bits(2 * N * bytes);
    for (Index at = 0; at < 2 * N * D; ++at) {
      const Index i = at / D % N, j = at % D, plane = at / D / N * D + j;
      double side = offsets[plane];
      for (Index c = 0; c < d; ++c) side += rows[i * d + c] * normals[plane * d + c];
      exact[at] = side >= 0 ? 1 : -1;
      exact_bits[at / D * bytes + j / 8] += (side >= 0) << j % 8;
    }
    Array out(exact.size());
    std::vector<std::uint8_t> bits(exact_bits.size(), 0xff);
    const T *x = rows.data(), *n = normals.data(), *o = offsets.data();
    k.signs({x, n, o, 2, 1, 2, N, d, D, out.data(), nullptr, D, p.threads});
    k.signs({x, n, o, 2, 1, 2, N, d, D, nullptr, bits.data(), bytes, p.threads});
    expect("signs", out, exact);
    expect("packed signs", {bits.begin(), bits.end()}, exact_bits);
  }

  const Kernels<T>& k;
  const Index N, d, D, rank;
  double tolerance = sizeof(T) == 4 ? 5e-5 : 1e-11;
  std::mt19937 rng{0};
  Array x = random(N * d), freq = random(D * d), scale = random(d, 1 / std::sqrt(d));
  Array grad_x = Array(N * d), grad_freq = Array(D * d), grad_scale = Array(d);
  ProjectionGrads<T> grads{grad_x.data(), grad_freq.data(), grad_scale.data()};
  Array table;
  Exact phi = Exact(N * 2 * D);
  Projection<T> p;
};

int main() {
  // On both sides of the vector, panel and block sizes, and of each change of strategy.
  const Shape shapes[] = {{0, 3, 8, 1, 2},
                          {1, 1, 1, 1, 1},
                          {2, 2, 7, 2, 4},
                          {65, 1, 49, 3, 2},
                          {63, 5, 97, 19, 1},
                          {129, 17, 401, 1, 3},
                          {33, 65, 203, 2, 2},
                          {2200, 2, 13, 1, 3},
                          {70, 300, 50, 5, 2},
                          {1, 1, 3, 1, 1, 64},
                          {0, 3, 8, 1, 2, 64},
                          {67, 64, 331, 1, 2, 64},
                          {130, 65, 130, 19, 3, 128},
                          {4, 171, 83, 1, 2},
                          {5, 3, 70, 1, 2, 64},
                          {7, 35, 53, 1, 3},
                          {7, 333, 700, 150, 3},
                          {333, 171, 1, 1, 3},
                          {70, 35, 2, 1, 1},
                          {520, 7, 50, 1, 2}};
  for (const InstructionSet& set : supported_instruction_sets()) {
    for (const Shape& shape : shapes) {
      Check<float>(set.kernels->float32, shape);
      Check<double>(set.kernels->float64, shape);
    }
    std::printf("%s\n", set.name.c_str());
  }
}
