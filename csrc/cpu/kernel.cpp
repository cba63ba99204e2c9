// The CPU kernel, compiled once for each instruction set: read a tile, evaluate it, write or sum it.
#include "cpu/kernel.h"

#include <memory>
#include <new>

#include "cpu/shared_terms.h"
#include "cpu/sums.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

template <class T>
class Worker {
 public:
  explicit Worker(const Launch& launch)
      : launch_(launch), loops_(find_loops<T>(launch)), ahead_(launch.grid) {
    for (int i = 0; i < launch.formula.slots.parameters; ++i) terms_[i].start(launch, i, loops_.record_terms);
    for (int source = 0; source < launch_.formula.slots.count(); ++source) {
      streams_.sources[source] = readers_[source].start(launch.sources[source], launch.grid);
    }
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
  template <class Visitor>
  FUSEDNLL_INLINE void for_each_sum(Visitor visitor) {
    for (int output = 0; output < launch_.formula.slots.outputs(); ++output) {
      if (launch_.outputs[output].sum != Sum::kNone) visitor(output);
    }
  }

  void run_range(int64_t begin, int64_t end, Extent after) {
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t left = end - first - kTile;
      run_tile(first, smaller(end - first, kTile),
               left > 0 ? Extent{first + kTile, smaller(left, kTile)} : after);
    }
  }

  void run_tile(int64_t first, int count, Extent next) {
    for (int source = 0; source < launch_.formula.slots.count(); ++source) {
      if (launch_.sources[source].is_uniform()) continue;
      streams_.sources[source] = readers_[source].read(first, count, next, ahead_);
    }
    bool has_terms = false;
    for (int i = 0; i < launch_.formula.slots.parameters; ++i) {
      streams_.terms[i] = terms_[i].find(readers_[i], streams_.sources[i], first, count);
      has_terms |= streams_.terms[i].known != 0;
    }
    for (int output = 0; output < launch_.formula.slots.outputs(); ++output) {
      if (!launch_.formula.wants(output)) continue;
      const Output& out = launch_.outputs[output];
      Stream& stream = streams_.outputs[output] = {};
      if (output == kLoss && out.sum == Sum::kTotal && count % kWidth<T> == 0) continue;
      if (out.sum == Sum::kNone) stream = Stream::in_place<T>(out.view, first, count);
      if (stream.data) {
        ahead_.add_unless_streaming(out.view, next);
        continue;
      }
      stream = Stream::of(output_tiles_[output].values);
      if (out.sum == Sum::kNone) ahead_.add(out.view, {first, count});
    }

    streams_.ahead = ahead_.share_among((count - 1) / kWidth<T> + 1);
    const TileResult result = (has_terms ? loops_.with_terms : loops_.plain)(launch_, streams_, count);
    error_ = result.error > error_ ? result.error : error_;

    if (launch_.outputs[kLoss].sum == Sum::kTotal) sums_[kLoss].add_to_total(result.loss);
    for (int output = 0; output < launch_.formula.slots.outputs(); ++output) {
      const T* values = output_tiles_[output].values;
      if (streams_.outputs[output].data != values) continue;
      const Output& out = launch_.outputs[output];
      out.sum == Sum::kNone ? write_tile(values, first, count, out.view) : sums_[output].add(values, count);
    }
  }

  const Launch& launch_;
  const FormulaLoops<T> loops_;
  int32_t error_ = 0;
  TileStreams streams_{};
  PrefetchList ahead_;
  SourceReader<T> readers_[kMaxSlots];
  SharedTerms<T> terms_[kMaxParameters];
  Tile<T> output_tiles_[kMaxOutputs];
  BlockSum<T> sums_[kMaxOutputs];
};

template <class T>
int32_t run_blocks(const Launch& launch, int64_t begin, int64_t end) {
  // Too large for a thread with a small stack, and too slow to allocate for each call.
  struct alignas(Worker<T>) Memory {
    char bytes[sizeof(Worker<T>)];
  };
  thread_local std::unique_ptr<Memory> memory;
  // An exception cannot leave an OpenMP thread.
  if (!memory) memory.reset(new (std::nothrow) Memory);
  if (!memory) return cpu::kOutOfMemory;
  Worker<T>& worker = *new (memory->bytes) Worker<T>(launch);
  for (int64_t block = begin; block < end; ++block) worker.run(launch.grid.block(block));
  return worker.error();
}

}  // namespace

extern const cpu::Kernel kKernel{
    [](const Launch& launch, int64_t begin, int64_t end) {
      return (launch.in_double ? run_blocks<double> : run_blocks<float>)(launch, begin, end);
    },
    [](const Launch& launch, const Output& output) {
      (launch.in_double ? add_partials<double> : add_partials<float>)(output);
    },
};

}  // namespace fusednll::FUSEDNLL_ISA
