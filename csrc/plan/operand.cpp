#include "plan/operand.h"

#include <algorithm>
#include <vector>

namespace py = pybind11;

namespace fusednll {
namespace {

// The module does not link against torch, so it asks Python. These objects are never released, because the
// interpreter may be gone before static destructors run.
struct Torch {
  static py::handle get(py::handle owner, const char* name) { return py::object(owner.attr(name)).release(); }

  py::handle module = py::module_::import("torch").release();
  py::handle tensor = get(module, "Tensor"), core = get(module, "_C"), base = get(core, "TensorBase");
  // Descriptors, which spare a lookup in each tensor's type.
  py::handle shape = get(base, "shape"), dtype = get(base, "dtype"), device = get(base, "device"),
             requires_grad = get(base, "requires_grad"), is_meta = get(base, "is_meta");
  py::handle stride = get(base, "stride"), data_ptr = get(base, "data_ptr"), is_neg = get(base, "is_neg"),
             storage = get(base, "untyped_storage"), storage_offset = get(base, "storage_offset"),
             is_zero = get(base, "_is_zerotensor"), nbytes = get(get(core, "StorageBase"), "nbytes");
  py::handle dispatch = PyUnicode_InternFromString("__torch_dispatch__");
  py::handle cpu = module.attr("device")("cpu").release();
  py::handle empty_like = get(module, "empty_like");
  py::handle empty_strided = get(module, "empty_strided");
  // What torch.compile's own code allocates with. It skips the dispatcher, and takes under half the time.
  py::handle empty_strided_cpu = get(core.attr("_dynamo").attr("guards"), "_empty_strided_cpu");
  std::vector<py::handle> dtypes{
#define FUSEDNLL_LOOK_UP(enumerator, name, Storage) get(module, #name),
      FUSEDNLL_DTYPES(FUSEDNLL_LOOK_UP)
#undef FUSEDNLL_LOOK_UP
  };
};

const Torch& torch() {
  static const Torch* const instance = new Torch;
  return *instance;
}

py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object call(py::handle object, py::handle method) {
  return checked(PyObject_CallOneArg(method.ptr(), object.ptr()));
}

py::object property(py::handle object, py::handle descriptor) {
  return checked(Py_TYPE(descriptor.ptr())->tp_descr_get(descriptor.ptr(), object.ptr(), nullptr));
}

int64_t integer(py::handle object) { return PyLong_AsLongLong(object.ptr()); }
bool is_true(py::handle object) { return object.ptr() == Py_True; }

char* data_of(py::handle tensor) {
  return static_cast<char*>(PyLong_AsVoidPtr(call(tensor, torch().data_ptr).ptr()));
}

py::tuple to_tuple(const int64_t* values, int count) {
  py::tuple tuple(count);
  for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(values[i]).release().ptr());
  return tuple;
}

bool is_ordinary_tensor(py::handle object) {
  const py::handle type = py::type::handle_of(object);
  return type.is(torch().tensor) || (py::isinstance(object, torch().tensor) &&
                                     type.attr(torch().dispatch).is(torch().tensor.attr(torch().dispatch)));
}

}  // namespace

bool is_dense(const Strided& operand) {
  const int rank = operand.rank;
  const int64_t *sizes = operand.sizes, *strides = operand.strides;
  int64_t stride = 1;
  for (int left = rank - std::count(sizes, sizes + rank, 1); left > 0; --left) {
    int dim = 0;
    while (dim < rank && (sizes[dim] == 1 || strides[dim] != stride)) ++dim;
    if (dim == rank) return false;
    stride *= sizes[dim];
  }
  return true;
}

bool read_dtype(py::handle object, DType& dtype) {
  const std::vector<py::handle>& known = torch().dtypes;
  const auto found =
      std::find_if(known.begin(), known.end(), [&](py::handle each) { return each.is(object); });
  dtype = static_cast<DType>(found - known.begin());
  return found != known.end();
}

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
    operand.data = data_of(object);
    shape = property(object, names.shape);
    strides = call(object, names.stride);
  } catch (py::error_already_set& error) {
    // Sparse, nested, batched and functorch tensors have no storage or no strides.
    if (error.matches(PyExc_RuntimeError)) return false;
    throw;
  }

  operand.rank = PyTuple_Size(shape.ptr());
  if (operand.rank < 0 || operand.rank > kMaxRank) return false;
  if (!read_dtype(property(object, names.dtype), operand.dtype)) return false;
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
    if (is_true(property(object, names.is_meta)) || is_true(call(object, names.is_zero))) return false;
    if (extent * size > available)
      throw std::out_of_range("is larger than its storage, which was freed or resized");
  }
  operand.device = property(object, names.device);
  return operand.data && reinterpret_cast<uintptr_t>(operand.data) % size == 0;
}

bool is_cpu(py::handle device) { return device.equal(torch().cpu); }

bool requires_grad(py::handle tensor) { return is_true(property(tensor, torch().requires_grad)); }

py::object allocate(Operand& operand) {
  const py::tuple sizes = to_tuple(operand.sizes, operand.rank),
                  strides = to_tuple(operand.strides, operand.rank);
  const py::handle dtype = torch().dtypes[int(operand.dtype)];
  if (is_cpu(operand.device)) {
    py::object tensor = torch().empty_strided_cpu(sizes, strides, dtype);
    operand.data = data_of(tensor);
    return tensor;
  }
  py::object tensor =
      torch().empty_strided(sizes, strides, py::arg("dtype") = dtype, py::arg("device") = operand.device);
  if (!read_operand(tensor, operand)) throw std::runtime_error("a new tensor has no memory");
  return tensor;
}

py::object empty_like(py::handle tensor) { return torch().empty_like(tensor); }

}  // namespace fusednll
