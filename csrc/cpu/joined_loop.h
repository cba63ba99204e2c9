// A program's steps as one loop, which fusednll/backends/cpu/joined.py compiles once a program is in heavy
// use.
//
// It runs the steps' own code, so its bits are those of their separate loops. It has no careful steps: a tile
// that needs any goes through those loops after all.
#pragma once

#include "core/element.h"
#include "core/for_each_constant.h"
#include "core/from_integers.h"
#include "core/stage.h"
#include "cpu/joined_kind.h"
#include "cpu/step_call.h"

namespace fusednll::FUSEDNLL_ISA {

// What the steps hand on, for one pack.
template <class V>
struct PackState {
  V registers[kMaxRegisters];
  MissDetours<V> missed;
};

// Lets all the steps of a pack share one branch.
template <class V>
struct NoteDetours {
  typename V::Mask& needed;

  FUSEDNLL_INLINE bool take(typename V::Mask where) const {
    needed = needed | where;
    return false;
  }
  FUSEDNLL_INLINE bool missed_one() const { return false; }
};

// Whether several inner families take that register as an input, as a density and its tail do. The outermost,
// and the step that looks for a NaN target, have no terms in common with them.
constexpr bool is_common_input(const Steps& steps, int source) {
  int times = 0;
  for (const Step& step : steps) {
    if (step.kind != StepKind::kFamily || step.is_outermost || step.formula.ignore_nan) continue;
    for (int i = 0; i < step.formula.slots.inputs(); ++i) times += step.sources[i] == source;
  }
  return times > 1;
}

// One step, with what it needs of the tile. `Code` is its family or stage.
template <const cpu::JoinedKind& kKind, int kNumber, class Code, class T>
class JoinedStep {
  using V = Values<T>;
  using Mask = typename V::Mask;
  static constexpr Step kStep = kKind.steps.steps[kNumber];
  static constexpr int kParameters = kStep.formula.slots.parameters;

 public:
  FUSEDNLL_INLINE JoinedStep(const Evaluation& launch, const StepCall<T>* calls)
      : scale_(kStep.is_outermost ? launch.gradient_scale : 1) {
    for_each_constant<kMaxOptions>([&](int i)
                                       FUSEDNLL_INLINE_LAMBDA { options_[i] = launch.formula.options[i]; });
    for_each_constant<kParameters>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
      floors_[i] = kStep.formula.has_floor(i) ? launch.formula.floors[kStep.floors[i]] : 0;
      if constexpr (has_terms(i)) terms_[i] = calls[kNumber].terms(i);
    });
  }

  FUSEDNLL_INLINE void run(PackState<V>& pack, int64_t first) const {
    // Made here, since the compiler loses sight of a constant that it has to follow through the whole loop.
    constexpr FormulaKind kFormula = kStep.formula;
    Formula formula{kFormula};
    for_each_constant<kMaxOptions>([&](int i) FUSEDNLL_INLINE_LAMBDA { formula.options[i] = options_[i]; });
    for_each_constant<kParameters>([&](int i) FUSEDNLL_INLINE_LAMBDA { formula.floors[i] = floors_[i]; });
    if constexpr (kStep.kind == StepKind::kFamily) {
      pack.missed.take(run_family(pack, first, formula));
    } else {
      pack.missed.take(run_stage(pack, formula));
    }
  }

 private:
  // These two return the elements that need careful steps.
  static FUSEDNLL_INLINE Mask run_stage(PackState<V>& pack, const Formula& formula) {
    Mask needs_care{};
    NoteDetours<V> detours{needs_care};
    V inputs[Code::kInputs];
    read<Code::kInputs>(pack, inputs);
    write<Code::kOutputs>(Code::apply(inputs, formula, detours).output, pack);
    return needs_care;
  }

  // The mask is applied around the family, and leaves common inputs as they are. The compiler then takes what
  // the families make of those only once: links, and most of a density and its tail.
  FUSEDNLL_INLINE Mask run_family(PackState<V>& pack, int64_t first, Formula formula) const {
    constexpr Slots kSlots{kParameters};
    V inputs[kSlots.count()], outputs[kSlots.outputs()];
    read<kSlots.count()>(pack, inputs);
    Mask asked = inputs[kSlots.mask()] != 0;
    formula.sources &= ~(1u << kSlots.mask());
    for_each_constant<kSlots.inputs()>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
      if constexpr (!is_common_input(kKind.steps, kStep.sources[i]))
        inputs[i] = select(asked, inputs[i], Code::domain(i).stand_in);
    });
    Memos<Code, T> memos;
    for_each_constant<kParameters>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
      if constexpr (has_terms(i))
        memos.of_parameter[i] = {static_cast<T*>(terms_[i].values) + (first & terms_[i].wrap),
                                 terms_[i].known};
    });
    Mask needs_care{};
    int32_t no_error = 0;  // Finding one takes a detour.
    evaluate_pack<Code>(
        formula, V(scale_), [&](int slot) FUSEDNLL_INLINE_LAMBDA { return inputs[slot]; },
        [&](int output, V value) FUSEDNLL_INLINE_LAMBDA { outputs[output] = select(asked, value, 0); },
        no_error, memos, NoteDetours<V>{needs_care}, /*upstream_may_be_zero=*/formula.has(kSlots.upstream()));
    write<kSlots.outputs()>(outputs, pack);
    return needs_care & asked;
  }

  static constexpr bool has_terms(int parameter) {
    const uint32_t source = kStep.sources[parameter];
    return source < kMaxParameters && kKind.with_terms >> source & 1;
  }

  template <int kCount>
  static FUSEDNLL_INLINE void read(const PackState<V>& pack, V* inputs) {
    for_each_constant<kCount>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
      constexpr int kSource = kStep.sources[i];
      if constexpr (kSource == kNoRegister)
        inputs[i] = 1;
      else
        inputs[i] = pack.registers[kSource];
    });
  }

  template <int kCount>
  static FUSEDNLL_INLINE void write(const V* outputs, PackState<V>& pack) {
    for_each_constant<kCount>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
      constexpr int kResult = kStep.results[i];
      if constexpr (kResult != kNoRegister) pack.registers[kResult] = outputs[i];
    });
  }

  T scale_;
  double floors_[kParameters], options_[kMaxOptions];
  TermStream terms_[kParameters];
};

template <uint32_t kBits, class Visitor>
FUSEDNLL_INLINE void for_each_constant_bit(Visitor visitor) {
  for_each_constant<32>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
    if constexpr (kBits >> i & 1) visitor(i);
  });
}

template <const cpu::JoinedKind& kKind, class T, class... JoinedSteps>
FUSEDNLL_INLINE bool run_joined(const JoinedTile<T>& tile, JoinedSteps... steps) {
  // Copies, which the compiler then knows that no store can change.
  Stream sources[kMaxSlots], outputs[kMaxOutputs];
  T numbers[kMaxSlots];  // Of the uniform sources.
  for_each_constant_bit<kKind.steps.reads>([&](int i) FUSEDNLL_INLINE_LAMBDA {
    sources[i] = tile.sources[i];
    if (!(kKind.converted_sources >> i & 1)) sources[i].kind = Stream::Kind::kComputeType;
    if (kKind.uniform >> i & 1) numbers[i] = *static_cast<const T*>(sources[i].data);
  });
  for_each_constant_bit<kKind.outputs>([&](int i) FUSEDNLL_INLINE_LAMBDA {
    outputs[i] = tile.outputs[i];
    if (!(kKind.converted_outputs >> i & 1)) outputs[i].kind = Stream::Kind::kComputeType;
  });
  CacheLines ahead = tile.ahead;

  for (int64_t first = 0, count = tile.count; first < count; first += kWidth<T>) {
    ahead.prefetch_some();
    PackState<Values<T>> pack;
    for_each_constant_bit<kKind.steps.reads>([&](int i) FUSEDNLL_INLINE_LAMBDA {
      pack.registers[i] = kKind.uniform >> i & 1 ? numbers[i] : sources[i].template read<T>(first);
    });
    (steps.run(pack, first), ...);
    if (FUSEDNLL_RARELY(pack.missed.missed_one())) return false;
    for_each_constant_bit<kKind.outputs>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
      constexpr int kRegister = kKind.steps.outputs[i];
      outputs[i].template write<T>(first, pack.registers[kRegister]);
    });
  }
  return true;
}

template <const cpu::JoinedKind& kKind, class T, class... Codes, int... kNumbers>
FUSEDNLL_INLINE bool run_numbered(const JoinedTile<T>& tile, std::integer_sequence<int, kNumbers...>) {
  return run_joined<kKind>(tile, JoinedStep<kKind, kNumbers, Codes, T>(*tile.launch, tile.calls)...);
}

// A JoinedLoop. `Codes` has each step's family or stage.
template <const cpu::JoinedKind& kKind, class... Codes>
bool joined_loop(const JoinedTile<std::conditional_t<kKind.in_double != 0, double, float>>& tile) {
  using T = std::conditional_t<kKind.in_double != 0, double, float>;
  return run_numbered<kKind, T, Codes...>(tile, std::make_integer_sequence<int, sizeof...(Codes)>{});
}

}  // namespace fusednll::FUSEDNLL_ISA
