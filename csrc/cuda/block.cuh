// One block of the matrix, as one of its threads sees it: read a pack, evaluate it, write or sum it.
//
// The threads stand in `height` rows of `width`. `K` says what the kernel is for: see Specialised in
// kernel.cuh.
#pragma once

#include "cuda/formula.cuh"
#include "cuda/sums.cuh"

namespace fusednll::cuda {

template <class K>
class Block {
  using T = typename K::T;
  using Index = typename K::Index;
  static constexpr int N = K::kPack;

 public:
  __device__ __forceinline__ Block(Arguments<Index> arguments, uint32_t number)
      : arguments_(arguments), number_(number) {
    const bool is_flat = K::walk == gpu::kFlat;
    width_bits_ = is_flat ? 31 - __clz(kThreads) : arguments[gpu::kWidthBits];
    lane_ = threadIdx.x & (width() - 1);
    row_block_ = is_flat ? 0 : number / static_cast<uint32_t>(arguments[gpu::kColumnBlocks]);
    column_block_ = number - row_block_ * arguments[gpu::kColumnBlocks];
    row_begin_ = row_block_ * arguments[gpu::kBlockRows];
    row_end_ = is_flat ? 1 : smaller(row_begin_ + arguments[gpu::kBlockRows], arguments[gpu::kRows]);
    column_begin_ = column_block_ * arguments[gpu::kBlockColumns];
    column_end_ = smaller(column_begin_ + arguments[gpu::kBlockColumns], arguments[gpu::kColumns]);
  }

  __device__ __forceinline__ void run() {
    for_each_sum([&](int output, auto) {
      for (double& sum : sums_[output]) sum = 0;
    });
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.is_number) values_[slot].value = arguments_.template number<T>(access.data);
      if FUSEDNLL_KNOWN (!access.is_number && access.row_axes == 0) start_source(slot, access, 0);
    });
    if FUSEDNLL_KNOWN (K::walk == gpu::kDownColumns) {
      walk_down_columns();
    } else {
      walk_along_rows();
    }

    for_each_sum([&](int output, auto access) {
      if FUSEDNLL_KNOWN (access.sum == Sum::kPerColumn) emit_columns(output, access);
      if FUSEDNLL_KNOWN (access.sum == Sum::kTotal) {
        const double sum = group_sum(sums_[output][0], kThreads);
        if (threadIdx.x == 0) summed(output, access).emit(number_, 0, sum);
      }
    });
    finish<Sum::kTotal>(0, 0, 1);
    finish<Sum::kPerRow>(1 + row_block_, row_begin_, row_end_);
    const Index bands = arguments_[gpu::kColumnBlocks] > 1 ? arguments_[gpu::kRowBlocks] : 0;
    finish<Sum::kPerColumn>(1 + bands + column_block_, column_begin_, column_end_);
  }

 private:
  static __device__ __forceinline__ Index smaller(Index a, Index b) { return a < b ? a : b; }
  __device__ __forceinline__ int width() const { return 1 << width_bits_; }
  __device__ __forceinline__ int height() const { return kThreads >> width_bits_; }

  template <class Visitor>
  static __device__ __forceinline__ void for_each_sum(Visitor visitor) {
    K::for_each_output([&](int output, auto access) {
      if FUSEDNLL_KNOWN (access.sum != Sum::kNone) visitor(output, access);
    });
  }

  // Calls `visitor(row)` for this thread's rows, and delivers their sums.
  template <class Visitor>
  __device__ __forceinline__ void for_each_row(Visitor visitor) {
    FUSEDNLL_KEEP_LOOP
    for (Index top = row_begin_; top < row_end_; top += height()) {
      const Index row = K::walk == gpu::kFlat ? 0 : top + (threadIdx.x >> width_bits_);
      if (row < row_end_) {
        K::for_each_source([&](int slot, auto access) {
          if FUSEDNLL_KNOWN (access.row_axes > 0) start_source(slot, access, row);
        });
        K::for_each_output([&](int output, auto access) {
          if FUSEDNLL_KNOWN (access.sum == Sum::kNone)
            output_rows_[output] = arguments_.row_start(access, row);
        });
        visitor(row);
      }
      for_each_sum([&](int output, auto access) {
        if FUSEDNLL_KNOWN (access.sum == Sum::kPerRow) {
          const double sum = group_sum(sums_[output][0], width());
          sums_[output][0] = 0;
          if (lane_ == 0 && row < row_end_) summed(output, access).emit(column_block_, row, sum);
        }
      });
    }
  }

  template <class Access>
  __device__ __forceinline__ void start_source(int slot, Access access, Index row) {
    source_rows_[slot] = arguments_.row_start(access, row);
    if FUSEDNLL_KNOWN (access.column_axes == 0) {
      read_sources(arguments_, access, source_rows_[slot], one_column<Index>(0), values_ + slot);
      K::link(arguments_, slot, values_[slot]);
    }
  }

  // Pieces start where the element's number, not its column, is a multiple of their length. So a contiguous
  // tensor keeps its wide accesses whatever the rows' length. What is left at both ends goes one by one.
  __device__ __forceinline__ void walk_along_rows() {
    const int piece = K::piece;
    for_each_row([&](Index row) {
      const Index to_aligned = K::walk == gpu::kFlat ? 0 : -(row * arguments_[gpu::kColumns]) & (piece - 1);
      const Index begin = smaller(column_begin_ + to_aligned, column_end_);
      const Index end = begin + ((column_end_ - begin) & -static_cast<Index>(piece == N ? N : N * width()));
      FUSEDNLL_KEEP_LOOP
      for (Index first = begin + lane_ * piece; first < end; first += N * width()) {
        if FUSEDNLL_KNOWN (K::counts_mask) {
          count_mask(first);
        } else {
          step(row, Columns<Index, N>{first, static_cast<Index>(piece * width()), piece, N,
                                      K::walk == gpu::kFlat});
        }
      }
      FUSEDNLL_KEEP_LOOP
      for (Index left = column_begin_ + lane_; left < column_end_ - (end - begin); left += width()) {
        step(row, one_column<Index>(left < begin ? left : left + (end - begin)));
      }
    });
  }

  // Every kept element then has the same loss, so the bytes are counted four at a time.
  __device__ __forceinline__ void count_mask(Index first) {
    Source<T> sources[K::kSlots];  // The mask is left at 1.
    T results[K::kOutputs];
    int kept = 0;
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.is_number) {
        sources[slot] = values_[slot];
      } else {
        auto run = run_of<true>(access);
        run.load(arguments_.address(access, source_rows_[slot], first));
        kept = run.count_true();
      }
    });
    K::evaluate(arguments_, sources, results, TakeDetours{});
    sums_[kLoss][0] += kept ? results[kLoss] * kept : 0;
  }

  // The block is one step wide, and its rows are whole pieces long.
  __device__ __forceinline__ void walk_down_columns() {
    const int piece = K::piece;
    Columns<Index, N> columns{column_begin_ + lane_ * piece, static_cast<Index>(piece * width()), piece, N};
    const bool has_columns = columns.first < column_end_;
    if (!has_columns) columns.first = column_begin_;
    if (piece < N) columns.count = (((column_end_ - columns.first - 1) >> width_bits_) / piece + 1) * piece;
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (is_held(access.row_axes, access.column_axes)) {
        read_sources(arguments_, access, source_rows_[slot], columns, held_[slot]);
        FUSEDNLL_UNROLL
        for (int i = 0; i < N; ++i) K::link(arguments_, slot, held_[slot][i]);
      }
    });
    for_each_row([&](Index row) {
      if (has_columns) step(row, columns);
    });
  }

  // A value for each column is read, and goes through its link, once.
  static __device__ __forceinline__ FUSEDNLL_KNOWN bool is_held(int row_axes, int column_axes) {
    return K::walk == gpu::kDownColumns && row_axes == 0 && column_axes > 0;
  }

  template <int kCount>
  __device__ __forceinline__ void step(Index row, Columns<Index, kCount> columns) {
    Source<T> sources[K::kSlots][kCount];
    T results[K::kOutputs][kCount];
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.column_axes > 0 && !is_held(access.row_axes, access.column_axes)) {
        read_sources(arguments_, access, source_rows_[slot], columns, sources[slot]);
      }
    });

    bool needs_care = false;
    FUSEDNLL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      Source<T> own_sources[K::kSlots];
      T own_results[K::kOutputs];
      K::for_each_source([&](int slot, auto access) {
        own_sources[slot] = access.column_axes == 0                        ? values_[slot]
                            : is_held(access.row_axes, access.column_axes) ? held_[slot][i]
                                                                           : sources[slot][i];
      });
      K::evaluate(arguments_, own_sources, own_results, NoteDetours{needs_care});
      K::for_each_output([&](int output, auto) { results[output][i] = own_results[output]; });
    }
    if (FUSEDNLL_RARELY(needs_care)) redo_carefully(row, columns, results);

    K::for_each_output([&](int output, auto access) {
      const T* result = results[output];
      if FUSEDNLL_KNOWN (access.sum == Sum::kNone) {
        write_pack(arguments_, access, output_rows_[output], columns, results, output);
      } else if FUSEDNLL_KNOWN (access.sum == Sum::kPerColumn) {
        FUSEDNLL_UNROLL
        for (int i = 0; i < kCount; ++i) sums_[output][i] += result[i];
      } else {
        T sum = result[0];
        FUSEDNLL_UNROLL
        for (int i = 1; i < kCount; ++i) sum += i < columns.count ? result[i] : 0;
        sums_[output][0] += sum;
      }
    });
  }

  template <int kCount>
  __device__ __forceinline__ void redo_carefully(Index row, Columns<Index, kCount> columns,
                                                 T (*results)[kCount]) const {
    FUSEDNLL_KEEP_LOOP
    for (int element = 0; element < kCount; ++element) {
      const Results<K> careful = evaluate_carefully<K>(arguments_, row, columns.of(element));
      K::for_each_output([&](int output, auto) {
        FUSEDNLL_UNROLL
        for (int i = 0; i < kCount; ++i) {  // An index would move them from registers to memory.
          const T redone = careful.outputs[output], before = results[output][i];
          results[output][i] = i == element ? redone : before;
        }
      });
    }
  }

  // A column's sum is spread over the threads that stand above each other.
  template <class Access>
  __device__ __forceinline__ void emit_columns(int output, Access access) {
    double* const cells = column_cells();
    const int piece = K::piece;
    __syncthreads();  // The last output's may still be being read.
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) cells[i * kThreads + threadIdx.x] = sums_[output][i];
    __syncthreads();
    FUSEDNLL_KEEP_LOOP
    for (uint32_t column = threadIdx.x; column < column_end_ - column_begin_; column += kThreads) {
      const uint32_t lane = column / piece & (width() - 1);
      const uint32_t element = (column / piece >> width_bits_) * piece + column % piece;
      double sum = 0;
      FUSEDNLL_KEEP_LOOP
      for (int thread = lane; thread < kThreads; thread += width()) sum += cells[element * kThreads + thread];
      summed(output, access).emit(row_block_, column_begin_ + column, sum);
    }
  }

  static __device__ __forceinline__ double* column_cells() {
    __shared__ double cells[N * kThreads];
    return cells;
  }

  __device__ __forceinline__ Index parts(Sum sum) const {
    const Index across = arguments_[gpu::kColumnBlocks], down = arguments_[gpu::kRowBlocks];
    return sum == Sum::kPerRow ? across : sum == Sum::kPerColumn ? down : across * down;
  }

  template <class Access>
  __device__ __forceinline__ Summed<Index, Access> summed(int output, Access access) const {
    const Sum sum = access.sum;
    const Index results =
        sum == Sum::kTotal ? 1 : arguments_[sum == Sum::kPerRow ? gpu::kRows : gpu::kColumns];
    const double scale = output == kLoss ? arguments_.template number<double>(gpu::kLossScale) : 1;
    return {arguments_, access, scale, results, parts(sum)};
  }

  // The last of the blocks that share results [begin, end) adds them up, which saves a launch.
  template <Sum kSum>
  __device__ __forceinline__ void finish(Index ticket, Index begin, Index end) {
    bool has_arrived = false, is_last = false;
    for_each_sum([&](int output, auto access) {
      if FUSEDNLL_KNOWN (access.sum == kSum) {
        if (parts(kSum) == 1) return;
        uint32_t* const tickets = reinterpret_cast<uint32_t*>(arguments_.pointer(gpu::kTickets));
        if (!has_arrived) has_arrived = true, is_last = arrives_last(tickets + ticket, parts(kSum));
        if (is_last) summed(output, access).add_partials(begin, end);
      }
    });
  }

  const Arguments<Index> arguments_;
  const uint32_t number_;
  int width_bits_, lane_;
  Index row_block_, column_block_, row_begin_, row_end_, column_begin_, column_end_;

  // Only what the kind uses takes registers.
  char *source_rows_[K::kSlots], *output_rows_[K::kOutputs];
  Source<T> values_[K::kSlots];  // Of sources that do not change along a row.
  Source<T> held_[K::kSlots][N];
  double sums_[K::kOutputs][N];  // One for each of the thread's columns, or else only the first.
};

}  // namespace fusednll::cuda
