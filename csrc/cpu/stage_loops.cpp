// The loop that takes one tile through a stage. Compiled once for each instruction set.
#include "cpu/kept_link.h"
#include "stages/all.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

// Goes on to the end of the tile, or to the first pack that misses a detour, and returns where that is.
// Takes copies of the formula and the streams, which the compiler then knows that no store can change.
template <class S, class T, class Detours>
FUSEDNLL_INLINE int64_t advance(const Formula formula, const TileStreams streams, int64_t i, int count) {
  using V = Values<T>;
  CacheLines ahead = streams.ahead;
  for (; i < count; i += kWidth<T>) {
    ahead.prefetch_some();
    V inputs[S::kInputs];
    FUSEDNLL_UNROLL
    for (int input = 0; input < S::kInputs; ++input) inputs[input] = streams.sources[input].read<T>(i);
    Detours detours;
    Yield<V, S::kOutputs> yield;
    if constexpr (S::kTakesMemo) {
      T* const kept = static_cast<T*>(streams.terms[0].values);
      uint32_t recorded = 0;
      yield = kept ? S::apply(inputs, formula, detours, {kept + i, 0, &recorded})
                   : S::apply(inputs, formula, detours);
    } else {
      yield = S::apply(inputs, formula, detours);
    }
    if (FUSEDNLL_RARELY(detours.missed_one())) break;
    FUSEDNLL_UNROLL
    for (int output = 0; output < S::kOutputs; ++output) {
      if (S::kOutputs == 1 || formula.wants(output))
        streams.outputs[output].write<T>(i, yield.output[output]);
    }
  }
  return i;
}

template <class S, class T>
__attribute__((noinline)) void finish_carefully(const Formula& formula, const TileStreams& streams,
                                                int64_t done, int count) {
  advance<S, T, TakeDetours>(formula, streams, done, count);
}

// Stages are so short that a branch on each stream's dtype would show. The fast loop has none, nor detours.
template <class S, class T>
TileResult stage_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  Formula formula = evaluation.formula;
  bool is_usual = std::is_same_v<T, float> && !std::exchange(formula.small_floors, 0);
  TileStreams settled{};
  settled.ahead = streams.ahead, settled.terms[0] = streams.terms[0];
  FUSEDNLL_UNROLL
  for (int input = 0; input < S::kInputs; ++input) {
    is_usual &= streams.sources[input].kind <= Stream::Kind::kUniform;
    settled.sources[input] = {streams.sources[input].data, Stream::Kind::kComputeType,
                              streams.sources[input].wrap};
  }
  FUSEDNLL_UNROLL
  for (int output = 0; output < S::kOutputs; ++output) {
    is_usual &= streams.outputs[output].kind <= Stream::Kind::kUniform;
    settled.outputs[output] = Stream::of(streams.outputs[output].data);
  }
  const int64_t done = is_usual ? advance<S, T, MissDetours<Values<T>>>(formula, settled, 0, count) : 0;
  if (done < count) finish_carefully<S, T>(evaluation.formula, streams, done, count);
  return {};
}

}  // namespace

bool keeps_link(const Step& stage) {
  bool takes_memo = false;
  Stages::visit(stage.formula.family, [&](auto each) { takes_memo = each.kTakesMemo; });
  return takes_memo && stage.formula.links[0] != Link::kIdentity;
}

template <class T>
TileFunction find_stage_loop(const Formula& formula) {
  TileFunction loop = nullptr;
  Stages::visit(formula.family, [&](auto stage) { loop = stage_tile<decltype(stage), T>; });
  return loop;
}

template TileFunction find_stage_loop<float>(const Formula&);
template TileFunction find_stage_loop<double>(const Formula&);

}  // namespace fusednll::FUSEDNLL_ISA
