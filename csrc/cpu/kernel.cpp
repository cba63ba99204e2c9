// The CPU kernel, compiled once for each instruction set: read a tile, evaluate it, write or sum it.
#include "cpu/kernel.h"

#include "cpu/arena.h"
#include "cpu/interleaved.h"
#include "cpu/shared_terms.h"
#include "cpu/slabs.h"
#include "cpu/sums.h"
#include "cpu/tile_program.h"
#include "cpu/whole_rows.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

template <class T>
class Worker {
 public:
  explicit Worker(const Launch& launch) : launch_(launch), ahead_(launch.grid), interleaved_(launch) {
    const Formula& formula = launch.formula;
    if (launch.steps) {
      program_.start(launch);
      sources_ = program_.registers, outputs_ = program_.outputs;
    } else {
      loops_ = find_loops<T>(launch);
      sources_ = streams_.sources, outputs_ = streams_.outputs;
      for (int i = 0; i < formula.slots.parameters; ++i)
        terms_[i].start(formula, i, loops_.record_terms, launch.grid);
    }
    for (int source = 0; source < formula.slots.count(); ++source) {
      if (launch.steps && !(launch.steps->reads >> source & 1)) continue;
      sources_[source] = readers_[source].start(launch.sources[source], launch.grid);
      varying_ |= uint32_t(!launch.sources[source].is_uniform()) << source;
    }
    is_straight_ = !launch.steps && !launch.grid.in_strips();
    for_each_bit(varying_, [&](int source) { is_straight_ &= is_stream(launch.sources[source]); });
    for_each_bit(formula.outputs, [&](int output) {
      const Output& out = launch.outputs[output];
      is_straight_ &= out.sum == Sum::kNone ? is_stream(out.view) : output == kLoss && out.sum == Sum::kTotal;
    });
  }

  void run(const Grid::Block& block) {
    const int64_t columns = launch_.grid.columns, width = block.column_end - block.column_begin;
    for_each_sum([&](int output) { sums_[output].start(launch_.outputs[output], block); });
    if (width == columns) {
      run_range(block.row_begin * columns, block.row_end * columns, {});
    } else {
      for (int64_t row = block.row_begin; row < block.row_end; ++row) {
        const int64_t begin = row * columns + block.column_begin;
        run_range(begin, begin + width,
                  {begin + columns, row + 1 < block.row_end ? smaller(width, kTile) : 0});
      }
    }
    for_each_sum([&](int output) { sums_[output].finish(); });
  }

  int32_t error() const { return error_; }

 private:
  static bool is_stream(const View& view) {
    return view.is_contiguous() && Stream::of_dtype<T>(view.data, view.dtype).data;
  }

  template <class Visitor>
  FUSEDNLL_INLINE void for_each_sum(Visitor visitor) {
    for (int output = 0; output < launch_.formula.slots.outputs(); ++output) {
      if (launch_.outputs[output].sum != Sum::kNone) visitor(output);
    }
  }

  void run_range(int64_t begin, int64_t end, Extent after) {
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t left = end - first - kTile;
      if (is_straight_ && first > begin && left >= 0) {
        step_straight_on();
        continue;
      }
      run_tile(first, smaller(end - first, kTile),
               left > 0 ? Extent{first + kTile, smaller(left, kTile)} : after);
    }
  }

  void run_tile(int64_t first, int count, Extent next) {
    for_each_bit(varying_, [&](int source) {
      sources_[source] = readers_[source].read(first, count, next, ahead_, launch_.steps);
    });
    for_each_bit(launch_.formula.outputs, [&](int output) {
      const Output& out = launch_.outputs[output];
      Stream& stream = outputs_[output] = {};
      if (output == kLoss && out.sum == Sum::kTotal && count % kWidth<T> == 0 && !launch_.steps) return;
      if (out.sum == Sum::kNone) stream = Stream::in_place<T>(out.view, first, count);
      if (stream.data)
        return launch_.steps ? ahead_.add(out.view, next) : ahead_.add_unless_streaming(out.view, next);
      stream = Stream::of(output_tiles_[output].values);
      if (out.sum == Sum::kNone) ahead_.add(out.view, {first, count});
    });

    note(launch_.steps ? program_.run(readers_, first, count, ahead_) : run_family(first, count));

    if (interleaved_.outputs) interleaved_.write(output_tiles_, first, count);
    for_each_bit(launch_.formula.outputs & ~interleaved_.outputs, [&](int output) {
      const T* values = output_tiles_[output].values;
      if (outputs_[output].data != values) return;
      const Output& out = launch_.outputs[output];
      out.sum == Sum::kNone ? write_tile(values, first, count, out.view) : sums_[output].add(values, count);
    });
  }

  // To the whole tile after the latest. Finding each operand anew would be a sixth of a cheap loss's time.
  // The latest loop and terms still hold, since only uniform parameters have terms here, and nothing is
  // prefetched. A summed loss has no stream.
  FUSEDNLL_INLINE void step_straight_on() {
    const auto advance = [](Stream& stream, const View& view) {
      if (stream.data) stream.data = static_cast<char*>(stream.data) + kTile * size_of(view.dtype);
    };
    for_each_bit(varying_, [&](int source) { advance(sources_[source], launch_.sources[source]); });
    for_each_bit(launch_.formula.outputs,
                 [&](int output) { advance(outputs_[output], launch_.outputs[output].view); });
    note(call_loop(kTile));
  }

  FUSEDNLL_INLINE int32_t run_family(int64_t first, int count) {
    bool has_terms = false;
    for (int i = 0; i < launch_.formula.slots.parameters; ++i) {
      streams_.terms[i] = terms_[i].find(readers_[i], streams_.sources[i], first, count);
      has_terms |= streams_.terms[i].known != 0;
    }
    streams_.ahead = ahead_.share_among(packs_in<T>(count));
    loop_ = has_terms ? loops_.with_terms : loops_.plain;
    return call_loop(count);
  }

  FUSEDNLL_INLINE int32_t call_loop(int count) {
    const TileResult result = loop_(launch_, streams_, count);
    if (launch_.outputs[kLoss].sum == Sum::kTotal) sums_[kLoss].add_to_total(result.loss);
    return result.error;
  }

  FUSEDNLL_INLINE void note(int32_t error) { error_ = error > error_ ? error : error_; }

  const Launch& launch_;
  bool is_straight_;  // Every operand that varies is read or written in place, in one piece.
  int32_t error_ = 0;
  uint32_t varying_ = 0;        // A bit for each source that is read for every tile.
  Stream *sources_, *outputs_;  // The family's or the program's.
  FormulaLoops<T> loops_;
  TileFunction loop_;  // The latest tile's.
  TileStreams streams_{};
  PrefetchList ahead_;
  Interleaved<T> interleaved_;
  SourceReader<T> readers_[kMaxSlots];
  SharedTerms<T> terms_[kMaxParameters];
  TileProgram<T> program_;
  Tile<T> output_tiles_[kMaxOutputs];
  BlockSum<T> sums_[kMaxOutputs];
};

template <class T>
int32_t run_blocks(const Launch& launch, int64_t begin, int64_t end) {
  if (launch.whole_rows) return run_whole_rows<T>(launch, begin, end);
  Worker<T>* worker = thread_memory().worker.make<Worker<T>>(launch);
  if (!worker) return cpu::kOutOfMemory;
  for (int64_t block = begin; block < end; ++block) worker->run(launch.grid.block(block));
  return worker->error();
}

}  // namespace

#define FUSEDNLL_QUOTED(word) #word
#define FUSEDNLL_VALUE_OF(macro) FUSEDNLL_QUOTED(macro)

extern const cpu::Kernel kKernel{
    FUSEDNLL_VALUE_OF(FUSEDNLL_ISA),
    [](const Launch& launch, int64_t begin, int64_t end) {
      return (launch.in_double ? run_blocks<double> : run_blocks<float>)(launch, begin, end);
    },
    run_slabs,
    [](const Launch& launch, const Output& output) {
      (launch.in_double ? add_partials<double> : add_partials<float>)(output);
    },
};

}  // namespace fusednll::FUSEDNLL_ISA
