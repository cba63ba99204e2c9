// What is computed for each element, apart from where the elements are.
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace fusednll {

constexpr int kMaxParameters = 3;
constexpr int kMaxInputs = kMaxParameters + 1;

// What a kernel reads. A family's parameters and then its target fill the first slots.
enum Source : int {
  kMask = kMaxInputs,
  kWeight,
  kTotalWeight,  // The denominator of a mean that depends on the data.
  kUpstream,
  kSourceCount
};

// What a kernel writes: the loss, then the gradient of input i at 1 + i.
constexpr int kLoss = 0;
constexpr int kOutputCount = 1 + kMaxInputs;

enum class Link : int32_t { kIdentity, kExp, kSoftplus };
enum class Constant : int32_t { kDrop, kExact, kStirling };

struct Formula {
  int32_t family;  // An index into `Families`.
  Constant constant;
  double scalar;  // The family's one option: eps for the drop-ins, beta for Normal.
  Link links[kMaxParameters];
  double floors[kMaxParameters];
  bool ignore_nan;
  uint32_t sources;  // A bit for each slot that was given.
  uint32_t outputs;  // A bit for each output that is wanted.

  FUSEDNLL_INLINE bool has(int source) const { return sources >> source & 1; }
  FUSEDNLL_INLINE bool wants(int output) const { return outputs >> output & 1; }
  FUSEDNLL_INLINE bool wants_loss() const { return wants(kLoss); }
  FUSEDNLL_INLINE bool wants_gradient(int input) const { return wants(1 + input); }
  FUSEDNLL_INLINE bool wants_gradients() const { return outputs >> 1; }
};

// What a kernel reports for a negative value in `source`. Never 0.
FUSEDNLL_INLINE constexpr int32_t error_code(int family, int source) {
  return 1 + family * kSourceCount + source;
}

}  // namespace fusednll
