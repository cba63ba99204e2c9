// The loop that takes one tile through a family's formula.
#pragma once

#include "core/element.h"
#include "cpu/stream.h"

namespace fusednll::FUSEDNLL_ISA {

// Where the formula finds one tile. A null loss is added up as it goes.
struct TileStreams {
  Stream sources[kSourceCount], outputs[kOutputCount];
};

struct TileResult {
  double loss;
  int32_t error;
};

using TileFunction = TileResult (*)(const Launch&, const TileStreams&, int count);

// Takes copies of the formula and the streams, which the compiler then knows that no store can change.
template <class F, class T>
FUSEDNLL_INLINE TileResult formula_loop(const Formula formula, const TileStreams streams, T gradient_scale,
                                        int count) {
  using V = Values<T>;
  Vector<T> loss{};
  int32_t error = 0;
  for (int64_t i = 0; i < count; i += kWidth<T>) {
    const auto read = [&](int source) FUSEDNLL_INLINE_LAMBDA { return streams.sources[source].read<T>(i); };
    const auto write = [&](int output, V pack) FUSEDNLL_INLINE_LAMBDA {
      if (output == kLoss && !streams.outputs[kLoss].data) {
        loss += sum_parts(pack);
      } else {
        streams.outputs[output].write<T>(i, pack);
      }
    };
    evaluate_pack<F>(formula, V(gradient_scale), read, write, error);
  }
  return {sum_lanes<T>(loss), error};
}

template <class F, class T>
__attribute__((noinline)) TileResult any_tile(const Launch& launch, const TileStreams& streams, int count) {
  return formula_loop<F, T>(launch.formula, streams, launch.gradient_scale, count);
}

// A drop-in's formula is so short that the loop's branches show. This is the same loop with those settled,
// for the usual call: one dtype, a summed loss, and the gradients of all parameters or none. Its bits are the
// same.
template <class F, Stream::Kind kKind, Constant kConstant, uint32_t kOutputs>
TileResult usual_tile(const Launch& launch, const TileStreams& given, int count) {
  Formula formula = launch.formula;
  formula.constant = kConstant;
  formula.outputs = kOutputs;
  TileStreams streams{};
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

template <class F, class T>
TileFunction choose_tile_function(const Launch& launch) {
  if constexpr (F::kDropIn && std::is_same_v<T, float>) {
    switch (launch.sources[0].dtype) {
      case DType::kBFloat16: return choose_usual_tile<F, Stream::Kind::kBFloat16>(launch.formula);
      case DType::kFloat16: return choose_usual_tile<F, Stream::Kind::kHalf>(launch.formula);
      default: return choose_usual_tile<F, Stream::Kind::kComputeType>(launch.formula);
    }
  }
  return any_tile<F, T>;
}

}  // namespace fusednll::FUSEDNLL_ISA
