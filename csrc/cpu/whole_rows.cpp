// Compiled once for each instruction set.
#include "cpu/whole_rows.h"

#include "cpu/line_queue.h"
#include "cpu/row_registers.h"
#include "cpu/row_terms.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

template <class T>
class RowWorker {
 public:
  explicit RowWorker(const Launch& launch)
      : launch_(launch), plan_(*launch.whole_rows), registers_(launch), batch_(registers_.batch) {
    for (int i = 0; i < plan_.action_count(); ++i) {
      const RowAction& action = plan_.actions[i];
      if (action.kind == Kind::kStep)
        states_[i].call.start(launch.steps->steps[action.number], launch, zeros_);
    }
    for_each_swept_step([&](int i) { sweeps_a_family_ |= states_[i].call.is_family(); });
    choose_prefetchers();
  }

  void lay_out(Arena& arena) {
    registers_.lay_out(arena);
    for (int phase = 0; phase < plan_.phase_count; ++phase) {
      for (int i = plan_.phases[phase].sweep_begin; i < plan_.phases[phase].end; ++i) {
        const RowAction& action = plan_.actions[i];
        if (action.kind == Kind::kStep) lay_out_terms(action, states_[i], arena);
        if (action.reduces()) states_[i].sums = arena.take<T>(3 * registers_.period);
        if (action.kind == Kind::kColumnSum) columns_[action.number] = arena.take<double>(batch_.pitch);
      }
    }
    for_each_swept_step([&](int i) { lay_out_link(i, arena); });
  }

  // The thread's blocks go on to `last_row`.
  void run(const Grid::Block& block, int64_t last_row) {
    for_each_output([&](int output, const Output& out) {
      totals_[output] = 0;
      if (out.sum == Sum::kPerColumn) std::fill_n(columns_[output], batch_.padded, 0);
    });
    const int size = plan_.width * plan_.groups;
    for (int64_t row = block.row_begin; row < block.row_end; row += size) {
      const Rows rows{row, smaller(block.row_end - row, size)};
      const Rows next{row + rows.count, smaller(last_row - row - rows.count, size)};
      if (prefetchers_) queue_lines(rows, next);
      run_batch(rows, /*has_next=*/next.count > 0);
    }
    for_each_output([&](int output, const Output& out) {
      if (out.sum == Sum::kTotal || out.sum == Sum::kPerColumn) finish_sums(output, block);
    });
  }

  int32_t error() const { return error_; }

 private:
  using Kind = RowAction::Kind;

  // What an action keeps.
  struct State {
    StepCall<T> call;
    bool prefetches;
    int term_count;
    RowTerms<T> terms[kMaxParameters];
    int linked;  // The parameter that `link` is for, or -1.
    KeptLink<T> link;
    T* sums;
  };

  bool is_due(const RowAction& action) const { return action.repeats || is_first_batch_; }

  template <class Visitor>
  FUSEDNLL_INLINE void for_each_output(Visitor visitor) {
    for_each_bit(launch_.formula.outputs, [&](int output) { visitor(output, launch_.outputs[output]); });
  }

  template <class Visitor>
  void for_each_swept_step(Visitor visitor) {
    for (int phase = 0; phase < plan_.phase_count; ++phase) {
      for (int i = plan_.phases[phase].sweep_begin; i < plan_.phases[phase].end; ++i) {
        if (plan_.actions[i].kind == Kind::kStep) visitor(i);
      }
    }
  }

  void lay_out_terms(const RowAction& action, State& state, Arena& arena) {
    const Step& step = launch_.steps->steps[action.number];
    state.term_count = 0, state.linked = -1;
    for (int i = 0; state.call.is_family() && action.repeats && i < step.formula.slots.parameters; ++i) {
      if (!step.formula.has(i)) continue;
      const RowRegister& source = plan_.registers[step.sources[i]];
      if (source.varies_along && source.varies_across) continue;
      state.terms[state.term_count++].start(i, source, batch_.elements, arena);
    }
  }

  void lay_out_link(int keeper, Arena& arena) {
    const Step& stage = launch_.steps->steps[plan_.actions[keeper].number];
    if (states_[keeper].call.is_family() || !keeps_link(stage) || !stage.formula.has(0)) return;
    const RowRegister& source = plan_.registers[stage.sources[0]];
    if (!source.varies_along || !source.varies_across) return;
    for_each_swept_step([&](int i) {
      State &first = states_[keeper], &later = states_[i];
      if (i < keeper || !later.call.is_family() || later.linked >= 0) return;
      later.linked = parameter_sharing_link(stage, launch_.steps->steps[plan_.actions[i].number]);
      if (later.linked < 0) return;
      if (std::exchange(first.linked, 0) < 0) first.link.start(plan_.groups, batch_.elements, arena);
      later.link = first.link;
    });
  }

  // Families take the longest, so where a sweep has some, stages are left alone.
  void choose_prefetchers() {
    for (int i = 0; i < plan_.action_count(); ++i) states_[i].prefetches = false;
    if (launch_.grid.rows * launch_.grid.columns < kBeyondL2) return;
    for_each_swept_step([&](int i) {
      states_[i].prefetches = plan_.actions[i].repeats && states_[i].call.is_family() == sweeps_a_family_;
      prefetchers_ += states_[i].prefetches;
    });
  }

  // A batch's outputs are written last, and its sources read first.
  void queue_lines(Rows rows, Rows next) {
    lines_.clear();
    for_each_output([&](int output, const Output& out) {
      if (out.sum == Sum::kNone) lines_.add(plan_.outputs[output], rows, batch_.length);
    });
    for_each_bit(launch_.steps->reads, [&](int slot) {
      if (plan_.registers[slot].varies_across) lines_.add(plan_.sources[slot], next, batch_.length);
    });
    lines_.share_among(int64_t(prefetchers_) * plan_.groups * packs_in<T>(batch_.elements));
  }

  // A family would check the values that follow a row, under that row's mask.
  void run_batch(Rows rows, bool has_next) {
    for_each_bit(launch_.steps->reads, [&](int slot) {
      if (plan_.registers[slot].varies_across || is_first_batch_)
        registers_.read(slot, launch_.sources[slot], rows, has_next && !sweeps_a_family_);
    });
    for_each_output([&](int output, const Output& out) {
      if (out.sum == Sum::kNone)
        registers_.use_in_place(plan_.output_registers[output], plan_.outputs[output], rows, has_next);
    });
    for (int number = 0; number < plan_.phase_count; ++number) run_phase(plan_.phases[number], rows);
    for_each_output([&](int output, const Output& out) { hand_over(output, out, rows); });
    is_first_batch_ = false;
  }

  void run_phase(const RowPhase& phase, Rows rows) {
    for (int i = phase.begin; i < phase.sweep_begin; ++i) {
      const RowAction& action = plan_.actions[i];
      if (!is_due(action)) continue;
      if (action.kind == Kind::kPick) {
        registers_.pick(action.source, action.number, action.result, rows);
        continue;
      }
      StepCall<T>& call = states_[i].call;
      note(call.run([&](int number) { return registers_.of_rows(number); }, registers_.row_lanes(rows)));
      call.for_each_result([&](int result) { registers_.spread(result, rows.count); });
    }
    for (int group = 0; group < (plan_.width == 1 ? rows.count : 1); ++group) {
      for (int first = 0; first < batch_.elements; first += kTile) {
        for (int i = phase.sweep_begin; i < phase.end; ++i) {
          if (is_due(plan_.actions[i])) sweep_tile(plan_.actions[i], states_[i], rows, group, first);
        }
      }
    }
    for (int i = phase.sweep_begin; i < phase.end; ++i) {
      const RowAction& action = plan_.actions[i];
      if (!action.reduces() || !is_due(action)) continue;
      registers_.pad_rows(action.result, rows.count);
      registers_.spread(action.result, rows.count);
    }
  }

  FUSEDNLL_INLINE void sweep_tile(const RowAction& action, State& state, Rows rows, int group, int first) {
    // A tile of a plane ends with the batch's rows.
    const int count = plan_.width == kTile && action.repeats ? packs_in<T>(rows.count) * kWidth<T>
                                                             : smaller(batch_.elements - first, kTile);
    const auto find = [&](int number)
                          FUSEDNLL_INLINE_LAMBDA { return registers_.tile(number, group, first); };
    switch (action.kind) {
      case Kind::kStep: {
        if (state.linked >= 0) state.call.set_terms(state.linked, state.link.terms(group, first));
        for (int i = 0; i < state.term_count; ++i) {
          const int source = launch_.steps->steps[action.number].sources[state.terms[i].parameter()];
          state.terms[i].hand_to(state.call, find(source), first, count, is_first_batch_ && group == 0);
        }
        return note(
            state.call.run(find, count, state.prefetches ? lines_.take(packs_in<T>(count)) : CacheLines{}));
      }
      case Kind::kPick: return;
      case Kind::kSum: return reduce<RowSums<T, false>>(action, state, group, first, count);
      case Kind::kMaximum: return reduce<RowSums<T, true>>(action, state, group, first, count);
      case Kind::kCopy: return copy_stream<T>(find(action.source), find(action.result), count);
      case Kind::kColumnSum:
        return add_to_columns<T>(find(action.source), count, rows.count, plan_.width,
                                 columns_[action.number] + first);
    }
  }

  template <class Sums>
  FUSEDNLL_INLINE void reduce(const RowAction& action, State& state, int group, int first, int count) {
    const bool is_last = first + kTile >= batch_.elements;
    Sums::add(registers_.tile(action.source, group, first), count, first / kTile, is_last, registers_.period,
              state.sums);
    if (!is_last) return;
    T* results = registers_.row_values(action.result);
    if (plan_.width == 1) return void(results[group] = Sums::finish_one(state.sums));
    Sums::finish(plan_.width, state.sums);
    for (int i = 0; i < plan_.width; i += kLanes<T>) store(results + i, load<Vector<T>>(state.sums + i));
  }

  void hand_over(int output, const Output& out, Rows rows) {
    const int number = plan_.output_registers[output];
    if (out.sum == Sum::kNone) registers_.write(number, out.view, plan_.outputs[output], rows);
    if (out.sum == Sum::kTotal) totals_[output] += sum_run(registers_.row_values(number), rows.count);
    if (out.sum == Sum::kPerRow) {
      Tile<T> scaled;
      const T* sums = registers_.row_values(number);
      for (int row = 0; row < rows.count; ++row) scaled.values[row] = sums[row] * out.scale;
      write_tile(scaled.values, rows.first, rows.count, out.view);
    }
  }

  void finish_sums(int output, const Grid::Block& block) {
    const Output& out = launch_.outputs[output];
    double* sums = out.sum == Sum::kTotal ? totals_ + output : columns_[output];
    for (int i = 0; out.sum == Sum::kPerColumn && plan_.width > 1 && i < batch_.length; ++i) {
      sums[i] = sum_run(sums + i * plan_.width, plan_.width);
    }
    if (out.parts > 1) return void(std::copy_n(sums, out.results, out.partials + block.number * out.results));
    ResultWriter<T> writer;
    writer.start(out, 0);
    for (int i = 0; i < out.results; ++i) writer.push(sums[i]);
    writer.flush();
  }

  FUSEDNLL_INLINE void note(int32_t error) { error_ = error > error_ ? error : error_; }

  const Launch& launch_;
  const WholeRows& plan_;
  RowRegisters<T> registers_;
  const Batch<T>& batch_;
  bool is_first_batch_ = true, sweeps_a_family_ = false;
  int32_t error_ = 0;
  int prefetchers_ = 0;
  double totals_[kMaxOutputs];
  double* columns_[kMaxOutputs];
  State states_[WholeRows::kMaxActions];
  LineQueue lines_;
  ZerosApart zeros_;
};

}  // namespace

template <class T>
int32_t run_whole_rows(const Launch& launch, int64_t begin, int64_t end) {
  if (begin == end) return 0;
  RowWorker<T>* worker = thread_memory().worker.make<RowWorker<T>>(launch);
  Arena& buffers = thread_memory().rows;
  if (!worker || !buffers.provide([&](Arena& arena) { worker->lay_out(arena); })) return cpu::kOutOfMemory;
  const int64_t last_row = launch.grid.block(end - 1).row_end;
  for (int64_t block = begin; block < end; ++block) worker->run(launch.grid.block(block), last_row);
  buffers.trim();
  return worker->error();
}

template int32_t run_whole_rows<float>(const Launch&, int64_t, int64_t);
template int32_t run_whole_rows<double>(const Launch&, int64_t, int64_t);

}  // namespace fusednll::FUSEDNLL_ISA
