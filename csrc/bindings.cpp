// The Python module. Tensors arrive as addresses (0 for none), so nothing here depends on torch's
// ABI; genfast/ops/validation.py vouches for their shapes, types and memory.
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <tuple>

#include "cpu/dispatch.h"
#include "cpu/rounding.h"

namespace py = pybind11;

namespace genfast {
namespace {

using Address = std::uintptr_t;
// x, freq, scale, N, d, D, threads, Hadamard block, whether bfloat16 will do, and the Groups
using ProjectionArgs =
    std::tuple<Address, Address, Address, Index, Index, Index, int, Index, bool, Index, bool, bool>;
using Three = std::array<Address, 3>;

template <class T>
struct Binding {
  static T* at(Address address) { return reinterpret_cast<T*>(address); }

  static Projection<T> projection(const ProjectionArgs& args) {
    const auto& [x, freq, scale, rows, dims, frequencies, threads, block, is_half, groups, own_x,
                 own_freq] = args;
    Projection<T> p{at(x), at(freq), at(scale), rows, dims, frequencies, threads, block};
    p.groups = {groups, own_x, own_freq};
    p.rounds_operands = is_half && vectors_gain_by_bfloat16() && suits_bfloat16(p);
    return p;
  }

  static ProjectionGrads<T> grads(const Three& to) { return {at(to[0]), at(to[1]), at(to[2])}; }

  static void define(py::module_& module, const char* name) {
    using K = const Kernels<T>&;
    using P = const ProjectionArgs&;
    const py::call_guard<py::gil_scoped_release> without_gil;
    py::class_<Kernels<T>>(module, name)
        .def(
            "features",
            [](K k, P p, Address offsets, T norm, Address out) {
              k.features(projection(p), at(offsets), norm, at(out));
            },
            without_gil)
        .def(
            "features_backward",
            [](K k, P p, Address offsets, T norm, Address grad_out, Three to,
               Address grad_offsets) {
              k.features_backward(projection(p), at(offsets), norm, at(grad_out), grads(to),
                                  at(grad_offsets));
            },
            without_gil)
        .def(
            "contract",
            [](K k, P p, Index rank, bool harmonics, Address weight, Address row_weight,
               Address row_sums, Address column_sums, Address phases, bool are_filled, Three to) {
              k.contract(projection(p),
                         {rank, at(weight), at(row_weight), at(row_sums), at(column_sums),
                          harmonics, at(phases), are_filled},
                         grads(to));
            },
            without_gil)
        .def("phases_to_keep",
             [](K k, P p, Index rank) { return k.phases_to_keep(projection(p), rank); })
        .def(
            "matching_loss",
            [](K k, P p, bool unbiased, Address target, Address loss, Address grad_x,
               Address grad_target) {
              k.matching_loss(projection(p),
                              {at(target), unbiased, at(loss), at(grad_x), at(grad_target)});
            },
            without_gil)
        .def(
            "ball_distance_sq",
            [](K k, P p, Address center, Address out) {
              k.ball_distance_sq(projection(p), at(center), at(out));
            },
            without_gil)
        .def(
            "enclosing_loss",
            [](K k, P p, Three inputs, double hinge_weight, double hinge_divisor, bool unbiased,
               Three terms, Three to, Three loss_grads) {
              k.enclosing_loss(projection(p),
                               {at(inputs[0]), at(inputs[1]), at(inputs[2]), hinge_weight,
                                hinge_divisor, unbiased, at(terms[0]), at(terms[1]), at(terms[2]),
                                at(loss_grads[0]), at(loss_grads[1]), at(loss_grads[2])},
                               grads(to));
            },
            without_gil)
        .def(
            "signs",
            [](K k, Three inputs, std::array<Index, 6> sizes, Address out, bool packed,
               Index out_step, int threads) {
              const auto& [batches, row_sets, sets, rows, dims, planes] = sizes;
              k.signs({at(inputs[0]), at(inputs[1]), at(inputs[2]), batches, row_sets, sets, rows,
                       dims, planes, at(packed ? 0 : out),
                       reinterpret_cast<std::uint8_t*>(packed ? out : 0), out_step, threads});
            },
            without_gil);
  }
};

std::atomic<unsigned long> main_thread;

// Runs Python's signal handlers now and then, and says whether one raised, as that for Ctrl-C does.
// Python runs them on its main thread alone, and taking the GIL can mean waiting for it.
bool signal_handler_raised() {
  using Clock = std::chrono::steady_clock;
  static Clock::time_point next;
  if (PyThread_get_thread_ident() != main_thread || Clock::now() < next) return false;
  const py::gil_scoped_acquire with_gil;
  if (PyErr_Occurred() || PyErr_CheckSignals()) return true;
  next = Clock::now() + std::chrono::milliseconds(250);
  return false;
}

void stop_kernels_on_signals() {
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  is_interrupted = signal_handler_raised;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Interrupted&) {
      // The handler's own exception is already set.
    }
  });
}

// {instruction set: (float32 kernels, float64 kernels)}, slowest first.
py::dict cpu_kernels() {
  py::dict sets;
  for (const InstructionSet& set : supported_instruction_sets()) {
    sets[set.name.c_str()] = py::make_tuple(set.kernels->float32, set.kernels->float64);
  }
  return sets;
}

}  // namespace
}  // namespace genfast

PYBIND11_MODULE(_C, module) {
  genfast::stop_kernels_on_signals();
  genfast::Binding<float>::define(module, "Float32Kernels");
  genfast::Binding<double>::define(module, "Float64Kernels");
  module.def("cpu_kernels", &genfast::cpu_kernels);
  module.attr("has_bfloat16") = genfast::has_bfloat16();
  module.attr("threaded") = bool(GENFAST_THREADED);
}
