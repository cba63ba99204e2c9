// Stands in for CUDA's header of this name.
#pragma once

#include "math/lane.h"

enum class __nv_bfloat16 : uint16_t {};

inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return static_cast<uint16_t>(value); }

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const uint32_t bits = fusednll::bit_cast<uint32_t>(value);
  return static_cast<__nv_bfloat16>(std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
