// The loop that takes one tile through a family's formula.
#pragma once

#include "core/element.h"
#include "cpu/prefetch.h"
#include "cpu/stream.h"

namespace fusednll::FUSEDNLL_ISA {

// A parameter's terms for one tile, laid out as in a Memo.
struct TermStream {
  void* values;
  uint32_t known;
  bool is_uniform;
};

// Where the formula finds one tile. A null loss is added up as it goes.
struct TileStreams {
  Stream sources[kMaxSlots], outputs[kMaxOutputs];
  TermStream terms[kMaxParameters];
  CacheLines ahead;
};

struct TileResult {
  double loss;
  int32_t error;
};

using TileFunction = TileResult (*)(const Launch&, const TileStreams&, int count);

// Takes copies of the formula and the streams, which the compiler then knows that no store can change.
template <class F, class T, bool kHasTerms = false>
FUSEDNLL_INLINE TileResult formula_loop(const Formula formula, const TileStreams streams, T gradient_scale,
                                        int count) {
  using V = Values<T>;
  Vector<T> loss{};
  int32_t error = 0;
  CacheLines ahead = streams.ahead;
  for (int64_t i = 0; i < count; i += kWidth<T>) {
    ahead.prefetch_some();
    const auto read = [&](int source) FUSEDNLL_INLINE_LAMBDA { return streams.sources[source].read<T>(i); };
    const auto write = [&](int output, V pack) FUSEDNLL_INLINE_LAMBDA {
      if (output == kLoss && !streams.outputs[kLoss].data) {
        loss += sum_parts(pack);
      } else {
        streams.outputs[output].write<T>(i, pack);
      }
    };
    Memos<T> memos;
    FUSEDNLL_UNROLL
    for (int parameter = 0; kHasTerms && parameter < F::kParameters; ++parameter) {
      const TermStream& terms = streams.terms[parameter];
      memos.of_parameter[parameter] = {static_cast<T*>(terms.values) + (terms.is_uniform ? 0 : i),
                                       terms.known};
    }
    evaluate_pack<F>(formula, V(gradient_scale), read, write, error, memos);
  }
  return {sum_lanes<T>(loss), error};
}

template <class F, class T, bool kHasTerms = false>
__attribute__((noinline)) TileResult any_tile(const Launch& launch, const TileStreams& streams, int count) {
  return formula_loop<F, T, kHasTerms>(launch.formula, streams, launch.gradient_scale, count);
}

// Most counts have no exposure and want no gradient of their own. Knowing so frees registers in the loop.
template <class F, class T, bool kHasTerms>
TileResult plain_counts_tile(const Launch& launch, const TileStreams& streams, int count) {
  constexpr int kTarget = F::kParameters, kExposure = kTarget - 1;
  Formula formula = launch.formula;
  formula.sources &= ~(1u << kExposure);
  formula.outputs &= ~(1u << (1 + kExposure) | 1u << (1 + kTarget));
  formula.links[kExposure] = Link::kIdentity;
  return formula_loop<F, T, kHasTerms>(formula, streams, launch.gradient_scale, count);
}

// Writes one parameter's terms for each of `raw` to `table`. Returns those that the formula asked for in
// every pack. Nothing else that the formula computes is used, so the compiler leaves it out.
template <class F, class T>
uint32_t record_terms(const Formula& formula, int parameter, const T* raw, int count, T* table) {
  using V = Values<T>;
  uint32_t always = ~0u;
  for (int i = 0; i < count; i += kWidth<T>) {
    uint32_t recorded = 0;
    Parameter<V> parameters[F::kParameters];
    FUSEDNLL_UNROLL
    for (int each = 0; each < F::kParameters; ++each) {
      parameters[each] = each == parameter
                             ? link_parameter<F>(formula, each, V::load(raw + i), {table + i, 0, &recorded})
                             : Parameter<V>(1, formula.has(each), Link::kIdentity, false, 0, {});
    }
    F::evaluate(parameters, V(1), formula);
    always &= recorded;
  }
  return always;
}

template <class T>
using Recorder = decltype(&record_terms<Given, T>);

// A drop-in's formula is so short that the loop's branches show. This is the same loop with those settled,
// for the usual call: one dtype, a summed loss, and the gradients of all parameters or none. Its bits are the
// same.
template <class F, Stream::Kind kKind, Constant kConstant, uint32_t kOutputs>
TileResult usual_tile(const Launch& launch, const TileStreams& given, int count) {
  Formula formula = launch.formula;
  formula.constant = kConstant;
  formula.outputs = kOutputs;
  constexpr int kUpstream = Slots{F::kParameters}.upstream();
  TileStreams streams{};
  streams.ahead = given.ahead;
  streams.sources[kUpstream] = Stream::uniform(given.sources[kUpstream].data);
  bool usual = !given.outputs[kLoss].data && given.sources[kUpstream].kind == Stream::Kind::kUniform;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    streams.sources[i] = {given.sources[i].data, kKind};
    streams.outputs[1 + i] = {given.outputs[1 + i].data, kKind};
    usual &=
        given.sources[i].kind == kKind && (!formula.wants_gradient(i) || given.outputs[1 + i].kind == kKind);
  }
  if (!usual) return any_tile<F, float>(launch, given, count);
  return formula_loop<F, float>(formula, streams, launch.gradient_scale, count);
}

template <class F, Stream::Kind kKind, uint32_t kOutputs>
TileFunction with_constant(const Formula& formula) {
  return formula.constant == F::kFull ? usual_tile<F, kKind, F::kFull, kOutputs>
                                      : usual_tile<F, kKind, Constant::kDrop, kOutputs>;
}

template <class F, Stream::Kind kKind>
TileFunction choose_usual_tile(const Formula& formula) {
  constexpr uint32_t kTheLoss = 1 << kLoss, kTheGradients = ((1 << F::kParameters) - 1) << 1;
  switch (formula.outputs) {
    case kTheLoss: return with_constant<F, kKind, kTheLoss>(formula);
    case kTheGradients: return with_constant<F, kKind, kTheGradients>(formula);
    case kTheLoss | kTheGradients: return with_constant<F, kKind, kTheLoss | kTheGradients>(formula);
    default: return any_tile<F, float>;
  }
}

template <class F, class T, bool kHasTerms>
TileFunction choose_tile_function(const Launch& launch) {
  if constexpr (F::kHasExposure) {
    const bool is_plain =
        !launch.formula.has(F::kParameters - 1) && !launch.formula.wants_gradient(F::kParameters);
    if (is_plain) return plain_counts_tile<F, T, kHasTerms>;
  }
  if constexpr (F::kDropIn && std::is_same_v<T, float> && !kHasTerms) {
    switch (launch.sources[0].dtype) {
      case DType::kBFloat16: return choose_usual_tile<F, Stream::Kind::kBFloat16>(launch.formula);
      case DType::kFloat16: return choose_usual_tile<F, Stream::Kind::kHalf>(launch.formula);
      default: return choose_usual_tile<F, Stream::Kind::kComputeType>(launch.formula);
    }
  }
  return any_tile<F, T, kHasTerms>;
}

}  // namespace fusednll::FUSEDNLL_ISA
