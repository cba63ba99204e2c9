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

// One slot's value for an element. That of a parameter which the thread meets again may come with its link
// applied.
template <class T>
struct Source {
  T value = 1;
  bool is_linked = false;
  T linked[2];  // By Term.
  T lift = 1;   // What `value` was multiplied by, so that it fits.
};

template <class T, class Index, class Access, int N>
__device__ __forceinline__ void read_sources(Arguments<Index> arguments, Access access, char* row_start,
                                             Columns<Index, N> columns, Source<T>* sources) {
  // Only the total of some weights is ever wider than the compute type.
  if FUSEDNLL_KNOWN (access.dtype == DType::kFloat64 && sizeof(T) < sizeof(double)) {
    double totals[N];
    read_pack(arguments, access, row_start, columns, totals);
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) {
      sources[i].lift = totals[i] > Format<T>::kHuge ? 0x1p-64f : 1;
      sources[i].value = totals[i] * sources[i].lift;
    }
  } else {
    T pack[N];
    read_pack(arguments, access, row_start, columns, pack);
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) sources[i].value = pack[i];
  }
}

template <class F, class T, class Index>
__device__ __forceinline__ Formula read_formula(FormulaKind kind, Arguments<Index> arguments) {
  Formula formula{kind};
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    // Only a floor that is too small for the compute type needs its double.
    formula.floors[i] = kind.has_small_floor(i) ? arguments.template number<double>(gpu::kFloors + i)
                                                : arguments.template number<T>(gpu::kFloors + i);
  }
  FUSEDNLL_UNROLL
  for (int i = 0; i < kMaxOptions; ++i) formula.options[i] = arguments.template number<T>(gpu::kOptions + i);
  return formula;
}

template <class F, class T>
__device__ __forceinline__ void apply_link(const Formula& formula, int slot, Source<T>& source) {
  if (slot >= F::kParameters) return;
  const auto parameter = link_parameter<F>(formula, slot, Scalar<T>(source.value), {});
  source.linked[kValue] = parameter.value.part[0], source.linked[kSlope] = parameter.slope.part[0];
  source.is_linked = true;
}

// From the sources to a value for each wanted output. Returns an `error_code`, or 0.
template <class F, class T, class Detours>
__device__ __forceinline__ int32_t run_formula(const Formula& formula, T gradient_scale, bool has_guess,
                                               Source<T>* sources, T* results, Detours detours) {
  Memos<F, T> memos;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) memos.of_parameter[i] = {sources[i].linked, sources[i].is_linked};
  constexpr Slots kSlots{F::kParameters};
  sources[kSlots.weight()].value *= sources[kSlots.denominator()].lift;
  int32_t error = 0;
  evaluate_pack<F>(
      formula, Scalar<T>(gradient_scale), [&](int slot) { return Scalar<T>(sources[slot].value); },
      [&](int output, Scalar<T> value) { results[output] = value.part[0]; }, error, memos, detours,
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
  Source<T> sources[K::kSlots];
  K::for_each_source([&](int slot, auto access) {
    if FUSEDNLL_KNOWN (access.is_number) {
      sources[slot].value = arguments.template number<T>(access.data);
    } else {
      read_sources(arguments, access, arguments.row_start(access, row), one_column<Index>(column),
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
