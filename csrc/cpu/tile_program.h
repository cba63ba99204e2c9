// Takes one tile through a program's steps. What lies between them stays in L1.
#pragma once

#include "cpu/shared_terms.h"
#include "cpu/step_call.h"
#include "plan/buffer_numbers.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class TileProgram {
 public:
  void start(const Launch& launch) {
    steps_ = launch.steps, wanted_ = launch.formula.outputs, slots_ = launch.formula.slots.count();
    launch_ = &launch, joined_ = launch.joined ? *static_cast<const JoinedLoop<T>*>(launch.joined) : nullptr;
    shared_count_ = 0;
    for (int i = 0; i < steps_->count; ++i) {
      StepCall<T>& call = calls_[i];
      call.start(steps_->steps[i], launch, zeros_);
      if (call.is_family()) share_terms(i, launch);
    }
    assign_buffers();
    choose_prefetchers();
  }

  // Takes the slots' `registers`, which `readers` gave, to `outputs`. Returns an `error_code`, or 0.
  int32_t run(const SourceReader<T>* readers, int64_t first, int count, PrefetchList& ahead) {
    for (int i = 0; i < shared_count_; ++i) {
      Shared& shared = shared_[i];
      const int slot = steps_->steps[shared.step].sources[shared.parameter];
      calls_[shared.step].set_terms(shared.parameter,
                                    shared.terms.find(readers[slot], registers[slot], first, count));
    }
    if (joined_ &&
        joined_({launch_, calls_, registers, outputs, ahead.share_among(packs_in<T>(count)), count}))
      return 0;
    CacheLines lines = ahead.share_among(packs_in<T>(count) * __builtin_popcountll(prefetchers_));
    int32_t error = 0;
    for (int i = 0; i < steps_->count; ++i) {
      StepCall<T>& call = calls_[i];
      bool is_uniform = true;
      call.for_each_source([&](int source) { is_uniform &= registers[source].is_uniform(); });
      call.for_each_result([&](int result) { registers[result] = destination(uses_[result], is_uniform); });
      const int32_t own =
          call.run([&](int number) { return registers[number]; }, is_uniform ? kWidth<T> : count,
                   prefetchers_ >> i & 1 ? lines : CacheLines{});
      if (prefetchers_ >> i & 1) lines.next += packs_in<T>(count) * lines.for_each_pack;
      error = own > error ? own : error;
    }
    for_each_bit(wanted_, [&](int output) {
      const Stream from = registers[steps_->outputs[output]];
      if (from.data != outputs[output].data) copy_stream<T>(from, outputs[output], count);
    });
    return error;
  }

  Stream registers[kMaxRegisters], outputs[kMaxOutputs];

 private:
  static constexpr int kNone = -1;

  struct Use {
    int last_reader;  // A step.
    int output;       // One that it is.
    int buffer;
  };

  struct Shared {
    int step, parameter;
    SharedTerms<T> terms;
  };

  // Families take the longest, so they hide the wait for memory best.
  void choose_prefetchers() {
    prefetchers_ = 0;
    for (int i = 0; i < steps_->count && __builtin_popcountll(prefetchers_) < kWidth<T>; ++i) {
      prefetchers_ |= uint64_t(calls_[i].is_family()) << i;
    }
    if (!prefetchers_) prefetchers_ = 1;
  }

  void share_terms(int step, const Launch& launch) {
    const Formula& formula = calls_[step].formula();
    for (int i = 0; i < formula.slots.parameters && shared_count_ < kMaxParameters; ++i) {
      const int slot = steps_->steps[step].sources[i];
      if (slot == kNoRegister || slot >= slots_ || launch.sources[slot].is_contiguous()) continue;
      Shared& shared = shared_[shared_count_++];
      shared.step = step, shared.parameter = i;
      shared.terms.start(formula, i, calls_[step].recorder(), launch.grid);
    }
  }

  void assign_buffers() {
    for (int i = 0; i < steps_->count; ++i) {
      calls_[i].for_each_result([&](int result) { uses_[result] = {kNone, kNone}; });
      calls_[i].for_each_source([&](int source) { uses_[source].last_reader = i; });
    }
    for_each_bit(wanted_, [&](int output) { uses_[steps_->outputs[output]].output = output; });
    BufferNumbers numbers;
    for (int i = 0; i < steps_->count; ++i) {
      calls_[i].for_each_result([&](int result) { uses_[result].buffer = numbers.take(); });
      bool is_given_back[kMaxRegisters] = {};  // A step may read a register twice.
      calls_[i].for_each_source([&](int source) {
        const Use& use = uses_[source];
        if (source < slots_ || use.last_reader != i || use.output != kNone) return;
        if (!std::exchange(is_given_back[source], true)) numbers.give_back(use.buffer);
      });
    }
  }

  // An output is written where it belongs, unless that would round it before it is used again.
  FUSEDNLL_INLINE Stream destination(const Use& use, bool is_uniform) {
    T* const own = buffers_[use.buffer].values;
    if (is_uniform) return Stream::uniform(own);
    const bool is_direct = use.output != kNone && (use.last_reader == kNone ||
                                                   outputs[use.output].kind == Stream::Kind::kComputeType);
    return is_direct ? outputs[use.output] : Stream::of(own);
  }

  const Evaluation* launch_;
  JoinedLoop<T> joined_;
  const Steps* steps_;
  uint32_t wanted_;
  int slots_, shared_count_;
  uint64_t prefetchers_;  // A bit for each step.
  Use uses_[kMaxRegisters];
  StepCall<T> calls_[kMaxSteps];
  ZerosApart zeros_;
  Tile<T> buffers_[kMaxRegisters];
  Shared shared_[kMaxParameters];
};

}  // namespace fusednll::FUSEDNLL_ISA
