// Takes one element through one step of a program: a family's formula, or a stage.
#pragma once

#include "core/element.h"
#include "core/for_each_constant.h"
#include "core/program.h"
#include "core/stage.h"
#include "cuda/access.cuh"
#include "cuda/profiles.cuh"

namespace fusednll::cuda {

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
  T linked[2] = {};  // By Term.
  T lift = 1;        // What `value` was multiplied by, so that it fits.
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

// Only a floor that is too small for the compute type needs its double.
template <class T>
__device__ __forceinline__ double read_floor(Words words, int parameter, bool is_small) {
  return is_small ? words.number<double>(gpu::kFloors + parameter)
                  : words.number<T>(gpu::kFloors + parameter);
}

template <class T, int kParameters>
__device__ __forceinline__ Formula read_formula(const Step& step, Words words) {
  Formula formula{step.formula};
  for_each_constant<kParameters>(
      [&](int i) { formula.floors[i] = read_floor<T>(words, step.floors[i], formula.has_small_floor(i)); });
  for_each_constant<kMaxOptions>([&](int i) { formula.options[i] = words.number<T>(gpu::kOptions + i); });
  return formula;
}

template <class T>
__device__ __forceinline__ void apply_link(FormulaKind launch, Words words, int slot, Source<T>& source) {
  if (slot >= launch.slots.parameters) return;
  Formula formula{launch};
  formula.floors[slot] = read_floor<T>(words, slot, launch.has_small_floor(slot));
  const auto parameter = link_parameter<Family<1>>(formula, slot, Scalar<T>(source.value), {});
  source.linked[kValue] = parameter.value.part[0], source.linked[kSlope] = parameter.slope.part[0];
  source.is_linked = true;
}

// What a step needs of its launch.
struct Setting {
  Slots slots;
  bool has_guess;
  Words words;
};

// Leaves an `error_code` in `error` if it finds one.
template <class F, class R, class Detours>
__device__ __forceinline__ void run_family(const Step& step, Setting launch, R& registers, int32_t& error,
                                           Detours detours) {
  using T = typename R::Scalar;
  constexpr Slots kOwn{F::kParameters};
  Formula formula = read_formula<T, F::kParameters>(step, launch.words);
  if (formula.family == gpu::kOwnFamily) formula.family = launch.words.words[gpu::kOwnFamilyNumber];

  T inputs[kOwn.count()], outputs[kOwn.outputs()];
  for_each_constant<kOwn.count()>(
      [&](int slot) { inputs[slot] = registers.read(launch.slots, step.sources[slot]); });
  if (formula.has(kOwn.denominator()))
    inputs[kOwn.weight()] *= registers.slots[launch.slots.denominator()].lift;
  Memos<F, T> memos;
  T linked[F::kParameters][2];
  for_each_constant<F::kParameters>([&](int i) {
    const int slot = step.sources[i];  // If it has a link here, that is the slot's.
    if (slot == kNoRegister || slot >= launch.slots.parameters) return;
    linked[i][kValue] = registers.slots[slot].linked[kValue],
    linked[i][kSlope] = registers.slots[slot].linked[kSlope];
    memos.of_parameter[i] = {linked[i], registers.slots[slot].is_linked};
  });

  evaluate_pack<F>(
      formula, Scalar<T>(step.is_outermost ? launch.words.number<T>(gpu::kGradientScale) : 1),
      [&](int slot) { return Scalar<T>(inputs[slot]); },
      [&](int output, Scalar<T> value) { outputs[output] = value.part[0]; }, error, memos, detours,
      /*upstream_may_be_zero=*/!launch.has_guess);
  for_each_constant<kOwn.outputs()>([&](int i) {
    if (formula.wants(i)) registers.results[step.results[i]] = outputs[i];
  });
}

template <class S, class R, class Detours>
__device__ __forceinline__ void run_stage(const Step& step, Setting launch, R& registers, Detours detours) {
  using T = typename R::Scalar;
  Scalar<T> inputs[S::kInputs];
  for_each_constant<S::kInputs>([&](int i) { inputs[i] = registers.read(launch.slots, step.sources[i]); });
  const auto yield = S::apply(inputs, read_formula<T, S::kInputs>(step, launch.words), detours);
  for_each_constant<S::kOutputs>([&](int i) {
    if (step.formula.wants(i)) registers.results[step.results[i]] = yield.output[i].part[0];
  });
}

}  // namespace fusednll::cuda
