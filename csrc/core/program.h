// A wrapped or row-normalising likelihood, as a list of steps that each backend walks.
// fusednll/programs writes them, and plan/registry.h cuts them down to what one launch needs.
//
// A register holds a value for each element. The first are the launch's slots, under their own numbers. Each
// of the others is written by one step.
#pragma once

#include "core/formula.h"

namespace fusednll {

constexpr int kMaxSteps = 40;
constexpr int kMaxRegisters = 96;
constexpr int32_t kNoRegister = -1;  // As a source it is 1, like an empty slot.

enum class StepKind : int32_t {
  kFamily,  // `evaluate_pack`, with a source for each of the family's slots.
  kStage,   // Its `apply`. The inputs are the formula's parameters, and the outputs are numbered from 0.
  // These take `sources[0]` along the row into `results[0]`, which is a statistic's slot. Only a launch that
  // does not have that slot as a source gets them.
  kSum,
  kMaximum,
};

// Every field is a 32-bit word, as in a FormulaKind.
struct Step {
  StepKind kind;
  FormulaKind formula;                               // A stage's `family` is its index into `Stages`.
  int32_t sources[Slots{kMaxParameters}.count()];    // A register for each slot,
  int32_t results[Slots{kMaxParameters}.outputs()];  // and for each output. kNoRegister if it is not wanted.
  int32_t floors[kMaxParameters];  // For a parameter that has a floor, the launch's parameter whose it is.
  int32_t is_outermost;            // It takes the launch's gradient scale. That of the others is 1.

  FUSEDNLL_INLINE constexpr bool is_reduction() const { return kind >= StepKind::kSum; }

  // With the launch's numbers.
  FUSEDNLL_INLINE constexpr Formula formula_in(const Formula& launch) const {
    Formula own{formula};
    FUSEDNLL_UNROLL
    for (int i = 0; i < kMaxParameters; ++i) own.floors[i] = own.has_floor(i) ? launch.floors[floors[i]] : 0;
    FUSEDNLL_UNROLL
    for (int i = 0; i < kMaxOptions; ++i) own.options[i] = launch.options[i];
    return own;
  }
};

// What one launch runs, in order.
struct Steps {
  int32_t count;
  uint32_t reads;  // A bit for each of the launch's slots that a step or an output reads.
  // The register of each wanted output. A summand's may be a slot, or another output's too.
  int32_t outputs[kMaxOutputs];
  Step steps[kMaxSteps];

  FUSEDNLL_INLINE constexpr const Step* begin() const { return steps; }
  FUSEDNLL_INLINE constexpr const Step* end() const { return steps + count; }
};

}  // namespace fusednll
