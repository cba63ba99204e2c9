// Loops for the pass that finds a mean's denominator. It has no arithmetic to hide a general loop's branches,
// which would make it a sixth of a cheap loss. Compiled once for each instruction set.
#include "cpu/general_loops.h"
#include "families/given.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

using families::given;
constexpr Slots kSlots{given::kParameters};

// The elements count by this slot alone: the mask, the weight, or the target unless it is NaN.
template <int kSlot>
FUSEDNLL_INLINE Formula counting_by(Formula formula) {
  formula.links[given::kLoss] = Link::kIdentity;
  formula.ignore_nan = kSlot == kSlots.target();
  formula.sources = 1u << given::kLoss | 1u << kSlot;
  formula.outputs = 1u << kLoss;
  return formula;
}

template <class T, int kSlot>
TileResult counting_tile(const Evaluation& evaluation, const TileStreams& general, int count) {
  if (!general.sources[given::kLoss].is_uniform()) return any_tile<given, T>(evaluation, general, count);
  TileStreams streams = general;
  alignas(64) T each[kWidth<T>];  // A copy, which the compiler knows that no store can change.
  general.sources[given::kLoss].read<T>(0).store(each);
  streams.sources[given::kLoss] = Stream::uniform(each);
  return fast_tile<given, T, /*kHasTerms=*/false>(evaluation, general, count,
                                                  counting_by<kSlot>(evaluation.formula), streams);
}

}  // namespace

template <class T>
TileFunction find_denominator_loop(const Formula& formula) {
  constexpr int kMask = kSlots.mask(), kWeight = kSlots.weight(), kTarget = kSlots.target();
  if constexpr (std::is_same_v<T, float>) {
    if (is_same_kind(formula, counting_by<kMask>(formula))) return counting_tile<T, kMask>;
    if (is_same_kind(formula, counting_by<kTarget>(formula))) return counting_tile<T, kTarget>;
  } else {  // Weights are always summed in float64.
    if (is_same_kind(formula, counting_by<kWeight>(formula))) return counting_tile<T, kWeight>;
  }
  return nullptr;
}

template TileFunction find_denominator_loop<float>(const Formula&);
template TileFunction find_denominator_loop<double>(const Formula&);

}  // namespace fusednll::FUSEDNLL_ISA
