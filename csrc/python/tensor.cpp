#include "python/tensor.h"

#include <algorithm>
#include <map>
#include <vector>

#include "python/dlpack.h"

namespace fusednll {
namespace {

const dlpack::Exchange* open_exchange(py::handle capsule) {
  const auto* const exchange = static_cast<const dlpack::Exchange*>(
      PyCapsule_GetPointer(capsule.ptr(), dlpack::Exchange::kCapsuleName));
  if (!exchange) throw py::error_already_set();
  if (exchange->major_version != 1) throw py::import_error("this torch does not have version 1 of DLPack");
  return exchange;
}

// The module does not link against torch, so it asks Python.
struct Torch {
  static py::handle get(py::handle owner, const char* name) { return immortal(owner.attr(name)); }

  py::handle module = py::module_::import("torch").release();
  py::handle internals = py::module_::import("fusednll.core.internals").release();
  py::handle tensor = get(module, "Tensor");
  // Descriptors, which spare a lookup in each tensor's type.
  py::handle device = get(tensor, "device"), requires_grad = get(tensor, "requires_grad");
  py::handle is_neg = get(tensor, "is_neg"), storage = get(tensor, "untyped_storage"),
             storage_offset = get(tensor, "storage_offset"), is_inference = get(tensor, "is_inference"),
             clone = get(tensor, "clone"), is_zero = get(internals, "is_zero_tensor"),
             nbytes = get(module.attr("UntypedStorage"), "nbytes");
  const dlpack::Exchange* exchange = open_exchange(get(internals, "dlpack_exchange"));
  py::handle dispatch = PyUnicode_InternFromString("__torch_dispatch__"),
             type = PyUnicode_InternFromString("type");
  py::handle to_save = get(internals, "TO_SAVE");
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

// False for sparse, nested, meta, batched and functorch tensors, which have no memory or no strides.
bool describe(py::handle tensor, dlpack::Tensor& described) {
  if (torch().exchange->describe(tensor.ptr(), &described) == 0) return true;
  PyErr_Clear();
  return false;
}

bool read_dtype(const dlpack::Tensor& described, DType& dtype) {
  const auto among = [&](std::initializer_list<DType> candidates) {
    for (const DType each : candidates) {
      if (8 * size_of(each) == described.bits) return dtype = each, true;
    }
    return false;
  };
  switch (described.type_code) {
    case dlpack::kFloat: return among({DType::kFloat32, DType::kFloat16, DType::kFloat64});
    case dlpack::kBFloat: return among({DType::kBFloat16});
    case dlpack::kBool: return among({DType::kBool});
    case dlpack::kInt: return among({DType::kInt64, DType::kInt32, DType::kInt16, DType::kInt8});
    case dlpack::kUInt: return among({DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64});
    default: return false;
  }
}

// One object for each device, so that they compare by address.
py::handle device_of(py::handle tensor, const dlpack::Tensor& described) {
  static auto* const devices = new std::map<std::pair<int32_t, int32_t>, py::handle>;
  py::handle& device = (*devices)[{described.device_type, described.device_index}];
  if (!device) {
    const py::object found = property(tensor, torch().device);
    device = is_cpu(found) ? torch().cpu : immortal(found);
  }
  return device;
}

py::tuple to_tuple(const int64_t* values, int count) {
  py::tuple tuple(count);
  for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(values[i]).release().ptr());
  return tuple;
}

py::object empty(const Strided& layout, py::handle device) {
  const py::tuple sizes = to_tuple(layout.sizes, layout.rank),
                  strides = to_tuple(layout.strides, layout.rank);
  const py::handle dtype = torch().dtypes[int(layout.dtype)];
  return is_cpu(device) ? invoke(torch().empty_on_cpu, sizes, strides, dtype)
                        : invoke(torch().empty_elsewhere, sizes, strides, dtype, device);
}

bool is_ordinary_tensor(py::handle object) {
  const py::handle type = py::type::handle_of(object);
  return type.is(torch().tensor) ||
         (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch().tensor.ptr())) &&
          type.attr(torch().dispatch).is(torch().tensor.attr(torch().dispatch)));
}

enum class Memory { kPlain, kOther, kMissing };

Memory examine(py::handle object, Strided& tensor, py::handle& device) {
  if (!is_ordinary_tensor(object) || !read_own_tensor(object, tensor, device)) return Memory::kOther;
  int64_t extent = 1;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    if (tensor.sizes[dim] == 0) return Memory::kOther;
    extent += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  }

  // DLPack tells neither the storage's size nor the negative bit.
  const Torch& names = torch();
  const int size = size_of(tensor.dtype);
  const int64_t offset = integer(invoke(names.storage_offset, object));
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.data);
  const bool is_null = address <= uintptr_t(offset * size);
  if (is_null && is_true(invoke(names.is_zero, object))) return Memory::kOther;
  if ((offset + extent) * size > integer(invoke(names.nbytes, invoke(names.storage, object)))) {
    return Memory::kMissing;
  }
  return is_null || address & (size - 1) || is_true(invoke(names.is_neg, object)) ? Memory::kOther
                                                                                  : Memory::kPlain;
}

}  // namespace

void look_up_torch() { torch(); }

bool read_tensor(py::handle object, Strided& tensor, py::handle& device) {
  return examine(object, tensor, device) == Memory::kPlain;
}

bool read_own_tensor(py::handle object, Strided& tensor, py::handle& device) {
  dlpack::Tensor described;
  if (!describe(object, described) || described.rank > kMaxRank || !read_dtype(described, tensor.dtype)) {
    return false;
  }
  tensor.data = described.data + described.byte_offset;
  tensor.rank = described.rank;
  std::copy_n(described.sizes, tensor.rank, tensor.sizes);
  std::copy_n(described.strides, tensor.rank, tensor.strides);
  device = device_of(object, described);
  return true;
}

bool exceeds_storage(py::handle tensor) {
  Strided layout;
  py::handle device;
  return examine(tensor, layout, device) == Memory::kMissing;
}

bool read_dtype(py::handle object, DType& dtype) {
  const std::vector<py::handle>& known = torch().dtypes;
  const auto found =
      std::find_if(known.begin(), known.end(), [&](py::handle each) { return each.is(object); });
  dtype = static_cast<DType>(found - known.begin());
  return found != known.end();
}

bool is_cpu(py::handle device) { return device.is(torch().cpu) || device.equal(torch().cpu); }
bool requires_grad(py::handle tensor) { return is_true(property(tensor, torch().requires_grad)); }

py::object savable(py::handle tensor) {
  if (is_true(invoke(torch().is_inference, tensor))) return invoke(torch().clone, tensor);
  return py::reinterpret_borrow<py::object>(tensor);
}

void save_for_backward(py::handle context, py::handle tensors) {
  py::setattr(context, torch().to_save, tensors);
}

py::object allocate(Strided& layout, py::handle device) {
  py::object tensor = empty(layout, device);
  dlpack::Tensor described;
  if (!describe(tensor, described) || !described.data) throw std::runtime_error("a new tensor has no memory");
  layout.data = described.data + described.byte_offset;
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

py::object allocate_nothing(py::handle device) {
  return empty({nullptr, 1, DType::kUInt8, 1, {0}, {1}}, device);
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
