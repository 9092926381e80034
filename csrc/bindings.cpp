// The Python module. Nothing here depends on torch's ABI. Kernels get bare addresses, and
// genfast/ops/validation.py vouches for the tensors' shapes, types and memory.
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <tuple>

#include "cpu/dispatch.h"
#include "cpu/rounding.h"
#include "tensors.h"

namespace genfast {
namespace {

// x, freq, scale, D, Hadamard block, threads, and whether bfloat16 will do
using ProjectionArgs = std::tuple<Tensor, Tensor, Tensor, Index, Index, int, bool>;
using Three = std::tuple<Tensor, Tensor, Tensor>;

template <class T>
struct Binding {
  static Projection<T> projection(const ProjectionArgs& args) {
    const auto& [x, freq, scale, frequencies, block, threads, is_half] = args;
    Projection<T> p{x, freq, scale, x.rows, x.columns, frequencies, threads, block};
    p.groups = {x.ndim == 3 ? x.groups : freq.groups, x.ndim == 3, freq.ndim == 3};
    p.rounds_operands = is_half && vectors_gain_by_bfloat16() && suits_bfloat16(p);
    return p;
  }

  static ProjectionGrads<T> grads(const Three& to) {
    return {std::get<0>(to), std::get<1>(to), std::get<2>(to)};
  }

  static void define(py::module_& module, const char* name) {
    using K = const Kernels<T>&;
    using P = const ProjectionArgs&;
    const py::call_guard<py::gil_scoped_release> without_gil;
    py::class_<Kernels<T>>(module, name)
        .def(
            "features",
            [](K k, P p, Tensor offsets, T norm, Tensor out, Tensor phases) {
              k.features(projection(p), offsets, norm, out, phases);
            },
            without_gil)
        .def(
            "features_backward",
            [](K k, P p, Tensor offsets, T norm, Tensor grad_out, Tensor phases, Tensor grad_x,
               Tensor grad_freq, Tensor grad_scale, Tensor grad_offsets) {
              k.features_backward(projection(p), offsets, norm, grad_out,
                                  {grad_x, grad_freq, grad_scale}, grad_offsets, phases);
            },
            without_gil)
        .def("feature_phases_to_keep",
             [](K k, P p) { return k.feature_phases_to_keep(projection(p)); })
        .def(
            "contract",
            [](K k, P p, Index rank, bool harmonics, Tensor weight, Tensor row_weight,
               Tensor row_sums, Tensor column_sums, Tensor phases, bool are_filled, Three to) {
              k.contract(
                  projection(p),
                  {rank, weight, row_weight, row_sums, column_sums, harmonics, phases, are_filled},
                  grads(to));
            },
            without_gil)
        .def("phases_to_keep",
             [](K k, P p, Index rank) { return k.phases_to_keep(projection(p), rank); })
        .def(
            "linear",
            [](K k, P p, Tensor offsets, T norm, Tensor weight, Tensor kept, Tensor bias,
               Tensor out) {
              k.linear(projection(p), {offsets, norm, weight, weight.rows, kept}, bias, out);
            },
            without_gil)
        .def(
            "linear_backward",
            [](K k, P p, Tensor offsets, T norm, Tensor weight, Tensor kept, Tensor grad_out,
               Three to, Tensor grad_offsets, Tensor grad_weight, Tensor grad_bias) {
              k.linear_backward(projection(p), {offsets, norm, weight, weight.rows, kept}, grad_out,
                                grads(to), {grad_offsets, grad_weight, grad_bias});
            },
            without_gil)
        .def(
            "matching_loss",
            [](K k, P p, bool unbiased, Tensor target, Tensor loss, Tensor grad_x,
               Tensor grad_target) {
              k.matching_loss(projection(p), {target, unbiased, loss, grad_x, grad_target});
            },
            without_gil)
        .def(
            "ball_distance_sq",
            [](K k, P p, Tensor center, Tensor out) {
              k.ball_distance_sq(projection(p), center, out);
            },
            without_gil)
        .def(
            "enclosing_loss",
            [](K k, P p, Three inputs, double hinge_weight, double hinge_divisor, bool unbiased,
               Three terms, Three to, Three loss_grads) {
              const auto& [center, radius_sq, target] = inputs;
              const auto& [total, hinge, matching] = terms;
              const auto& [grad_center, grad_radius_sq, grad_target] = loss_grads;
              k.enclosing_loss(projection(p),
                               {center, radius_sq, target, hinge_weight, hinge_divisor, unbiased,
                                total, hinge, matching, grad_center, grad_radius_sq, grad_target},
                               grads(to));
            },
            without_gil)
        .def(
            "signs",
            [](K k, Tensor x, Tensor normals, Tensor offsets, Tensor out, int threads) {
              const Tensor none;
              k.signs({x, normals, offsets, out.groups, x.groups, normals.groups, x.rows, x.columns,
                       normals.rows, out.is_bytes ? none : out, out.is_bytes ? out : none,
                       out.row_step, threads});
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

// Calls task(0), ..., task(count - 1) on OpenMP's threads. Torch shares those, and they spin for a
// while after each of its operators, so a second pool would have to compete with them.
void run_python_tasks(const py::function& task, int count, [[maybe_unused]] int threads) {
  std::exception_ptr failure;
  {
    const py::gil_scoped_release without_gil;
#ifdef _OPENMP
#pragma omp parallel for schedule(static, 1) num_threads(threads)
#endif
    for (int t = 0; t < count; ++t) {
      const py::gil_scoped_acquire with_gil;
      try {
        if (!failure) task(t);
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

// {instruction set: (float32 kernels, float64 kernels)}, slowest first.
py::dict cpu_kernels() {
  py::dict sets;
  for (const InstructionSet& set : supported_instruction_sets()) {
    sets[set.name.c_str()] = py::make_tuple(set.kernels->float32, set.kernels->float64);
  }
  return sets;
}

// Python passes every change of os.environ on to C.
PyObject* get_variable(PyObject*, PyObject* name) {
  const char* const key = PyUnicode_AsUTF8(name);
  if (!key) return nullptr;
  const char* const value = std::getenv(key);
  return value ? PyUnicode_DecodeFSDefault(value) : Py_NewRef(Py_None);
}

// Without pybind11's dispatch, which would take longer than the function does.
PyMethodDef plain_functions[] = {{"getenv", get_variable, METH_O, nullptr}, {}};

}  // namespace
}  // namespace genfast

PYBIND11_MODULE(_C, module) {
  genfast::Torch::loaded = new genfast::Torch;
  genfast::stop_kernels_on_signals();
  genfast::Binding<float>::define(module, "Float32Kernels");
  genfast::Binding<double>::define(module, "Float64Kernels");
  module.def("cpu_kernels", &genfast::cpu_kernels);
  module.def("run_python_tasks", &genfast::run_python_tasks);
  module.def("signature", [](const pybind11::sequence& values, bool is_recording) {
    return genfast::Torch::loaded->signature(values, is_recording);
  });
  if (PyModule_AddFunctions(module.ptr(), genfast::plain_functions)) {
    throw pybind11::error_already_set();
  }
  module.attr("has_bfloat16") = genfast::has_bfloat16();
  module.attr("threaded") = bool(GENFAST_THREADED);
}
