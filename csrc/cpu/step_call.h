// One family or stage of a program, ready to take tiles from registers to registers.
#pragma once

#include "cpu/zeros_apart.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
struct Ones {
  constexpr Ones() : values() {
    for (T& value : values) value = 1;
  }
  alignas(64) T values[kWidth<T>];
};

template <class T>
constexpr Ones<T> kOnes;

template <class T>
FUSEDNLL_INLINE int packs_in(int count) {
  return (count - 1) / kWidth<T> + 1;
}

template <class T>
class StepCall {
 public:
  void start(const Step& step, const Evaluation& launch, ZerosApart& zeros) {
    step_ = &step, zeros_ = &zeros;
    evaluation_ = {step.formula_in(launch.formula), step.is_outermost ? launch.gradient_scale : 1,
                   launch.dtype};
    if (is_family()) {
      loops_ = find_loops<T>(evaluation_);
    } else {
      const TileFunction loop = find_stage_loop<T>(formula());
      loops_ = {loop, loop};
    }
    for (int slot = 0; slot < formula().slots.count(); ++slot) {
      streams_.sources[slot] = Stream::uniform(const_cast<T*>(kOnes<T>.values));
    }
    for (int i = 0; i < formula().slots.parameters; ++i) streams_.terms[i] = {};
    for (int output = 0; output < formula().slots.outputs(); ++output) streams_.outputs[output] = {};
    with_terms_ = 0;
  }

  bool is_family() const { return step_->kind == StepKind::kFamily; }
  const Formula& formula() const { return evaluation_.formula; }
  TermStream terms(int parameter) const { return streams_.terms[parameter]; }
  Recorder<T> recorder() const { return loops_.record_terms; }

  // These two visit register numbers.
  template <class Visitor>
  FUSEDNLL_INLINE void for_each_source(Visitor visitor) const {
    for_each_bit(formula().sources, [&](int slot) { visitor(step_->sources[slot]); });
  }
  template <class Visitor>
  FUSEDNLL_INLINE void for_each_result(Visitor visitor) const {
    for_each_bit(formula().outputs, [&](int output) { visitor(step_->results[output]); });
  }

  FUSEDNLL_INLINE void set_terms(int parameter, TermStream terms) {
    streams_.terms[parameter] = terms;
    with_terms_ = (with_terms_ & ~(1u << parameter)) | uint32_t(terms.known != 0) << parameter;
  }

  // `find(register)` gives a stream. Returns an `error_code`, or 0.
  template <class Find>
  FUSEDNLL_INLINE int32_t run(Find find, int count, CacheLines ahead = {}) {
    for_each_bit(formula().sources, [&](int slot) { streams_.sources[slot] = find(step_->sources[slot]); });
    for_each_bit(formula().outputs,
                 [&](int output) { streams_.outputs[output] = find(step_->results[output]); });
    streams_.ahead = ahead;
    int32_t error;
    if (loops_.at_zero && zeros_->run(loops_.at_zero, loops_.plain, evaluation_, streams_, count, error))
      return error;
    return (with_terms_ ? loops_.with_terms : loops_.plain)(evaluation_, streams_, count).error;
  }

 private:
  const Step* step_;
  ZerosApart* zeros_;  // The steps take turns with it.
  Evaluation evaluation_;
  FormulaLoops<T> loops_;
  uint32_t with_terms_;  // A bit for each parameter.
  TileStreams streams_;
};

// What joined_loop.h takes of a tile. `calls` have the steps' shared terms.
template <class T>
struct JoinedTile {
  const Evaluation* launch;
  const StepCall<T>* calls;
  const Stream *sources, *outputs;
  CacheLines ahead;
  int count;
};

// False if the tile needs careful steps. Its outputs may then be half written.
template <class T>
using JoinedLoop = bool (*)(const JoinedTile<T>&);

}  // namespace fusednll::FUSEDNLL_ISA
