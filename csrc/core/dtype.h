// The element types that kernels read and write.
#pragma once

#include "math/macros.h"
#include "math/standard.h"

namespace fusednll {

// Bit patterns only: each backend converts them its own way.
enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

// X(enumerator, torch's name, storage type)
#define FUSEDNLL_FLOAT_DTYPES(X)   \
  X(kFloat32, float32, float)      \
  X(kBFloat16, bfloat16, BFloat16) \
  X(kFloat16, float16, Half)       \
  X(kFloat64, float64, double)
#define FUSEDNLL_DTYPES(X)     \
  FUSEDNLL_FLOAT_DTYPES(X)     \
  X(kBool, bool, uint8_t)      \
  X(kInt64, int64, int64_t)    \
  X(kInt32, int32, int32_t)    \
  X(kInt16, int16, int16_t)    \
  X(kInt8, int8, int8_t)       \
  X(kUInt64, uint64, uint64_t) \
  X(kUInt32, uint32, uint32_t) \
  X(kUInt16, uint16, uint16_t) \
  X(kUInt8, uint8, uint8_t)

enum class DType : int32_t {
#define FUSEDNLL_ENUMERATOR(enumerator, name, Storage) enumerator,
  FUSEDNLL_DTYPES(FUSEDNLL_ENUMERATOR)
#undef FUSEDNLL_ENUMERATOR
};

#define FUSEDNLL_VISIT(enumerator, name, Storage) \
  case DType::enumerator: visitor(Storage{}); break;

// Calls `visitor` with a value of the dtype's storage type.
template <class Visitor>
FUSEDNLL_INLINE void visit(DType dtype, Visitor visitor) {
  switch (dtype) { FUSEDNLL_DTYPES(FUSEDNLL_VISIT) }
}

// The same for outputs, which are always floating.
template <class Visitor>
FUSEDNLL_INLINE void visit_floating(DType dtype, Visitor visitor) {
  switch (dtype) {
    FUSEDNLL_FLOAT_DTYPES(FUSEDNLL_VISIT)
    default: break;
  }
}

#undef FUSEDNLL_VISIT

FUSEDNLL_INLINE constexpr bool is_floating(DType dtype) { return dtype <= DType::kFloat64; }

FUSEDNLL_INLINE int size_of(DType dtype) {
  int size = 0;
  visit(dtype, [&](auto element) { size = sizeof(element); });
  return size;
}

}  // namespace fusednll
