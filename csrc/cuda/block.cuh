// One block of the matrix, as one of its threads sees it, in a launch of one pass.
//
// The threads stand in `height` rows of `width`. `K` says what the kernel is for: see specialised.cuh.
#pragma once

#include "cuda/packs.cuh"
#include "cuda/sums.cuh"

namespace fusednll::cuda {

template <class K>
class Block {
  using T = typename K::T;
  using Index = typename K::Index;
  static constexpr int N = K::kPack;

 public:
  __device__ __forceinline__ Block(Arguments<Index> arguments, uint32_t number)
      : arguments_(arguments), number_(number), packs_(arguments) {
    const bool is_flat = K::walk == gpu::kFlat;
    const int known_width = is_flat ? gpu::kThreads : K::row_threads;
    width_bits_ = known_width ? 31 - __clz(known_width) : arguments[gpu::kWidthBits];
    lane_ = threadIdx.x & (width() - 1);
    row_block_ = is_flat ? 0 : number / static_cast<uint32_t>(arguments[gpu::kColumnBlocks]);
    column_block_ = number - row_block_ * arguments[gpu::kColumnBlocks];
    row_begin_ = row_block_ * arguments[gpu::kBlockRows];
    row_end_ = is_flat ? 1 : smaller(row_begin_ + arguments[gpu::kBlockRows], arguments[gpu::kRows]);
    const Index columns = arguments[gpu::kBlockColumns];
    if FUSEDNLL_KNOWN (K::runs != 0) {
      // A run's short strip is its first, so that a whole step from any strip's start stays in the run.
      const Index length = arguments[K::runs], strips = arguments[K::runs + 1], run = column_block_ / strips;
      const Index strip = column_block_ - run * strips;
      column_end_ = (run + 1) * length - (strips - 1 - strip) * columns;
      column_begin_ = strip == 0 ? run * length : column_end_ - columns;
    } else {
      column_begin_ = column_block_ * columns;
      column_end_ = smaller(column_begin_ + columns, arguments[gpu::kColumns]);
    }
  }

  __device__ __forceinline__ void run() {
    packs_.start_block();
    if FUSEDNLL_KNOWN (K::walk == gpu::kDownColumns) {
      walk_down_columns();
    } else {
      walk_along_rows();
    }

    for_each_sum<K>([&](int output, auto access) {
      if FUSEDNLL_KNOWN (access.sum == Sum::kPerColumn) emit_columns(output, access);
      if FUSEDNLL_KNOWN (access.sum == Sum::kTotal)
        emit_total<K>(arguments_, output, access, number_, tallies_[output][0]);
    });
    finish<K, Sum::kTotal>(arguments_, 0, 0, 1);
    finish<K, Sum::kPerRow>(arguments_, 1 + row_block_, row_begin_, row_end_);
    const Index bands = arguments_[gpu::kColumnBlocks] > 1 ? arguments_[gpu::kRowBlocks] : 0;
    finish<K, Sum::kPerColumn>(arguments_, 1 + bands + column_block_, column_begin_, column_end_);
  }

 private:
  __device__ __forceinline__ int width() const { return 1 << width_bits_; }
  __device__ __forceinline__ int height() const { return gpu::kThreads >> width_bits_; }
  __device__ __forceinline__ int line() const {
    return K::walk == gpu::kFlat ? 0 : threadIdx.x >> width_bits_;
  }

  // Calls `visitor(row)` for this thread's rows if it `has_columns`, and delivers their sums.
  template <class Visitor>
  __device__ __forceinline__ void for_each_row(bool has_columns, Visitor visitor) {
    bool sums_rows = false;  // Then a thread with nothing to do must still meet the others.
    for_each_sum<K>([&](int, auto access) { sums_rows |= access.sum == Sum::kPerRow; });
    Index end = sums_rows ? row_end_ + line() : has_columns ? row_end_ : 0, stride = height();
    if FUSEDNLL_KNOWN (K::walk == gpu::kDownColumns) end = opaque(end), stride = opaque(stride);
    FUSEDNLL_KEEP_LOOP
    for (Index row = row_begin_ + line(); row < end; row += stride) {
      if (!sums_rows || (has_columns && row < row_end_)) {
        packs_.start_row(row);
        visitor(row);
      }
      for_each_sum<K>([&](int output, auto access) {
        if FUSEDNLL_KNOWN (access.sum == Sum::kPerRow) {
          const Fold fold = K::fold(output);
          const double sum = fold_group<gpu::kThreads>(fold, tallies_[output][0].value(fold), width());
          tallies_[output][0] = {};
          if (lane_ == 0 && row < row_end_)
            summed<K>(arguments_, output, access).emit(column_block_, row, sum);
        }
      });
    }
  }

  __device__ __forceinline__ void walk_along_rows() {
    for_each_row(true, [&](Index row) {
      packs_.hoist(K::last_pass());
      walk_along_row<K>(arguments_, row, column_begin_, column_end_, lane_, width(), [&](auto columns) {
        if FUSEDNLL_KNOWN (K::counts_mask && columns.kSize > 1) {
          tallies_[kLoss][0].add(Fold{}, packs_.count_mask(K::last_pass(), columns.first));
        } else {
          step(row, columns);
        }
      });
    });
  }

  // The block is one step wide, and its rows are whole pieces long.
  __device__ __forceinline__ void walk_down_columns() {
    const int piece = K::piece;
    Columns<Index, N> columns{column_begin_ + lane_ * piece, static_cast<Index>(piece * width()), piece, N};
    columns.is_in_run = K::runs != 0;
    const bool has_columns = columns.first < column_end_;
    if (!has_columns) columns.first = column_begin_;
    if (piece < N) columns.count = (((column_end_ - columns.first - 1) >> width_bits_) / piece + 1) * piece;
    columns.first = opaque(columns.first);
    if (piece < N && !columns.is_in_run) columns.stride = opaque(columns.stride);
    if (piece < N) columns.count = opaque(columns.count);
    packs_.hold_columns(K::last_pass(), columns, width_bits_);
    for_each_row(has_columns, [&](Index row) { step(row, columns); });
  }

  template <int kCount>
  __device__ __forceinline__ void step(Index row, Columns<Index, kCount> columns) {
    T results[K::kOutputs][kCount];
    packs_.evaluate(K::last_pass(), row, columns, results);
    if FUSEDNLL_KNOWN (K::runs != 0) {  // All but a run's short strip are spared a test for each element.
      if (FUSEDNLL_RARELY(columns.count < kCount)) return deliver(columns, results);
      columns.count = kCount;
    }
    deliver(columns, results);
  }

  template <int kCount>
  __device__ __forceinline__ void deliver(Columns<Index, kCount> columns, const T (*results)[kCount]) {
    K::for_each_output([&](int output, auto access) {
      const Fold fold = K::fold(output);
      if FUSEDNLL_KNOWN (access.sum == Sum::kNone) {
        packs_.write(output, access, columns, results);
      } else if FUSEDNLL_KNOWN (access.sum == Sum::kPerColumn) {
        FUSEDNLL_UNROLL
        for (int i = 0; i < kCount; ++i) tallies_[output][i].add(fold, results[output][i]);
      } else {
        tallies_[output][0].add(fold, fold_pack(fold, results[output], columns));
      }
    });
  }

  // A column's sum is spread over the threads that stand above each other.
  template <class Access>
  __device__ __forceinline__ void emit_columns(int output, Access access) {
    double* const cells = column_cells();
    const int piece = K::piece;
    const Fold fold = K::fold(output);
    __syncthreads();  // The last output's may still be being read.
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) cells[i * gpu::kThreads + threadIdx.x] = tallies_[output][i].value(fold);
    __syncthreads();
    FUSEDNLL_KEEP_LOOP
    for (uint32_t column = threadIdx.x; column < column_end_ - column_begin_; column += gpu::kThreads) {
      const uint32_t lane = column / piece & (width() - 1);
      const uint32_t element = (column / piece >> width_bits_) * piece + column % piece;
      double sum = fold.nothing();
      FUSEDNLL_KEEP_LOOP
      for (int thread = lane; thread < gpu::kThreads; thread += width())
        sum = fold(sum, cells[element * gpu::kThreads + thread]);
      summed<K>(arguments_, output, access).emit(row_block_, column_begin_ + column, sum);
    }
  }

  static __device__ __forceinline__ double* column_cells() {
    __shared__ double cells[N * gpu::kThreads];
    return cells;
  }

  const Arguments<Index> arguments_;
  const uint32_t number_;
  int width_bits_, lane_;
  Index row_block_, column_block_, row_begin_, row_end_, column_begin_, column_end_;
  Packs<K> packs_;
  Tally<T> tallies_[K::kOutputs][N];  // One for each of the thread's columns, or else only the first.
};

}  // namespace fusednll::cuda
