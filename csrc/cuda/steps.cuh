// Takes one element through one step of a program: a family's formula, or a stage.
#pragma once

#include "core/element.h"
#include "core/program.h"
#include "core/stage.h"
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

// One element's, by number. Every index is a constant, so only those in use become real registers.
template <class T, int kSlots, int kCount>
struct Registers {
  using Scalar = T;

  Source<T> slots[kSlots];
  T results[kCount];

  __device__ __forceinline__ T read(Slots launch, int number) const {
    return number == kNoRegister ? 1 : number < launch.count() ? slots[number].value : results[number];
  }
};

template <class T>
__device__ __forceinline__ Formula read_formula(FormulaKind kind, Words words) {
  Formula formula{kind};
  FUSEDNLL_UNROLL
  for (int i = 0; i < kind.slots.parameters; ++i) {
    // Only a floor that is too small for the compute type needs its double.
    formula.floors[i] =
        kind.has_small_floor(i) ? words.number<double>(gpu::kFloors + i) : words.number<T>(gpu::kFloors + i);
  }
  FUSEDNLL_UNROLL
  for (int i = 0; i < kMaxOptions; ++i) formula.options[i] = words.number<T>(gpu::kOptions + i);
  return formula;
}

template <class T>
__device__ __forceinline__ void apply_link(FormulaKind launch, Words words, int slot, Source<T>& source) {
  if (slot >= launch.slots.parameters) return;
  const auto parameter =
      link_parameter<Family<1>>(read_formula<T>(launch, words), slot, Scalar<T>(source.value), {});
  source.linked[kValue] = parameter.value.part[0], source.linked[kSlope] = parameter.slope.part[0];
  source.is_linked = true;
}

// What a step needs of its launch.
struct Setting {
  FormulaKind formula;
  bool has_guess;
  Words words;
};

// Leaves an `error_code` in `error` if it finds one.
template <class F, class R, class Detours>
__device__ __forceinline__ void run_family(const Step& step, const Setting& launch, R& registers,
                                           int32_t& error, Detours detours) {
  using T = typename R::Scalar;
  constexpr Slots kOwn{F::kParameters};
  const Slots slots = launch.formula.slots;
  Formula formula = step.formula_in(read_formula<T>(launch.formula, launch.words));
  if (formula.family == gpu::kOwnFamily) formula.family = launch.words.words[gpu::kOwnFamilyNumber];

  constexpr int kCount = kOwn.count();
  T inputs[kCount];
  FUSEDNLL_UNROLL
  for (int slot = 0; slot < kCount; ++slot) inputs[slot] = registers.read(slots, step.sources[slot]);
  if (formula.has(kOwn.denominator())) inputs[kOwn.weight()] *= registers.slots[slots.denominator()].lift;
  Memos<F, T> memos;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    const int slot = step.sources[i];  // If it has a link here, that is the slot's.
    if (slot != kNoRegister && slot < slots.parameters)
      memos.of_parameter[i] = {registers.slots[slot].linked, registers.slots[slot].is_linked};
  }

  evaluate_pack<F>(
      formula, Scalar<T>(step.is_outermost ? launch.words.number<T>(gpu::kGradientScale) : 1),
      [&](int slot) { return Scalar<T>(inputs[slot]); },
      [&](int output, Scalar<T> value) { registers.results[step.results[output]] = value.part[0]; }, error,
      memos, detours, /*upstream_may_be_zero=*/!launch.has_guess);
}

template <class S, class R, class Detours>
__device__ __forceinline__ void run_stage(const Step& step, const Setting& launch, R& registers,
                                          Detours detours) {
  using T = typename R::Scalar;
  Scalar<T> inputs[S::kInputs];
  FUSEDNLL_UNROLL
  for (int i = 0; i < S::kInputs; ++i) inputs[i] = registers.read(launch.formula.slots, step.sources[i]);
  const auto yield =
      S::apply(inputs, step.formula_in(read_formula<T>(launch.formula, launch.words)), detours);
  FUSEDNLL_UNROLL
  for (int i = 0; i < S::kOutputs; ++i) {
    if (step.formula.wants(i)) registers.results[step.results[i]] = yield.output[i].part[0];
  }
}

}  // namespace fusednll::cuda
