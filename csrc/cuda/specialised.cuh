// Hands the kernel its kind and its steps as constants. gpu/source.cpp writes what is `Described` here.
//
// The tests' emulator has a counterpart that reads both at run time, so what is not named kLikeThis may be a
// variable there.
#pragma once

#include "core/from_integers.h"
#include "cuda/steps.cuh"
#include "cuda/sums.cuh"

namespace fusednll::cuda {

template <class... Members>
struct List {
  template <class Visitor>
  static __device__ __forceinline__ void for_each(Visitor visitor) {
    (visitor(Members{}), ...);
  }
};

// `Code` is a family or a stage.
template <class Code, int32_t... kValues>
struct KnownStep {
  static constexpr Step kStep = from_integers<Step, kValues...>;

  template <class Described, class R, class Detours>
  static __device__ __forceinline__ void run(Words words, R& registers, int32_t& error, Detours detours) {
    constexpr Step kOwn = kStep;
    constexpr Slots kSlots = Described::kKind.formula.slots;
    constexpr bool kHasGuess = Described::kKind.has_guess();
    if constexpr (kOwn.kind == StepKind::kFamily) {
      run_family<Code>(kOwn, {kSlots, kHasGuess, words}, registers, error, detours);
    } else {
      run_stage<Code>(kOwn, {kSlots, kHasGuess, words}, registers, detours);
    }
  }

  template <class Visitor>
  static __device__ __forceinline__ void for_each_result(Visitor visitor) {
    constexpr Step kOwn = kStep;
    for_each_constant<Slots{kMaxParameters}.outputs()>([&](int i) {
      if (kOwn.results[i] != kNoRegister) visitor(kOwn.results[i]);
    });
  }
};

// gpu/steps.h explains a pass. `Lists` has its steps, and the register of each output.
template <class Described, class Lists>
struct KnownPass {
  template <class R>
  static __device__ __forceinline__ void run_hoisted(Words words, R& registers, bool& needs_care) {
    run<typename Lists::Hoisted>(words, registers, NoteDetours{needs_care});
  }
  template <class R>
  static __device__ __forceinline__ void run_moving(Words words, R& registers, bool& needs_care) {
    run<typename Lists::Moving>(words, registers, NoteDetours{needs_care});
  }
  // From the sources and the statistics, with every detour. Returns an `error_code`, or 0.
  template <class R>
  static __device__ __forceinline__ int32_t run_all(Words words, R& registers) {
    return run<typename Lists::All>(words, registers, TakeDetours{});
  }

  template <class Visitor>
  static __device__ __forceinline__ void for_each_hoisted_result(Visitor visitor) {
    Lists::Hoisted::for_each([&](auto step) { step.for_each_result(visitor); });
  }

  // Calls `visitor(output, register)`.
  template <class Visitor>
  static __device__ __forceinline__ void for_each_yield(Visitor visitor) {
    visit_yields(typename Lists::Yields{}, visitor);
  }

 private:
  template <class StepList, class R, class Detours>
  static __device__ __forceinline__ int32_t run(Words words, R& registers, Detours detours) {
    int32_t error = 0;
    StepList::for_each([&](auto step) { step.template run<Described>(words, registers, error, detours); });
    return error;
  }

  template <int... kNumbers, class Visitor>
  static __device__ __forceinline__ void visit_yields(std::integer_sequence<int, kNumbers...>,
                                                      Visitor visitor) {
    int output = 0;
    ((kNumbers != kNoRegister ? visitor(output, kNumbers) : void(), ++output), ...);
  }
};

// One of `Described::kKind`'s operands, or at -1 its `upstream_values`, with each field a constant.
template <class Described, int kOperand>
struct KnownAccess {
  static constexpr bool kIsKnown = true;
  static constexpr gpu::Access kAccess =
      kOperand < 0 ? Described::kKind.upstream_values : Described::kKind.operands[kOperand];
  static constexpr DType dtype = kAccess.dtype;
  static constexpr Sum sum = kAccess.sum;
  static constexpr int data = kAccess.data, is_number = kAccess.is_number, is_position = kAccess.is_position,
                       size = kAccess.size, row_axes = kAccess.row_axes, column_axes = kAccess.column_axes,
                       axes = kAccess.axes, spacing = kAccess.spacing, run = kAccess.run,
                       straddled = kAccess.straddled, part = kAccess.part, parts = kAccess.parts,
                       partials = kAccess.partials;
};

template <class Described>
struct Specialised {
  static constexpr gpu::KernelKind kKind = Described::kKind;
  using T = std::conditional_t<kKind.in_double != 0, double, float>;
  using Index = std::conditional_t<kKind.wide_indices != 0, uint64_t, uint32_t>;
  static constexpr int kPack = kKind.pack, pack = kPack, piece = kKind.piece, walk = kKind.walk;
  static constexpr int row_threads = kKind.row_threads, holds_row = kKind.holds_row, across = kKind.across;
  static constexpr int kThreads = kKind.threads, threads = kThreads, runs = kKind.runs;
  static constexpr bool counts_mask = kKind.counts_mask();
  static constexpr int kSlots = kKind.formula.slots.count(), kOutputs = kKind.formula.slots.outputs();
  static constexpr int kRegisters = Described::kRegisters;

  // How many must fit a multiprocessor, which leaves a thread 96, 128, 168 or 255 registers. Told nothing,
  // ptxas spills to fit more, and told 1 it takes so many that too few loads are in flight. A wide block
  // leaves 128: only short programs in float32 have one.
  static constexpr int kBurdens = (kKind.in_double != 0) + (walk == gpu::kDownColumns);
  static constexpr bool kIsBurdened = kBurdens > 0 || kKind.formula.slots.parameters > 2;
  static constexpr int kResidentBlocks = kThreads > gpu::kThreads               ? gpu::kMostThreads / kThreads
                                         : kBurdens == 2                        ? 2
                                         : kIsBurdened                          ? 3
                                         : walk == gpu::kFlat && piece == kPack ? 5
                                                                                : 4;

  struct Parameters {
    uint64_t words[kKind.words];
  };

  static __device__ __forceinline__ KnownAccess<Described, -1> upstream_values() { return {}; }

  // Both call `visitor(number, access)` for each that the call has.
  template <class Visitor>
  static __device__ __forceinline__ void for_each_source(Visitor visitor) {
    visit_operands<0, 0, kSlots>(visitor);
  }
  template <class Visitor>
  static __device__ __forceinline__ void for_each_output(Visitor visitor) {
    visit_operands<kSlots, 0, kOutputs>(visitor);
  }

  template <class Visitor>
  static __device__ __forceinline__ void for_each_earlier_pass(Visitor visitor) {
    Described::EarlierPasses::for_each([&](auto lists) { visitor(KnownPass<Described, decltype(lists)>{}); });
  }
  static __device__ __forceinline__ KnownPass<Described, typename Described::LastPass> last_pass() {
    return {};
  }

  static __device__ __forceinline__ Slots slots() {
    constexpr Slots kOwn = kKind.formula.slots;
    return kOwn;
  }
  static __device__ __forceinline__ Fold fold(int output) {
    constexpr FormulaKind kFormula = kKind.formula;
    return {kFormula.is_maximum(output)};
  }
  static __device__ __forceinline__ void link(Words words, int slot, Source<T>& source) {
    constexpr FormulaKind kFormula = kKind.formula;
    apply_link(kFormula, words, slot, source);
  }

 private:
  template <int kFirst, int kNumber, int kCount, class Visitor>
  static __device__ __forceinline__ void visit_operands(Visitor visitor) {
    if constexpr (kNumber < kCount) {
      using Access = KnownAccess<Described, kFirst + kNumber>;
      if constexpr (Access::data != 0) visitor(kNumber, Access{});
      visit_operands<kFirst, kNumber + 1, kCount>(visitor);
    }
  }
};

}  // namespace fusednll::cuda
