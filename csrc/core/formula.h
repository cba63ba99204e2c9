// What is computed for each element, apart from where the elements are.
#pragma once

#include "math/macros.h"
#include "math/standard.h"

namespace fusednll {

// Only room in arrays: loops, and a GPU kernel's arguments, go by the family's own counts.
constexpr int kMaxParameters = 10;
constexpr int kMaxOptions = 4;
constexpr int kMaxStatistics = 5;

// Numbers what a kernel reads. The parameters come first, from 0.
struct Slots {
  int32_t parameters;
  int32_t statistics;  // The sums and maxima that a row program takes along each row: see program.h.

  FUSEDNLL_INLINE constexpr int target() const { return parameters; }
  FUSEDNLL_INLINE constexpr int mask() const { return parameters + 1; }
  FUSEDNLL_INLINE constexpr int weight() const { return parameters + 2; }
  FUSEDNLL_INLINE constexpr int denominator() const { return parameters + 3; }  // Of a mean over the data.
  FUSEDNLL_INLINE constexpr int upstream() const { return parameters + 4; }

  // Only a row program has these.
  FUSEDNLL_INLINE constexpr int position() const { return parameters + 5; }  // In the row. It has no memory.
  FUSEDNLL_INLINE constexpr int length() const { return parameters + 6; }    // Of a row. A number.
  FUSEDNLL_INLINE constexpr int statistic(int i) const { return parameters + 7 + i; }
  FUSEDNLL_INLINE constexpr int summand(int i) const { return 1 + inputs() + i; }  // An output.

  FUSEDNLL_INLINE constexpr int inputs() const { return mask(); }           // These may get a gradient,
  FUSEDNLL_INLINE constexpr int spanning() const { return denominator(); }  // and these shape the elements.
  FUSEDNLL_INLINE constexpr int count() const { return statistics ? statistic(statistics) : position(); }
  FUSEDNLL_INLINE constexpr int outputs() const { return summand(statistics); }
};

// What a kernel writes: the loss, then each input's gradient, then what each statistic sums.
constexpr int kLoss = 0;
FUSEDNLL_INLINE constexpr int gradient_of(int input) { return 1 + input; }
FUSEDNLL_INLINE constexpr int input_of(int gradient) { return gradient - 1; }

constexpr int kMaxInputs = Slots{kMaxParameters}.inputs();
constexpr int kMaxSlots = Slots{kMaxParameters, kMaxStatistics}.count();
constexpr int kMaxOutputs = Slots{kMaxParameters, kMaxStatistics}.outputs();

enum class Link : int32_t { kIdentity, kExp, kSoftplus, kSigmoid };
enum class Constant : int32_t { kDrop, kExact, kStirling };

// All that a formula may branch on. A GPU kernel has it at compile time. It is compared and printed as
// 32-bit words, so every field is one.
struct FormulaKind {
  int32_t family;  // Its number in plan/registry.h, which starts with `Families`.
  Slots slots;
  Constant constant;
  Link links[kMaxParameters];
  uint32_t floored;           // A bit for each parameter whose floor is not 0.
  uint32_t small_floors;      // A bit for each of those that is below kSmallFloor.
  uint32_t positive_options;  // A bit for each option that is positive, and not subnormal even in float32.
  uint32_t ignore_nan;
  uint32_t sources;  // A bit for each slot that is filled.
  uint32_t outputs;  // A bit for each output that is wanted.
  uint32_t maxima;   // A bit for each output whose "sum" is the maximum. That may pass over NaN.

  FUSEDNLL_INLINE constexpr bool has(int slot) const { return sources >> slot & 1; }
  FUSEDNLL_INLINE constexpr bool has_floor(int parameter) const { return floored >> parameter & 1; }
  FUSEDNLL_INLINE constexpr bool has_small_floor(int parameter) const {
    return small_floors >> parameter & 1;
  }
  FUSEDNLL_INLINE constexpr bool is_positive(int option) const { return positive_options >> option & 1; }
  FUSEDNLL_INLINE constexpr bool wants(int output) const { return outputs >> output & 1; }
  FUSEDNLL_INLINE constexpr bool is_maximum(int output) const { return maxima >> output & 1; }
  FUSEDNLL_INLINE constexpr bool wants_loss() const { return wants(kLoss); }
  FUSEDNLL_INLINE constexpr bool wants_gradient(int input) const { return wants(gradient_of(input)); }
  FUSEDNLL_INLINE constexpr bool wants_gradients() const { return outputs >> gradient_of(0); }
};

struct Formula : FormulaKind {
  double floors[kMaxParameters];
  double options[kMaxOptions];  // In the order of the family's declaration.

  static constexpr double kSmallFloor = 1e-20;  // A smaller one may underflow, as the link does.

  // These two are for a Formula that started as zeros.
  FUSEDNLL_INLINE constexpr void set_floor(int parameter, double floor) {
    floors[parameter] = floor;
    floored |= uint32_t(floor != 0) << parameter;
    small_floors |= uint32_t(floor != 0 && floor < kSmallFloor) << parameter;
  }
  FUSEDNLL_INLINE constexpr void set_option(int option, double value) {
    options[option] = value;
    positive_options |= uint32_t(value >= 0x1p-126) << option;
  }
};

// What a kernel reports for a value in `slot` that is outside its domain. Never 0.
FUSEDNLL_INLINE constexpr int32_t error_code(int family, int slot) { return 1 + family * kMaxSlots + slot; }

}  // namespace fusednll
