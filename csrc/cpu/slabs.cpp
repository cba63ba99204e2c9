// Compiled once for each instruction set.
//
// A sweep goes through a slab in the order of memory, so it reads and writes in place. A register with a
// value for each row holds a tile more than the rows, going round them again, and a tile reads it from its
// own first row on.
//
// The threads of a crew share a slab's segments. After a sweep each adds up all the segments' sums, in order,
// and takes the steps on the rows' own values for itself.
#include "cpu/slabs.h"

#include <numeric>

#include "cpu/step_call.h"
#include "cpu/team.h"
#include "cpu/track_sums.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

// The team is cut into crews of one size. Threads that are left over only keep the others' barriers company.
struct Crew {
  Crew(const Launch& launch, int member, int members)
      : segments(launch.whole_rows->segments),
        size(smaller(threads_for_each_slab(launch.grid.blocks(), members), segments)),
        count(members / size),
        number(member / size),
        place(member % size) {}

  // The fewest that load all alike, unless there are so many rounds that an uneven last one costs less than
  // the barriers would.
  static int threads_for_each_slab(int64_t slabs, int members) {
    constexpr int kManyRounds = 4;
    return slabs >= kManyRounds * members ? 1 : members / std::gcd<int64_t>(members, slabs);
  }

  int first_segment(int of_place) const { return segments * of_place / size; }
  int own_segments() const { return first_segment(place + 1) - first_segment(place); }
  void wait() const { size > 1 ? cpu::wait_for_team() : void(); }

  const int segments, size, count, number, place;
};

struct Share {
  const Launch& launch;
  Crew crew;
  const void** workers;
};

class SlabWorker {
 public:
  explicit SlabWorker(const Share& share)
      : launch_(share.launch),
        plan_(*launch_.whole_rows),
        crew_(share.crew),
        mates_(share.workers + crew_.number * crew_.size),
        width_(plan_.width),
        elements_(launch_.grid.columns * width_),
        begin_(segment_begin(crew_.first_segment(crew_.place))),
        end_(segment_begin(crew_.first_segment(crew_.place + 1))),
        ahead_(launch_.grid) {
    for (int i = 0; i < plan_.action_count(); ++i) {
      if (plan_.actions[i].kind == Kind::kStep)
        states_[i].call.start(launch_.steps->steps[plan_.actions[i].number], launch_, zeros_);
    }
  }

  void lay_out(Arena& arena) {
    const int lanes = width_ + kTile + kSlack;
    Tile<float>* tiles = arena.take<Tile<float>>(plan_.tiles);
    for (int number = 0; number < kMaxRowRegisters; ++number) {
      const RowRegister& planned = plan_.registers[number];
      float*& buffer = buffers_[number];
      switch (planned.storage) {
        case Storage::kUnused: break;
        case Storage::kNumber: buffer = arena.take<float>(kWidth<float>); break;
        case Storage::kPerRow: buffer = arena.take<float>(lanes); break;
        case Storage::kTile: buffer = tiles[planned.tile].values; break;
        case Storage::kBatch:
          buffer = arena.take<float>((planned.is_kept ? end_ - begin_ : kTile) + kSlack);
          break;
      }
    }
    for (int i = 0; i < plan_.action_count(); ++i) {
      if (!plan_.actions[i].reduces()) continue;
      State& state = states_[i];
      state.lanes = arena.take<float>(lanes), state.totals = arena.take<double>(width_);
      state.of_segments = arena.take<float>(int64_t(crew_.own_segments()) * width_);
    }
  }

  void run(int64_t slab) {
    first_row_ = slab * width_, first_element_ = slab * elements_, sweeps_ = 0;
    const bool assumes = plan_.assumed_action >= 0;
    for_each_bit(launch_.steps->reads, [&](int slot) { read_row_values(slot); });
    for (int number = 0; number < plan_.phase_count; ++number) {
      const RowPhase& phase = plan_.phases[number];
      for (int i = phase.begin; i < phase.sweep_begin; ++i) run_on_row_values(plan_.actions[i], states_[i]);
      if (assumes && number == 0) {
        sweep_assuming_zero();
      } else if (phase.sweep_begin < phase.end && !(assumes && number == 1 && was_zero())) {
        sweep(phase);
      }
      crew_.wait();
      for_each_sum(phase, [&](int i, auto sums) { add_segments(i, sums); });
    }
    if (crew_.place == 0) for_each_bit(launch_.formula.outputs, [&](int output) { hand_over(output, slab); });
  }

  int32_t error() const { return error_; }

 private:
  using Kind = RowAction::Kind;
  using Storage = RowRegister::Storage;

  // So many terms in float32 keep a sum accurate.
  static constexpr int kTermsInLane = 16;

  // What an action keeps.
  struct State {
    StepCall<float> call;
    float *lanes, *of_segments;
    double* totals;
  };

  int64_t segment_begin(int segment) const { return std::min(segment * plan_.segment_size, elements_); }

  template <class Visitor>
  FUSEDNLL_INLINE void with_sums(int action, Visitor visitor) {
    const State& state = states_[action];
    if (plan_.actions[action].kind == Kind::kSum)
      return visitor(TrackSums<false>(width_, state.lanes, state.totals));
    visitor(TrackSums<true>(width_, state.lanes, state.totals));
  }

  template <class Visitor>
  FUSEDNLL_INLINE void for_each_sum(const RowPhase& phase, Visitor visitor) {
    for (int i = phase.sweep_begin; i < phase.end; ++i) {
      if (plan_.actions[i].reduces()) with_sums(i, [&](auto sums) { visitor(i, sums); });
    }
  }

  // Goes round the rows again, for as far as a sweep or a last pack reads.
  void spread(int number) {
    float* const values = buffers_[number];
    const int wanted = width_ + (plan_.registers[number].is_swept ? kTile : kWidth<float>);
    for (int done = width_; done < wanted; done *= 2)
      std::copy_n(values, smaller(done, wanted - done), values + done);
  }

  Stream row_values(int number, int row) const {
    const bool is_number = plan_.registers[number].storage == Storage::kNumber;
    return is_number ? Stream::uniform(buffers_[number]) : Stream::of(buffers_[number] + row);
  }

  void read_row_values(int slot) {
    if (plan_.registers[slot].storage == Storage::kNumber) read_number(launch_.sources[slot], buffers_[slot]);
    if (plan_.registers[slot].storage != Storage::kPerRow) return;
    read_tiles(plan_.sources[slot].starts, first_row_, width_, buffers_[slot]);
    spread(slot);
  }

  void run_on_row_values(const RowAction& action, State& state) {
    if (action.kind == Kind::kPick) return pick(action);
    for (int row = 0; row < width_; row += kTile)
      note(state.call.run([&](int number) { return row_values(number, row); }, smaller(width_ - row, kTile)));
    state.call.for_each_result([&](int result) { spread(result); });
  }

  void pick(const RowAction& action) {
    float* const values = buffers_[action.result];
    find_positions(action.number == kNoRegister ? Stream{} : row_values(action.number, 0), width_,
                   launch_.grid.columns, values);
    for (int row = 0; action.source != launch_.formula.slots.position() && row < width_; ++row) {
      Tile<float> element;
      read_tile(launch_.sources[action.source], first_element_ + int64_t(values[row]) * width_ + row, 1,
                element.values);
      values[row] = element.values[0];
    }
    spread(action.result);
  }

  // The first sweep takes the second along, which spares a pass over memory.
  void sweep_assuming_zero() {
    std::fill_n(buffers_[plan_.assumed_register], width_, 0.0f);
    spread(plan_.assumed_register);
    RowPhase both = plan_.phases[0];
    both.end = plan_.phases[1].end, both.sources |= plan_.phases[1].sources;
    sweep(both);
  }

  bool was_zero() const {
    return std::count(buffers_[plan_.assumed_register], buffers_[plan_.assumed_register] + width_, 0.0f) ==
           width_;
  }

  // Every other sweep starts with the segments that are still in the cache.
  void sweep(const RowPhase& phase) {
    const bool is_reversed = sweeps_++ % 2;
    const int64_t between_flushes = kTermsInLane * ((width_ - 1) / kTile + 1) * kTile;
    const bool has_steps = std::any_of(plan_.actions + phase.sweep_begin, plan_.actions + phase.end,
                                       [](const RowAction& action) { return action.kind == Kind::kStep; });
    for_each_sum(phase, [](int, auto sums) { sums.clear_lanes(); });
    for (int turn = 0; turn < crew_.own_segments(); ++turn) {
      const int64_t segment = is_reversed ? crew_.own_segments() - 1 - turn : turn;
      const int64_t begin = begin_ + segment * plan_.segment_size,
                    end = std::min(begin + plan_.segment_size, end_);
      for_each_sum(phase, [](int, auto sums) { sums.clear_totals(); });
      for (int64_t first = begin; first < end; first += kTile) {
        sweep_tile(phase, first, smaller(end - first, kTile), has_steps);
        if (first + kTile >= end || (first + kTile - begin) % between_flushes == 0)
          for_each_sum(phase, [](int, auto sums) { sums.flush(); });
      }
      for_each_sum(phase, [&](int i, auto) {
        std::copy_n(states_[i].totals, width_, states_[i].of_segments + segment * width_);
      });
    }
  }

  // `first` counts from the slab's start. The first step asks for the next tile's memory.
  void sweep_tile(const RowPhase& phase, int64_t first, int count, bool prefetches) {
    const int row = first % width_;
    const Extent next{first_element_ + first + count, prefetches ? smaller(end_ - first - count, kTile) : 0};
    for_each_bit(phase.sources, [&](int slot) {
      operands_[slot] = read_source(slot, first, count);
      ahead_.add(launch_.sources[slot], next);
    });
    for_each_bit(phase.outputs, [&](int output) {
      ahead_.add(launch_.outputs[output].view, next);
      const int number = plan_.output_registers[output];
      const Stream own = Stream::in_place<float>(launch_.outputs[output].view, first_element_ + first, count);
      operands_[number] = own.data ? own : Stream::of(buffers_[number]);
    });
    const auto find = [&](int number) FUSEDNLL_INLINE_LAMBDA {
      const RowRegister& planned = plan_.registers[number];
      if (!planned.varies_along) return row_values(number, row);
      if (planned.storage == Storage::kTile) return Stream::of(buffers_[number]);
      return planned.is_kept ? Stream::of(buffers_[number] + (first - begin_)) : operands_[number];
    };
    for (int i = phase.sweep_begin; i < phase.end; ++i) {
      const RowAction& action = plan_.actions[i];
      if (i == plan_.assumed_action) continue;
      if (action.kind == Kind::kStep)
        note(states_[i].call.run(find, count, ahead_.share_among(packs_in<float>(count))));
      if (action.kind == Kind::kCopy) copy_stream<float>(find(action.source), find(action.result), count);
      if (action.reduces()) with_sums(i, [&](auto sums) { sums.add(find(action.source), count, row); });
    }
    for_each_bit(phase.outputs, [&](int output) {
      const int number = plan_.output_registers[output];
      if (operands_[number].data == buffers_[number])
        write_tile(buffers_[number], first_element_ + first, count, launch_.outputs[output].view);
    });
  }

  // The slab's last pack is filled with the rows' last elements. Any other value would be one that no mask
  // drops.
  FUSEDNLL_INLINE Stream read_source(int slot, int64_t first, int count) {
    const View& view = launch_.sources[slot];
    const Stream own = Stream::in_place<float>(view, first_element_ + first, count);
    if (own.data) return own;
    float* const buffer = buffers_[slot];
    read_tile(view, first_element_ + first, count, buffer);
    if (const int missing = -count & (kWidth<float> - 1)) {
      const int distinct = smaller(width_, missing);
      read_tile(view, first_element_ + elements_ - width_, distinct, buffer + count);
      for (int i = count + distinct; i < count + missing; ++i) buffer[i] = buffer[i - width_];
    }
    return Stream::of(buffer);
  }

  template <class Sums>
  void add_segments(int action, Sums sums) {
    sums.clear_totals();
    for (int place = 0; place < crew_.size; ++place) {
      const float* terms = static_cast<const SlabWorker*>(mates_[place])->states_[action].of_segments;
      for (int segment = crew_.first_segment(place); segment < crew_.first_segment(place + 1); ++segment)
        sums.add_to_totals(std::exchange(terms, terms + width_));
    }
    const int result = plan_.actions[action].result;
    std::copy_n(states_[action].totals, width_, buffers_[result]);
    spread(result);
  }

  void hand_over(int output, int64_t slab) {
    const Output& out = launch_.outputs[output];
    if (out.sum == Sum::kNone) return;
    const float* const sums = buffers_[plan_.output_registers[output]];
    ResultWriter<float> writer;
    writer.start(out, out.sum == Sum::kPerRow ? first_row_ : 0);
    if (out.sum == Sum::kPerRow) {
      for (int row = 0; row < width_; ++row) writer.push(sums[row]);
    } else {
      const double total = std::accumulate(sums, sums + width_, 0.0);
      out.parts > 1 ? void(out.partials[slab] = total) : writer.push(total);
    }
    writer.flush();
  }

  FUSEDNLL_INLINE void note(int32_t error) { error_ = error > error_ ? error : error_; }

  const Launch& launch_;
  const WholeRows& plan_;
  const Crew crew_;
  const void* const* const mates_;  // The crew's workers.
  const int width_;
  const int64_t elements_, begin_, end_;  // Of a slab, and this thread's share of them.
  PrefetchList ahead_;
  int64_t first_row_, first_element_;
  int sweeps_;  // Of the present slab, so far.
  int32_t error_ = 0;
  float* buffers_[kMaxRowRegisters];
  Stream
      operands_[kMaxRowRegisters];  // The present tile of each source and output that varies along the rows.
  State states_[WholeRows::kMaxActions];
  ZerosApart zeros_;
};

}  // namespace

int32_t run_slabs(const Launch& launch, int member, int members, const void** workers) {
  const Crew crew(launch, member, members);
  SlabWorker* worker = thread_memory().worker.make<SlabWorker>(Share{launch, crew, workers});
  Arena& buffers = thread_memory().rows;
  if (worker && !buffers.provide([&](Arena& arena) { worker->lay_out(arena); })) worker = nullptr;
  workers[member] = worker;
  crew.wait();
  if (!worker || (crew.size > 1 && std::count(workers, workers + members, nullptr))) return cpu::kOutOfMemory;

  const int64_t slabs = launch.grid.blocks();
  for (int64_t first = 0; first < slabs; first += crew.count) {
    if (crew.number < crew.count && first + crew.number < slabs) {
      worker->run(first + crew.number);
    } else {
      for (int phase = 0; phase < launch.whole_rows->phase_count; ++phase) crew.wait();
    }
    crew.wait();  // Until the crew has read this thread's sums.
  }
  buffers.trim();
  return worker->error();
}

}  // namespace fusednll::FUSEDNLL_ISA
