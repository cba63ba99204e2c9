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
  typename V::Scalar* linked;  // Room for a Memo of each parameter's link.
};

// Lets all the steps of a pack share one branch.
template <class V>
struct NoteDetours {
  MissDetours<V>& missed;

  FUSEDNLL_INLINE bool take(typename V::Mask where) const { return missed.take(where); }
  FUSEDNLL_INLINE bool missed_one() const { return false; }
};

// How many families put a link on that register.
constexpr int times_linked(const Steps& steps, int source) {
  int times = 0;
  for (const Step& step : steps) {
    for (int i = 0; step.kind == StepKind::kFamily && i < step.formula.slots.parameters; ++i)
      times += step.sources[i] == source && step.formula.links[i] != Link::kIdentity;
  }
  return times;
}

// One step, with what it needs of the tile. `Code` is its family or stage.
template <const cpu::JoinedKind& kKind, int kNumber, class Code, class T>
class JoinedStep {
  using V = Values<T>;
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
    NoteDetours<V> detours{pack.missed};
    if constexpr (kStep.kind == StepKind::kFamily) {
      constexpr Slots kSlots{kParameters};
      V inputs[kSlots.count()], outputs[kSlots.outputs()];
      read<kSlots.count()>(pack, inputs);
      Memos<Code, T> memos;
      for_each_constant<kParameters>([&](auto i) FUSEDNLL_INLINE_LAMBDA {
        if constexpr (has_terms(i)) {
          memos.of_parameter[i] = {static_cast<T*>(terms_[i].values) + (first & terms_[i].wrap),
                                   terms_[i].known};
        } else if constexpr (times_linked(kKind.steps, kStep.sources[i]) > 1) {
          // Before each family's own mask, the compiler sees that their links are one.
          auto parameter = link_parameter<Code>(formula, i, inputs[i], {});
          T* const linked = pack.linked + i * kWidth<T>;
          parameter.value.store(linked + kValue * Memo<T>::kPitch);
          parameter.slope.store(linked + kSlope * Memo<T>::kPitch);
          memos.of_parameter[i] = {linked, 1u << kValue | 1u << kSlope};
        }
      });
      int32_t no_error = 0;  // Finding one takes a detour.
      evaluate_pack<Code>(
          formula, V(scale_), [&](int slot) FUSEDNLL_INLINE_LAMBDA { return inputs[slot]; },
          [&](int output, V value) FUSEDNLL_INLINE_LAMBDA { outputs[output] = value; }, no_error, memos,
          detours);
      write<kSlots.outputs()>(outputs, pack);
    } else {
      V inputs[Code::kInputs];
      read<Code::kInputs>(pack, inputs);
      write<Code::kOutputs>(Code::apply(inputs, formula, detours).output, pack);
    }
  }

 private:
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
  for_each_constant_bit<kKind.steps.reads>([&](int i)
                                               FUSEDNLL_INLINE_LAMBDA { sources[i] = tile.sources[i]; });
  for_each_constant_bit<kKind.outputs>([&](int i) FUSEDNLL_INLINE_LAMBDA { outputs[i] = tile.outputs[i]; });
  CacheLines ahead = tile.ahead;

  for (int64_t first = 0, count = tile.count; first < count; first += kWidth<T>) {
    ahead.prefetch_some();
    PackState<Values<T>> pack;
    alignas(64) T linked[kSlope * Memo<T>::kPitch + kMaxParameters * kWidth<T>];
    pack.linked = linked;
    for_each_constant_bit<kKind.steps.reads>(
        [&](int i) FUSEDNLL_INLINE_LAMBDA { pack.registers[i] = sources[i].template read<T>(first); });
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
