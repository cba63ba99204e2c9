// How the general kernel reaches each tensor. The host works it out, so that a thread only tests a bit.
#pragma once

#include "cuda/runtime.h"

namespace fusednll::cuda {

// Each mask has a bit for each source, or for each output. A stream is contiguous, and aligned at every pack.
struct Routes {
  uint32_t uniform = 0, varying = 0, streamed = 0, converted = 0;
  uint32_t stored = 0, stored_as_stream = 0, row_sums = 0, block_sums = 0;
  uint32_t element_bytes[kSourceCount];

  explicit Routes(const Launch& launch) {
    const int64_t pack = tiling(launch.in_double).pack;
    const DType compute_type = launch.in_double ? DType::kFloat64 : DType::kFloat32;
    const auto is_stream = [&](const View& view) {
      return view.is_contiguous() && (launch.grid.rows == 1 || launch.grid.columns % pack == 0) &&
             reinterpret_cast<uintptr_t>(view.data) % (pack * size_of(view.dtype)) == 0;
    };
    for (int source = 0; source < kSourceCount; ++source) {
      const View& view = launch.sources[source];
      const uint32_t bit = 1u << source;
      element_bytes[source] = size_of(view.dtype);
      if (source == kUpstream && !launch.formula.wants_gradients()) continue;
      if (view.data && view.is_uniform()) uniform |= bit;
      if (view.is_uniform()) continue;
      varying |= bit;
      if (is_stream(view) && can_copy(pack * element_bytes[source])) streamed |= bit;
      if (view.dtype != compute_type) converted |= bit;
    }
    for (int index = 0; index < kOutputCount; ++index) {
      if (!launch.formula.wants(index)) continue;
      const Output& output = launch.outputs[index];
      const uint32_t bit = 1u << index;
      (output.sum == Sum::kNone ? stored : output.sum == Sum::kPerRow ? row_sums : block_sums) |= bit;
      if (output.sum == Sum::kNone && is_stream(output.view)) stored_as_stream |= bit;
    }
  }

  // The sizes that an asynchronous copy takes, given a power of two.
  static FUSEDNLL_INLINE bool can_copy(int bytes) { return bytes >= 4 && bytes <= 16; }
};

// Calls `visitor` with the number of each set bit, from one copy of its code.
template <class Visitor>
__device__ __forceinline__ void for_each_bit(uint32_t bits, Visitor visitor) {
  FUSEDNLL_KEEP_LOOP
  while (bits) {
    const int number = 31 - __clz(bits);
    bits ^= 1u << number;
    visitor(number);
  }
}

}  // namespace fusednll::cuda
