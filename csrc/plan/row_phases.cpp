#include "plan/row_phases.h"

#include <algorithm>

#include "plan/buffer_numbers.h"
#include "stages/all.h"

namespace fusednll {
namespace {

using Kind = RowAction::Kind;
using Storage = RowRegister::Storage;

class Planner {
 public:
  Planner(const Launch& launch, Steps& steps, WholeRows& rows)
      : launch_(launch), steps_(steps), rows_(rows), registers_(rows.registers) {
    std::fill_n(registers_, kMaxRowRegisters, RowRegister{});
    for (int slot = 0; slot < launch.formula.slots.count(); ++slot) {
      if (steps.reads >> slot & 1) add_source(slot);
    }
    for (int i = 0; i < steps.count; ++i) add_step(i);
    for (int output = 0; output < launch.formula.slots.outputs(); ++output) {
      if (launch.formula.wants(output)) add_output(output);
    }
    put_in_order();
    rows.assumed_action = rows.assumed_register = -1;
    if (rows.segments && rows.phase_count > 1) find_assumption(rows.phases[1]);
    RowRegister& position = registers_[launch.formula.slots.position()];
    if (!position.is_swept) position.storage = Storage::kUnused;  // A pick knows its own.
    assign_tiles();
  }

 private:
  struct Planned {
    RowAction action;
    int phase;
    bool is_swept;
  };

  template <class Visitor>
  void for_each_source(const RowAction& action, Visitor visitor) const {
    if (action.kind == Kind::kPick && action.number != kNoRegister) visitor(action.number);
    if (action.kind != Kind::kStep) return visitor(action.source);
    const Step& step = steps_.steps[action.number];
    for (uint32_t left = step.formula.sources; left; left &= left - 1)
      visitor(step.sources[__builtin_ctz(left)]);
  }

  template <class Visitor>
  void for_each_result(const RowAction& action, Visitor visitor) const {
    if (action.kind == Kind::kColumnSum) return;
    if (action.kind != Kind::kStep) return visitor(action.result);
    const Step& step = steps_.steps[action.number];
    for (uint32_t left = step.formula.outputs; left; left &= left - 1)
      visitor(step.results[__builtin_ctz(left)]);
  }

  void add_source(int slot) {
    const bool along = rows_.sources[slot].step != 0;
    // A slab keeps nothing from one sweep for the next slab's.
    const bool across = !rows_.sources[slot].starts.is_uniform() || (along && rows_.segments);
    registers_[slot] = {along    ? Storage::kBatch
                        : across ? Storage::kPerRow
                                 : Storage::kNumber,
                        along, across};
  }

  void add_step(int number) {
    Step& step = steps_.steps[number];
    if (step.kind == StepKind::kStage) narrow_to_one_position(step);
    const Kind kind = !step.is_reduction()          ? Kind::kStep
                      : step.kind == StepKind::kSum ? Kind::kSum
                                                    : Kind::kMaximum;
    add({kind, false, int16_t(number), int16_t(step.sources[0]), int16_t(step.results[0])});
  }

  // A stage that has a term at just one position, and is only summed along the row, need only run there. What
  // it adds that term to is summed first.
  void narrow_to_one_position(Step& step) {
    int only_at = kAnywhere, added_to = -1;
    Stages::visit(step.formula.family,
                  [&](auto stage) { only_at = stage.kOnlyAt, added_to = stage.kAddedTo; });
    if (only_at == kAnywhere || !is_only_summed(step.results[0])) return;
    const int inputs = step.formula.slots.parameters;
    if (next_pick_ + inputs > kMaxRowRegisters) return;
    const auto is_picked = [&](int i) {
      return i != added_to && step.formula.has(i) && registers_[step.sources[i]].varies_along;
    };
    for (int i = 0; i < inputs; ++i) {  // Only the operands are at hand between the sweeps.
      if (is_picked(i) && (i == only_at || step.sources[i] >= launch_.formula.slots.count())) return;
    }
    const int16_t positions = only_at == kAtStart ? kNoRegister : step.sources[only_at];
    for (int i = 0; i < inputs; ++i) {
      if (i != added_to && !is_picked(i)) continue;
      add({i == added_to ? Kind::kSum : Kind::kPick, false, positions, int16_t(step.sources[i]), next_pick_});
      step.sources[i] = next_pick_++;
    }
    is_row_sum_[step.results[0]] = true;
  }

  bool is_only_summed(int number) const {
    for (const Step& step : steps_) {
      if (std::count(step.sources, step.sources + step.formula.slots.count(), number)) return false;
    }
    for (int output = 0; output < launch_.formula.slots.outputs(); ++output) {
      const Sum sum = launch_.outputs[output].sum;
      if (steps_.outputs[output] == number && sum != Sum::kPerRow && sum != Sum::kTotal) return false;
    }
    return true;
  }

  void add_output(int output) {
    const int16_t source = steps_.outputs[output], own = kMaxRegisters + output;
    RowRegister& result = registers_[source];
    rows_.output_registers[output] = is_row_sum_[source] ? source : own;
    if (is_row_sum_[source]) return;
    switch (launch_.outputs[output].sum) {
      case Sum::kPerColumn: return add({Kind::kColumnSum, true, int16_t(output), source});
      case Sum::kPerRow:
      case Sum::kTotal: return add({Kind::kSum, false, 0, source, own});
      case Sum::kNone: elementwise_ |= 1u << output;
    }
    // Its step may write straight to the tensor, and round, only if nothing else needs the register.
    const auto& all = steps_.outputs;
    if (result.storage == Storage::kTile && !result.is_swept &&
        std::count(all, all + kMaxOutputs, source) == 1) {
      result.storage = Storage::kBatch;
      rows_.output_registers[output] = source;
    } else {
      add({Kind::kCopy, true, 0, source, own});
    }
  }

  // Each action goes in the first phase that has its sources. But an operand's sum joins the action before,
  // whose arithmetic hides the wait for that memory.
  void add(RowAction action) {
    const bool sums_operand = action.kind == Kind::kSum && action.source < launch_.formula.slots.count();
    int phase = sums_operand && count_ ? planned_[count_ - 1].phase : 0;
    bool is_swept = action.kind > Kind::kPick;
    for_each_source(action, [&](int source) {
      phase = std::max(phase, ready_[source]);
      is_swept |= registers_[source].varies_along && action.kind != Kind::kPick;
      action.repeats |= registers_[source].varies_across;
    });
    for_each_source(action, [&](int source) {
      RowRegister& read = registers_[source];
      read.is_swept |= is_swept;
      if (read.storage == Storage::kTile && ready_[source] < phase)
        read.storage = Storage::kBatch, read.is_kept = true;
    });
    const bool along = is_swept && !action.reduces();
    const bool is_whole = !action.repeats || action.kind == Kind::kCopy;
    for_each_result(action, [&](int result) {
      registers_[result] = {!along     ? Storage::kPerRow
                            : is_whole ? Storage::kBatch
                                       : Storage::kTile,
                            along, action.repeats};
      ready_[result] = phase + action.reduces();
    });
    planned_[count_++] = {action, phase, is_swept};
  }

  void put_in_order() {
    int placed = 0;
    const auto place = [&](int phase, bool is_swept) {
      for (int i = 0; i < count_; ++i) {
        if (planned_[i].phase == phase && planned_[i].is_swept == is_swept)
          rows_.actions[placed++] = planned_[i].action;
      }
      return placed;
    };
    for (int& phase = rows_.phase_count = 0; placed < count_; ++phase) {
      rows_.phases[phase] = {placed, place(phase, false), place(phase, true)};
      find_operands(rows_.phases[phase]);
    }
  }

  // A wrong one must leave no trace, so the sweep may neither write an output nor check a domain.
  void find_assumption(const RowPhase& second) {
    if (second.sweep_begin != second.begin + 1 || second.outputs) return;
    const Step* stage = stage_of(rows_.actions[second.begin]);
    bool holds = false;
    if (stage) Stages::visit(stage->formula.family, [&](auto each) { holds = each.kIsUsuallyZero; });
    for (int i = second.sweep_begin; holds && i < second.end; ++i) {
      holds = rows_.actions[i].reduces() || stage_of(rows_.actions[i]);
      for_each_source(rows_.actions[i], [&](int source) {
        holds &= ready_[source] == 0 || registers_[source].varies_along || source == stage->results[0];
      });
    }
    if (holds) rows_.assumed_action = second.begin, rows_.assumed_register = stage->results[0];
  }

  // Null if it is another kind of action.
  const Step* stage_of(const RowAction& action) const {
    const bool is_stage = action.kind == Kind::kStep && steps_.steps[action.number].kind == StepKind::kStage;
    return is_stage ? &steps_.steps[action.number] : nullptr;
  }

  void find_operands(RowPhase& phase) const {
    const Slots slots = launch_.formula.slots;
    for (int i = phase.sweep_begin; i < phase.end; ++i) {
      for_each_source(rows_.actions[i], [&](int source) {
        if (source < slots.count() && registers_[source].varies_along) phase.sources |= 1u << source;
      });
      for_each_result(rows_.actions[i], [&](int result) {
        for (uint32_t left = elementwise_; left; left &= left - 1) {
          if (rows_.output_registers[__builtin_ctz(left)] == result) phase.outputs |= left & -left;
        }
      });
    }
  }

  void assign_tiles() {
    int last_reader[kMaxRowRegisters];
    for (int i = 0; i < count_; ++i)
      for_each_source(rows_.actions[i], [&](int source) { last_reader[source] = i; });
    BufferNumbers numbers;
    for (int i = 0; i < count_; ++i) {
      for_each_result(rows_.actions[i], [&](int result) {
        if (registers_[result].storage == Storage::kTile) registers_[result].tile = numbers.take();
      });
      for_each_source(rows_.actions[i], [&](int source) {
        if (registers_[source].storage != Storage::kTile || last_reader[source] != i) return;
        numbers.give_back(registers_[source].tile);
        last_reader[source] = -1;  // A step may read a register twice.
      });
    }
    rows_.tiles = numbers.count();
  }

  const Launch& launch_;
  Steps& steps_;
  WholeRows& rows_;
  RowRegister* const registers_;
  int ready_[kMaxRowRegisters] = {};  // The first phase that has each register.
  Planned planned_[WholeRows::kMaxActions];
  int count_ = 0;
  uint32_t elementwise_ = 0;  // A bit for each such output.
  bool is_row_sum_[kMaxRegisters] = {};
  int16_t next_pick_ = kMaxRegisters + kMaxOutputs;
};

}  // namespace

void plan_phases(const Launch& launch, Steps& steps, WholeRows& rows) { Planner{launch, steps, rows}; }

}  // namespace fusednll
