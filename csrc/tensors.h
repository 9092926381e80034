// Reads torch's tensors through DLPack's C exchange interface, which is the same in every version
// of torch, and takes a fraction of the time that their Python attributes do.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <vector>

#include "cpu/api.h"

namespace genfast {

namespace py = pybind11;

// The parts of DLPack 1.x that are used here.
struct DLTensor {
  char* data;
  std::int32_t device_type, device_index, ndim;
  std::uint8_t type_code, bits;
  std::uint16_t lanes;
  const Index *shape, *strides;
  std::uint64_t byte_offset;
};

struct DLPackExchange {
  std::uint32_t major, minor;
  void *previous, *allocate, *export_owned, *import_owned;
  int (*view)(void* object, DLTensor* out);
};

class Torch {
 public:
  // It is never destroyed, since the interpreter ends first.
  static inline const Torch* loaded = nullptr;

  Torch() {
    const py::capsule capsule = tensor_.attr("__dlpack_c_exchange_api__");
    exchange_ = capsule.get_pointer<DLPackExchange>();
    if (exchange_->major != 1 || !exchange_->view) throw py::import_error("DLPack 1.x is needed");
  }

  bool is_tensor(py::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr()));
  }

  // Its shape and strides last only until Python runs again.
  DLTensor view(py::handle tensor) const {
    DLTensor found;
    if (exchange_->view(tensor.ptr(), &found)) throw py::error_already_set();
    return found;
  }

  // genfast/ops/validation.py says what this is.
  py::object signature(const py::sequence& values, bool is_recording) const {
    std::vector<Index> words;
    words.reserve(64);
    try {
      for (const py::object value : values) {
        const py::handle type = py::type::handle_of(value);
        if (type.is(tensor_) || type.is(parameter_)) {
          if (!describe(value, is_recording, words)) return py::none();
        } else if (value.is_none()) {
          words.push_back(-1);
        } else if (PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) {
          words.push_back(-2);
        } else {
          return py::none();
        }
      }
    } catch (const py::error_already_set& error) {
      // It is sparse, on the meta device, or has outlived the transform that wrapped it.
      if (error.matches(PyExc_RuntimeError) || error.matches(PyExc_BufferError)) return py::none();
      throw;
    }
    return py::bytes(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Index));
  }

 private:
  static py::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

  static py::object owned(PyObject* result) {
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  static py::object call(py::handle object, py::handle method) {
    return owned(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
  }

  // False unless each of its numbers lies in its storage, as it is.
  bool describe(py::handle tensor, bool is_recording, std::vector<Index>& words) const {
    const DLTensor t = view(tensor);
    if (!t.data || (t.ndim && !t.strides)) return false;
    Index count = 1, last = 0;
    bool is_contiguous = true;
    words.insert(words.end(), {t.ndim, t.type_code, t.bits, t.device_type, t.device_index});
    for (Index i = t.ndim - 1; i >= 0; --i) {
      if (!t.shape[i] || t.strides[i] < 0) return false;
      is_contiguous &= t.shape[i] == 1 || t.strides[i] == count;
      count *= t.shape[i];
      last += (t.shape[i] - 1) * t.strides[i];
      words.push_back(t.shape[i]);
    }
    const bool is_wanted = is_recording && tensor.attr(requires_grad_).ptr() == Py_True;
    words.insert(words.end(), {is_contiguous, is_wanted});
    if (call(tensor, is_neg_).ptr() != Py_False) return false;
    const Index needed = (call(tensor, storage_offset_).cast<Index>() + last + 1) * (t.bits / 8);
    return call(call(tensor, storage_), nbytes_).cast<Index>() >= needed;
  }

  const py::object tensor_ = py::module_::import("torch").attr("Tensor");
  const py::object parameter_ = py::module_::import("torch.nn").attr("Parameter");
  const py::object requires_grad_ = interned("requires_grad"), is_neg_ = interned("is_neg"),
                   storage_offset_ = interned("storage_offset"),
                   storage_ = interned("untyped_storage"), nbytes_ = interned("nbytes");
  const DLPackExchange* exchange_;
};

// A kernel's argument: a tensor of up to three dimensions, or None, whose address is null.
struct Tensor {
  void* data = nullptr;
  Index ndim = 0;
  Index groups = 1, rows = 1, columns = 1;  // its sizes, from the last one back
  Index row_step = 0;
  bool is_bytes = false;

  template <class T>
  operator T*() const {
    return static_cast<T*>(data);
  }
};

}  // namespace genfast

template <>
struct pybind11::detail::type_caster<genfast::Tensor> {
  PYBIND11_TYPE_CASTER(genfast::Tensor, const_name("Tensor | None"));

  bool load(handle object, bool) {
    if (object.is_none()) return true;
    if (!genfast::Torch::loaded->is_tensor(object)) return false;
    const genfast::DLTensor t = genfast::Torch::loaded->view(object);
    const auto size = [&](int back) { return t.ndim < back ? 1 : t.shape[t.ndim - back]; };
    const genfast::Index row_step = t.ndim < 2 ? 0 : t.strides[t.ndim - 2];
    value = {t.data + t.byte_offset, t.ndim, size(3), size(2), size(1), row_step, t.bits == 8};
    return t.ndim <= 3;
  }
};
