#include "python/known_kinds.h"

#include <cstring>
#include <map>

#include "python/tensor.h"

namespace fusednll {
namespace {

constexpr size_t kMaxKinds = 1024;  // An option that changes on every call must not fill the memory.

auto& kinds() {
  static auto* const all = new std::map<std::string, std::shared_ptr<const Kind>, std::less<>>;
  return *all;
}

// Bytes that tell values apart, and 1 from 1.0 and True, as a dict would not.
class Key {
 public:
  template <class T>
  void add(char tag, const T& value) {
    append(&tag, 1), append(&value, sizeof value);
  }

  void add_object(PyObject* object) {
    if (object == Py_None || PyBool_Check(object)) {
      append(object == Py_None ? "N" : object == Py_True ? "T" : "F", 1);
    } else if (PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object)) {
      add('s', uint16_t(PyUnicode_GET_LENGTH(object)));
      append(PyUnicode_DATA(object), PyUnicode_GET_LENGTH(object));
    } else if (PyFloat_CheckExact(object)) {
      add('f', PyFloat_AS_DOUBLE(object));
    } else if (PyLong_CheckExact(object)) {
      int overflow;
      add('i', PyLong_AsLongAndOverflow(object, &overflow));
      is_complete_ &= !overflow;
    } else if (PyTuple_Check(object) || PyList_CheckExact(object)) {
      add('(', uint16_t(PySequence_Fast_GET_SIZE(object)));
      for (int i = 0; is_complete_ && i < PySequence_Fast_GET_SIZE(object); ++i) {
        add_object(PySequence_Fast_GET_ITEM(object, i));
      }
    } else if (DType dtype; read_dtype(object, dtype)) {
      add('d', dtype);
    } else {
      is_complete_ = false;
    }
  }

  void add_operands(const Plan& plan) {
    add('t', plan.tensors);
    for (uint32_t left = plan.tensors | plan.numbers; left; left &= left - 1) {
      const int slot = __builtin_ctz(left);
      const Strided& source = plan.problem.sources[slot];
      uint32_t traits = source.value < 0;
      if (source.data) traits = uint32_t(source.dtype) << 24 | source.rank << kMaxRank;
      for (int dim = 0; dim < source.rank; ++dim) traits |= uint32_t(source.sizes[dim] == 1) << dim;
      add(char(slot), traits);
    }
  }

  bool is_complete() const { return is_complete_; }
  std::string_view bytes() const { return {bytes_, size_}; }

 private:
  void append(const void* data, size_t size) {
    is_complete_ &= size <= sizeof bytes_ - size_;
    if (is_complete_) std::memcpy(bytes_ + size_, data, size), size_ += size;
  }

  char bytes_[1024];
  size_t size_ = 0;
  bool is_complete_ = true;
};

}  // namespace

std::shared_ptr<const Kind> find_kind(py::handle options, py::handle call, py::handle packing,
                                      const Plan& plan, uint32_t differentiated) {
  Key key;
  key.add_operands(plan);
  key.add('g', differentiated);
  key.add('a', is_autocast_enabled(plan.device));
  key.add_object(default_dtype().ptr());
  key.add_object(packing.ptr());
  key.add_object(options.ptr());
  if (!key.is_complete()) {
    if (call.is_none()) return nullptr;
    return options.is(call) ? std::make_shared<Kind>(call)
                            : find_kind(call, call, packing, plan, differentiated);
  }
  if (const auto found = kinds().find(key.bytes()); found != kinds().end()) return found->second;
  if (call.is_none()) return nullptr;
  const auto kind = std::make_shared<Kind>(call);
  if (kinds().size() >= kMaxKinds) forget_kinds();
  return kinds()[std::string(key.bytes())] = kind;
}

void forget_kinds() { kinds().clear(); }

}  // namespace fusednll
