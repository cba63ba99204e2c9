#include "python/tensor.h"

#include <algorithm>
#include <vector>

namespace fusednll {
namespace {

// The module does not link against torch, so it asks Python.
struct Torch {
  static py::handle get(py::handle owner, const char* name) { return immortal(owner.attr(name)); }

  py::handle module = py::module_::import("torch").release();
  py::handle internals = py::module_::import("fusednll.core.internals").release();
  py::handle tensor = get(module, "Tensor");
  // Descriptors, which spare a lookup in each tensor's type.
  py::handle shape = get(tensor, "shape"), dtype = get(tensor, "dtype"), device = get(tensor, "device"),
             requires_grad = get(tensor, "requires_grad"), is_meta = get(tensor, "is_meta");
  py::handle stride = get(tensor, "stride"), data_ptr = get(tensor, "data_ptr"),
             is_neg = get(tensor, "is_neg"), storage = get(tensor, "untyped_storage"),
             storage_offset = get(tensor, "storage_offset"), is_inference = get(tensor, "is_inference"),
             clone = get(tensor, "clone"), is_zero = get(internals, "is_zero_tensor"),
             nbytes = get(module.attr("UntypedStorage"), "nbytes");
  py::handle dispatch = PyUnicode_InternFromString("__torch_dispatch__"),
             type = PyUnicode_InternFromString("type");
  py::handle cpu = immortal(module.attr("device")("cpu"));
  py::handle empty_on_cpu = get(internals, "empty_strided_cpu"),
             empty_elsewhere = get(internals, "empty_strided");
  py::handle is_grad_enabled = get(module, "is_grad_enabled"),
             default_dtype = get(module, "get_default_dtype"),
             is_any_autocast_enabled = get(internals, "is_any_autocast_enabled"),
             is_autocast_enabled = get(module, "is_autocast_enabled"),
             saved_tensor_hooks = get(internals, "top_saved_tensor_hooks"),
             threads = get(module, "get_num_threads");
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

py::object property(py::handle object, py::handle descriptor) {
  return checked(Py_TYPE(descriptor.ptr())->tp_descr_get(descriptor.ptr(), object.ptr(), nullptr));
}

int64_t integer(py::handle object) { return PyLong_AsLongLong(object.ptr()); }

char* data_of(py::handle tensor) {
  return static_cast<char*>(PyLong_AsVoidPtr(invoke(torch().data_ptr, tensor).ptr()));
}

py::tuple to_tuple(const int64_t* values, int count) {
  py::tuple tuple(count);
  for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(values[i]).release().ptr());
  return tuple;
}

bool is_ordinary_tensor(py::handle object) {
  const py::handle type = py::type::handle_of(object);
  return type.is(torch().tensor) ||
         (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch().tensor.ptr())) &&
          type.attr(torch().dispatch).is(torch().tensor.attr(torch().dispatch)));
}

enum class Memory { kPlain, kOther, kMissing };

Memory examine(py::handle object, Strided& tensor) {
  if (!is_ordinary_tensor(object)) return Memory::kOther;
  const Torch& names = torch();

  py::object storage, shape, strides;
  try {
    storage = invoke(names.storage, object);
    tensor.data = data_of(object);
    shape = property(object, names.shape);
    strides = invoke(names.stride, object);
  } catch (py::error_already_set& error) {
    // Sparse, nested, batched and functorch tensors have no storage or no strides.
    if (error.matches(PyExc_RuntimeError)) return Memory::kOther;
    throw;
  }

  const Objects sizes = Objects::of(shape), steps = Objects::of(strides);
  if (sizes.count > kMaxRank || !read_dtype(property(object, names.dtype), tensor.dtype))
    return Memory::kOther;
  tensor.rank = sizes.count;
  int64_t extent = integer(invoke(names.storage_offset, object)) + 1;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    tensor.sizes[dim] = integer(sizes[dim]);
    tensor.strides[dim] = integer(steps[dim]);
    if (tensor.sizes[dim] == 0) return Memory::kOther;
    extent += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  }
  const int size = size_of(tensor.dtype);
  const int64_t available = integer(invoke(names.nbytes, storage));
  if (PyErr_Occurred()) throw py::error_already_set();
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.data);
  if (address <= uintptr_t(extent * size) || extent * size > available) {
    if (is_true(property(object, names.is_meta)) || is_true(invoke(names.is_zero, object)))
      return Memory::kOther;
    if (extent * size > available) return Memory::kMissing;
  }
  const bool is_plain = address && (address & (size - 1)) == 0 && !is_true(invoke(names.is_neg, object));
  return is_plain ? Memory::kPlain : Memory::kOther;
}

}  // namespace

bool read_tensor(py::handle object, Strided& tensor) { return examine(object, tensor) == Memory::kPlain; }

bool exceeds_storage(py::handle tensor) {
  Strided ignored;
  return examine(tensor, ignored) == Memory::kMissing;
}

bool read_dtype(py::handle object, DType& dtype) {
  const std::vector<py::handle>& known = torch().dtypes;
  const auto found =
      std::find_if(known.begin(), known.end(), [&](py::handle each) { return each.is(object); });
  dtype = static_cast<DType>(found - known.begin());
  return found != known.end();
}

py::object device_of(py::handle tensor) { return property(tensor, torch().device); }
bool is_cpu(py::handle device) { return device.equal(torch().cpu); }
bool requires_grad(py::handle tensor) { return is_true(property(tensor, torch().requires_grad)); }

py::object savable(py::handle tensor) {
  if (is_true(invoke(torch().is_inference, tensor))) return invoke(torch().clone, tensor);
  return py::reinterpret_borrow<py::object>(tensor);
}

py::object allocate(Strided& layout, py::handle device) {
  const py::tuple sizes = to_tuple(layout.sizes, layout.rank),
                  strides = to_tuple(layout.strides, layout.rank);
  const py::handle dtype = torch().dtypes[int(layout.dtype)];
  py::object tensor = is_cpu(device) ? invoke(torch().empty_on_cpu, sizes, strides, dtype)
                                     : invoke(torch().empty_elsewhere, sizes, strides, dtype, device);
  layout.data = data_of(tensor);
  if (!layout.data) throw std::runtime_error("a new tensor has no memory");
  return tensor;
}

py::object allocate_doubles(int64_t count, py::handle device, double*& data) {
  Strided layout;
  layout.dtype = DType::kFloat64;
  layout.rank = 1, layout.sizes[0] = count, layout.strides[0] = 1;
  py::object tensor = allocate(layout, device);
  data = reinterpret_cast<double*>(layout.data);
  return tensor;
}

bool is_grad_enabled() { return is_true(invoke(torch().is_grad_enabled)); }

bool is_autocast_enabled(py::handle device) {
  return is_true(invoke(torch().is_any_autocast_enabled)) &&
         is_true(invoke(torch().is_autocast_enabled, device.attr(torch().type)));
}

py::object default_dtype() { return invoke(torch().default_dtype); }
bool saved_tensors_are_hooked() { return !invoke(torch().saved_tensor_hooks, py::handle(Py_True)).is_none(); }
int thread_count() { return integer(invoke(torch().threads)); }

}  // namespace fusednll
