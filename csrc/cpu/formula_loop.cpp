// Compiled once for each instruction set and family. FUSEDNLL_FAMILY names the family.
#include "cpu/general_loops.h"
#include FUSEDNLL_FAMILY_HEADER

namespace fusednll::FUSEDNLL_ISA {
namespace {

// Most calls have no option, no optional parameter, no link on a location, no sigmoid, and want no gradient
// in the target. Knowing so frees registers in the loop. This makes a Formula one of those.
template <class F>
FUSEDNLL_INLINE Formula made_plain(Formula formula) {
  constexpr int kTarget = F::kParameters, kLast = kTarget - 1;
  formula.positive_options = 0;
  formula.outputs &= ~(1u << gradient_of(kTarget));
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    if (!F::domain(i).has_low() || (F::kLastIsOptional && i == kLast)) formula.links[i] = Link::kIdentity;
    if (formula.links[i] > Link::kSoftplus) formula.links[i] = Link::kSoftplus;
  }
  if (F::kLastIsOptional) {
    formula.sources &= ~(1u << kLast);
    formula.outputs &= ~(1u << gradient_of(kLast));
  }
  return formula;
}

template <class F, bool kHasTerms>
__attribute__((noinline)) TileResult plain_tile(const Evaluation& evaluation, const TileStreams& streams,
                                                int count) {
  return fast_tile<F, float, kHasTerms>(evaluation, streams, count, made_plain<F>(evaluation.formula),
                                        streams);
}

// The loop's own branches show in a short formula. This is the same loop with those settled, for the usual
// tile: one dtype, a summed loss, and one upstream gradient. Its bits are those of `otherwise`.
template <class F, Stream::Kind kKind>
FUSEDNLL_INLINE TileResult usual_tile(const Evaluation& evaluation, const TileStreams& general, int count,
                                      Formula formula, TileFunction otherwise) {
  constexpr int kUpstream = Slots{F::kParameters}.upstream();
  TileStreams streams{};
  streams.ahead = general.ahead;
  streams.sources[kUpstream] = Stream::uniform(general.sources[kUpstream].data);
  bool usual = !general.outputs[kLoss].data && general.sources[kUpstream].kind == Stream::Kind::kUniform;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    const Stream source = general.sources[i], gradient = general.outputs[gradient_of(i)];
    const bool is_optional = F::kLastIsOptional && i == F::kParameters - 1;
    streams.sources[i] = is_optional ? source : Stream::of(source.data, kKind);
    streams.outputs[gradient_of(i)] = Stream::of(gradient.data, kKind);
    usual &= (is_optional || (source.kind == kKind && source.wrap == -1)) &&
             (!formula.wants_gradient(i) || gradient.kind == kKind);
  }
  if (!usual) return otherwise(evaluation, general, count);
  return fast_tile<F, float, /*kHasTerms=*/false>(evaluation, general, count, formula, streams);
}

// Makes a Formula one in which every element counts the same.
template <class F>
FUSEDNLL_INLINE Formula made_unweighted(Formula formula) {
  constexpr Slots kSlots{F::kParameters};
  formula.ignore_nan = 0;
  formula.sources &= ~(1u << kSlots.mask() | 1u << kSlots.weight() | 1u << kSlots.denominator());
  return formula;
}

template <class F>
TileResult unweighted_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  return usual_tile<F, Stream::Kind::kComputeType>(evaluation, streams, count,
                                                   made_unweighted<F>(made_plain<F>(evaluation.formula)),
                                                   plain_tile<F, /*kHasTerms=*/false>);
}

// Makes a Formula a plain and unweighted one, but for a sigmoid on its location, as decoders of images have.
template <class F>
FUSEDNLL_INLINE Formula made_squashed(Formula formula) {
  formula = made_unweighted<F>(made_plain<F>(formula));
  formula.links[0] = Link::kSigmoid;
  return formula;
}

template <class F>
TileResult squashed_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  return usual_tile<F, Stream::Kind::kComputeType>(evaluation, streams, count,
                                                   made_squashed<F>(evaluation.formula), any_tile<F, float>);
}

// Evaluation wants no gradients, and what is left of a formula is too short to hide the tests for them.
template <class F>
TileResult loss_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  Formula formula = made_plain<F>(evaluation.formula);
  formula.outputs = 1 << kLoss;
  return fast_tile<F, float, /*kHasTerms=*/true>(evaluation, streams, count, formula, streams);
}

// For the gradients of all of a drop-in's parameters, or of none.
template <class F, Stream::Kind kKind, Constant kConstant, uint32_t kOutputs>
TileResult drop_in_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  Formula formula = evaluation.formula;
  formula.constant = kConstant;
  formula.outputs = kOutputs;
  return usual_tile<F, kKind>(evaluation, streams, count, formula, any_tile<F, float>);
}

template <class F, Stream::Kind kKind, uint32_t kOutputs>
TileFunction with_constant(const Formula& formula) {
  return formula.constant == F::kFull ? drop_in_tile<F, kKind, F::kFull, kOutputs>
                                      : drop_in_tile<F, kKind, Constant::kDrop, kOutputs>;
}

template <class F, Stream::Kind kKind>
TileFunction choose_drop_in_tile(const Formula& formula) {
  constexpr uint32_t kTheLoss = 1 << kLoss, kTheGradients = ((1 << F::kParameters) - 1) << 1;
  switch (formula.outputs) {
    case kTheLoss: return with_constant<F, kKind, kTheLoss>(formula);
    case kTheGradients: return with_constant<F, kKind, kTheGradients>(formula);
    case kTheLoss | kTheGradients: return with_constant<F, kKind, kTheLoss | kTheGradients>(formula);
    default: return any_tile<F, float>;
  }
}

// What earlier steps leave for a part is in float32, with no link or terms. Knowing so also spares the loop
// from reading what only the careful steps use. Few calls want a gradient that is always 0, or that of the
// user's target.
template <class F>
TileResult part_tile(const Evaluation& evaluation, const TileStreams& general, int count) {
  Formula formula = evaluation.formula;
  TileStreams streams = general;
  formula.outputs &= ~((F::kFlat | (~F::kFromSteps & 1u << F::kParameters)) << gradient_of(0));
  bool usual = true;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    if (!(F::kFromSteps >> i & 1)) continue;
    if (i < F::kParameters) formula.links[i] = Link::kIdentity, streams.terms[i] = {};
    for (Stream* stream : {streams.sources + i, streams.outputs + gradient_of(i)})
      usual &= std::exchange(stream->kind, Stream::Kind::kComputeType) <= Stream::Kind::kUniform;
  }
  if (!usual || !is_same_kind(formula, evaluation.formula))
    return careful_tile<F, float>(evaluation, general, count);
  return fast_tile<F, float, /*kHasTerms=*/true>(evaluation, general, count, formula, streams);
}

// The compiler leaves out all that the formula discards where the target is 0.
template <class F>
struct AtZero : F {
  template <class V, class Detours>
  static FUSEDNLL_INLINE auto terms(const Parameter<V>* parameters, V, const Formula& formula,
                                    Detours& detours) {
    return F::terms(parameters, V(0), formula, detours);
  }
};

template <class F>
TileResult zero_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  Formula formula = evaluation.formula;
  formula.outputs &= ~(1u << gradient_of(F::kParameters));
  formula.constant = Constant::kExact;
  formula.small_floors = 0;
  const Progress<float> progress = advance<AtZero<F>, float, /*kHasTerms=*/true, MissDetours<Values<float>>>(
      formula, streams, evaluation.gradient_scale, count, {});
  return progress.done < count ? finish_carefully<F, float>(evaluation, streams, count, progress)
                               : TileResult{};
}

template <class F>
void specialise_drop_in(const Evaluation& evaluation, FormulaLoops<float>& loops) {
  switch (evaluation.dtype) {
    case DType::kBFloat16:
      loops.plain = choose_drop_in_tile<F, Stream::Kind::kBFloat16>(evaluation.formula);
      break;
    case DType::kFloat16:
      loops.plain = choose_drop_in_tile<F, Stream::Kind::kHalf>(evaluation.formula);
      break;
    default: loops.plain = choose_drop_in_tile<F, Stream::Kind::kComputeType>(evaluation.formula);
  }
}

template <class F>
void specialise(const Formula& formula, FormulaLoops<float>& loops) {
  if (is_same_kind(formula, made_plain<F>(formula))) {
    loops.plain = is_same_kind(formula, made_unweighted<F>(formula)) ? unweighted_tile<F>
                                                                     : plain_tile<F, /*kHasTerms=*/false>;
    loops.with_terms = plain_tile<F, /*kHasTerms=*/true>;
    if (!formula.wants_gradients()) loops.plain = loops.with_terms = loss_tile<F>;
  }
  if constexpr (F::kParameters == 2 && !F::domain(0).has_low()) {  // Longer formulas gain too little.
    if (is_same_kind(formula, made_squashed<F>(formula))) loops.plain = squashed_tile<F>;
  }
  if constexpr (F::kIsCheapAtZero) {
    if (!formula.wants_gradient(F::kParameters) && formula.constant == Constant::kExact)
      loops.at_zero = zero_tile<F>;
  }
}

}  // namespace

// These loops are most of the build. So each further one must be worth a tenth of a common call's time.
template <class F, class T>
FormulaLoops<T> loops_of_family(const Evaluation& evaluation) {
  constexpr bool kIsFloat32 = std::is_same_v<T, float>;
  FormulaLoops<T> loops{careful_tile<F, T>, careful_tile<F, T>, record_terms<F, T>};
  if constexpr (!kIsLastResort && (kIsFloat32 || !F::kIsPart)) {
    if (evaluation.formula.small_floors) return loops;
    if constexpr (F::kIsPart) {
      loops.plain = loops.with_terms = part_tile<F>;
    } else {
      loops.plain = loops.with_terms = any_tile<F, T>;
      if constexpr (kIsFloat32 && F::kDropIn) specialise_drop_in<F>(evaluation, loops);
      if constexpr (kIsFloat32 && !F::kDropIn) specialise<F>(evaluation.formula, loops);
    }
  }
  return loops;
}

template FormulaLoops<float> loops_of_family<families::FUSEDNLL_FAMILY, float>(const Evaluation&);
template FormulaLoops<double> loops_of_family<families::FUSEDNLL_FAMILY, double>(const Evaluation&);

}  // namespace fusednll::FUSEDNLL_ISA
