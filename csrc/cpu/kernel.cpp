// The CPU kernel, compiled once for each instruction set: read a tile, evaluate it, write or sum it.
#include "cpu/kernel.h"

#include "core/element.h"
#include "cpu/sums.h"

namespace fusednll::FUSEDNLL_ISA {
namespace {

template <class T>
using Values = Pack<Lane<T>, sizeof(T) == 4 && kVectorBytes == 64 ? 4 : 2>;

template <class T>
constexpr int kWidth = sizeof(Values<T>) / sizeof(T);

// Where the formula finds one tile. A source that is the same for all elements has a zero `index_mask`.
template <class T>
struct TilePointers {
  const T* sources[kSourceCount];
  int64_t index_mask[kSourceCount];
  T* outputs[kOutputCount];
};

template <class F, class T>
int32_t evaluate_tile(const Launch& launch, const TilePointers<T>& shared_pointers, int count) {
  using V = Values<T>;
  // Local copies, which the compiler knows that no store can change.
  const Formula formula = launch.formula;
  const TilePointers<T> pointers = shared_pointers;
  const V gradient_scale = launch.gradient_scale;
  int32_t error = 0;
  for (int64_t i = 0; i < count; i += kWidth<T>) {
    const auto read = [&](int source) FUSEDNLL_INLINE_LAMBDA {
      const T* from = pointers.sources[source] + (i & pointers.index_mask[source]);
      V pack;
      FUSEDNLL_UNROLL
      for (int k = 0; k < V::kParts; ++k) pack.part[k] = load<Vector<T>>(from + k * kLanes<T>);
      return pack;
    };
    const auto write = [&](int output, V pack) FUSEDNLL_INLINE_LAMBDA {
      FUSEDNLL_UNROLL
      for (int k = 0; k < V::kParts; ++k) store(pointers.outputs[output] + i + k * kLanes<T>, pack.part[k]);
    };
    evaluate_pack<F>(formula, gradient_scale, read, write, error);
  }
  return error;
}

template <class T>
class Worker {
 public:
  explicit Worker(const Launch& launch) : launch_(launch) {
    Families::visit(launch.formula.family,
                    [&](auto family) { evaluate_ = evaluate_tile<decltype(family), T>; });
    for (int source = 0; source < kSourceCount; ++source) {
      const View& view = launch.sources[source];
      T* values = source_tiles_[source].values;
      pointers_.sources[source] = values;
      pointers_.index_mask[source] = view.is_uniform() ? 0 : -1;
      if (!view.is_uniform()) continue;
      values[0] = view.value;
      if (view.data) read_tile(view, 0, 1, values);
      for (int i = 1; i < kWidth<T>; ++i) values[i] = values[0];
    }
  }

  void run(const Grid::Block& block) {
    const int64_t columns = launch_.grid.columns, width = block.column_end - block.column_begin;
    for_each_sum([&](int output) { sums_[output].start(launch_.outputs[output], block); });
    if (width == columns) {
      run_range(block.row_begin * columns, block.row_end * columns);
    } else {
      for (int64_t row = block.row_begin; row < block.row_end; ++row) {
        run_range(row * columns + block.column_begin, row * columns + block.column_end);
      }
    }
    for_each_sum([&](int output) { sums_[output].finish(); });
  }

  int32_t error() const { return error_; }

 private:
  template <class Visitor>
  FUSEDNLL_INLINE void for_each_sum(Visitor visitor) {
    for (int output = 0; output < kOutputCount; ++output) {
      if (launch_.outputs[output].sum != Sum::kNone) visitor(output);
    }
  }

  void run_range(int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kTile) run_tile(first, smaller(end - first, kTile));
  }

  void run_tile(int64_t first, int count) {
    for (int source = 0; source < kSourceCount; ++source) {
      const View& view = launch_.sources[source];
      if (view.is_uniform()) continue;
      pointers_.sources[source] = in_place<T>(view, first, count, kWidth<T>);
      if (pointers_.sources[source]) continue;
      T* values = source_tiles_[source].values;
      read_tile(view, first, count, values);
      for (int i = count; i % kWidth<T>; ++i) values[i] = 1;  // In every family's domain.
      pointers_.sources[source] = values;
    }
    for (int output = 0; output < kOutputCount; ++output) {
      if (!launch_.formula.wants(output)) continue;
      const Output& out = launch_.outputs[output];
      T* direct = out.sum == Sum::kNone ? in_place<T>(out.view, first, count, kWidth<T>) : nullptr;
      pointers_.outputs[output] = direct ? direct : output_tiles_[output].values;
    }

    const int32_t error = evaluate_(launch_, pointers_, count);
    error_ = error > error_ ? error : error_;

    for (int output = 0; output < kOutputCount; ++output) {
      const T* values = output_tiles_[output].values;
      if (pointers_.outputs[output] != values) continue;
      const Output& out = launch_.outputs[output];
      out.sum == Sum::kNone ? write_tile(values, first, count, out.view) : sums_[output].add(values, count);
    }
  }

  const Launch& launch_;
  int32_t (*evaluate_)(const Launch&, const TilePointers<T>&, int) = nullptr;
  int32_t error_ = 0;
  TilePointers<T> pointers_{};
  Tile<T> source_tiles_[kSourceCount], output_tiles_[kOutputCount];
  BlockSum<T> sums_[kOutputCount];
};

template <class T>
int32_t run_blocks(const Launch& launch, int64_t begin, int64_t end) {
  Worker<T> worker(launch);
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
