// Takes one element through the family's formula.
#pragma once

#include "core/element.h"
#include "cuda/access.cuh"

namespace fusednll::cuda {

template <class T>
using Scalar = Pack<Lane<T>, 1>;

// Leaves out the careful steps for extreme or bad values, and notes whether they were needed. So a pack's
// elements go through the formula with one branch among them all.
struct NoteDetours {
  bool& is_needed;

  template <class Mask>
  __device__ __forceinline__ bool take(Mask where) const {
    is_needed |= any(where);
    return false;
  }
  __device__ __forceinline__ bool missed_one() const { return false; }
};

// From a value for each slot to one for each wanted output. Returns an `error_code`, or 0.
template <class F, class Index, class T, class Detours>
__device__ __forceinline__ int32_t run_formula(FormulaKind kind, bool has_guess, Arguments<Index> arguments,
                                               const T* sources, T* results, Detours detours) {
  Formula formula{kind};
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    // Only a floor that is too small for the compute type needs its double.
    formula.floors[i] = kind.has_small_floor(i) ? arguments.template number<double>(gpu::kFloors + i)
                                                : arguments.template number<T>(gpu::kFloors + i);
  }
  FUSEDNLL_UNROLL
  for (int i = 0; i < kMaxOptions; ++i) formula.options[i] = arguments.template number<T>(gpu::kOptions + i);
  int32_t error = 0;
  evaluate_pack<F>(
      formula, Scalar<T>(arguments.template number<T>(gpu::kGradientScale)),
      [&](int slot) { return Scalar<T>(sources[slot]); },
      [&](int output, Scalar<T> value) { results[output] = value.part[0]; }, error, {}, detours,
      /*upstream_may_be_zero=*/!has_guess);
  return error;
}

template <class K>
struct Results {
  typename K::T outputs[K::kOutputs];
};

// The careful steps are longer than the formula itself. Kept apart and reading for themselves, they cost the
// loop no registers and the compiler little time.
template <class K, class Index>
__device__ __noinline__ Results<K> evaluate_carefully(Arguments<Index> arguments, Index row, Index column) {
  using T = typename K::T;
  T sources[K::kSlots];
  for (T& absent : sources) absent = 1;
  K::for_each_source([&](int slot, auto access) {
    if FUSEDNLL_KNOWN (access.is_number) {
      sources[slot] = arguments.template number<T>(access.data);
    } else {
      read_pack(arguments, access, arguments.row_start(access, row), Columns<Index, 1>{column, 0, 1, 1},
                sources + slot);
    }
  });
  Results<K> results{};
  const int32_t error = K::evaluate(arguments, sources, results.outputs, TakeDetours{});
  if (error && arguments.words[gpu::kError])
    *reinterpret_cast<int32_t*>(arguments.pointer(gpu::kError)) = error;
  return results;
}

}  // namespace fusednll::cuda
