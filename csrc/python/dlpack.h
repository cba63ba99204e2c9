// The part of DLPack's C exchange interface, version 1, that describes a tensor without copying or owning it.
// https://dmlc.github.io/dlpack/latest/c_api.html fixes these layouts.
#pragma once

#include <cstdint>

namespace fusednll::dlpack {

enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kBool = 6 };

struct Tensor {
  char* data;
  int32_t device_type, device_index;
  int32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *sizes, *strides;
  uint64_t byte_offset;
};

struct Exchange {
  static constexpr const char* kCapsuleName = "dlpack_exchange_api";

  uint32_t major_version, minor_version;
  void *previous_version, *allocate, *export_owned, *import_owned;
  int (*describe)(void* python_object, Tensor* described);  // Not 0 if it has raised.
};

}  // namespace fusednll::dlpack
