#include "plan/operand.h"

#include <vector>

namespace py = pybind11;

namespace fusednll {
namespace {

// The module does not link against torch, so it asks Python. These objects are never released, because the
// interpreter may be gone before static destructors run.
struct Torch {
  static py::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

  py::handle shape = intern("shape"), stride = intern("stride"), dtype = intern("dtype"),
             device = intern("device"), data_ptr = intern("data_ptr"), is_neg = intern("is_neg"),
             storage = intern("untyped_storage"), storage_offset = intern("storage_offset"),
             nbytes = intern("nbytes"), requires_grad = intern("requires_grad"),
             is_zero = intern("_is_zerotensor"), is_meta = intern("is_meta"),
             dispatch = intern("__torch_dispatch__");
  py::handle module = py::module_::import("torch").release();
  py::handle tensor = py::object(module.attr("Tensor")).release();
  py::handle cpu = module.attr("device")("cpu").release();
  std::vector<py::handle> dtypes{
#define FUSEDNLL_LOOK_UP(enumerator, name, Storage) py::object(module.attr(#name)).release(),
      FUSEDNLL_DTYPES(FUSEDNLL_LOOK_UP)
#undef FUSEDNLL_LOOK_UP
  };
};

const Torch& torch() {
  static const Torch* const instance = new Torch;
  return *instance;
}

py::object call(py::handle object, py::handle method) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

int64_t integer(py::handle object) { return PyLong_AsLongLong(object.ptr()); }
bool is_true(py::handle object) { return object.ptr() == Py_True; }

bool is_ordinary_tensor(py::handle object) {
  const py::handle type = py::type::handle_of(object);
  return type.is(torch().tensor) || (py::isinstance(object, torch().tensor) &&
                                     type.attr(torch().dispatch).is(torch().tensor.attr(torch().dispatch)));
}

}  // namespace

bool read_operand(py::handle object, Operand& operand) {
  if (PyFloat_Check(object.ptr())) {
    operand.value = PyFloat_AS_DOUBLE(object.ptr());
    return true;
  }
  if (!is_ordinary_tensor(object)) return false;
  const Torch& names = torch();

  py::object storage, shape, strides;
  try {
    storage = call(object, names.storage);
    operand.data = static_cast<char*>(PyLong_AsVoidPtr(call(object, names.data_ptr).ptr()));
    shape = object.attr(names.shape);
    strides = call(object, names.stride);
  } catch (py::error_already_set& error) {
    // Sparse, nested, batched and functorch tensors have no storage or no strides.
    if (error.matches(PyExc_RuntimeError)) return false;
    throw;
  }

  const py::object dtype = object.attr(names.dtype);
  size_t code = 0;
  while (code < names.dtypes.size() && !names.dtypes[code].is(dtype)) ++code;
  operand.dtype = static_cast<DType>(code);
  operand.rank = PyTuple_Size(shape.ptr());
  if (code == names.dtypes.size() || operand.rank < 0 || operand.rank > kMaxRank) return false;
  if (is_true(call(object, names.is_neg))) return false;

  int64_t extent = integer(call(object, names.storage_offset)) + 1;
  for (int dim = 0; dim < operand.rank; ++dim) {
    operand.sizes[dim] = integer(PyTuple_GET_ITEM(shape.ptr(), dim));
    operand.strides[dim] = integer(PyTuple_GetItem(strides.ptr(), dim));
    if (operand.sizes[dim] == 0) return false;
    extent += (operand.sizes[dim] - 1) * operand.strides[dim];
  }
  const int size = size_of(operand.dtype);
  const int64_t available = integer(call(storage, names.nbytes));
  if (PyErr_Occurred()) throw py::error_already_set();
  if (reinterpret_cast<uintptr_t>(operand.data) <= uintptr_t(extent * size) || extent * size > available) {
    if (is_true(object.attr(names.is_meta)) || is_true(call(object, names.is_zero))) return false;
    if (extent * size > available)
      throw std::out_of_range("is larger than its storage, which was freed or resized");
  }
  operand.device = object.attr(names.device);
  return operand.data && reinterpret_cast<uintptr_t>(operand.data) % size == 0;
}

bool is_cpu(py::handle device) { return device.equal(torch().cpu); }

bool requires_grad(py::handle tensor) { return is_true(tensor.attr(torch().requires_grad)); }

}  // namespace fusednll
