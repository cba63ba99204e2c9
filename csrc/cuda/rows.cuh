// A block that takes a row program's rows whole, as one of its threads sees it.
//
// A row goes through all the passes before the next starts, with its statistics in registers. A short one is
// read once and held, so nothing is computed twice. A long one is read in each pass, from the cache if it
// fits.
#pragma once

#include "cuda/packs.cuh"
#include "cuda/sums.cuh"

namespace fusednll::cuda {

template <class K>
class RowBlock {
  using T = typename K::T;
  using Index = typename K::Index;
  static constexpr int N = K::kPack;

 public:
  __device__ __forceinline__ RowBlock(Arguments<Index> arguments, uint32_t number)
      : arguments_(arguments), number_(number), packs_(arguments) {}

  __device__ __forceinline__ void run() {
    const Index begin = number_ * arguments_[gpu::kBlockRows];
    const Index end = smaller(begin + arguments_[gpu::kBlockRows], arguments_[gpu::kRows]);
    const uint32_t line = K::across ? threadIdx.x % height() : threadIdx.x / K::row_threads;
    packs_.start_block();
    FUSEDNLL_KEEP_LOOP
    for (Index top = begin; top < end; top += height()) {
      // Threads with no row of their own must still meet the others. They repeat the last, and sum none of
      // it.
      take_row(smaller(top + line, end - 1), top + line < end);
    }

    for_each_sum<K>([&](int output, auto access) {
      if FUSEDNLL_KNOWN (access.sum == Sum::kTotal)
        emit_total<K>(arguments_, output, access, number_, totals_[output]);
    });
    finish<K, Sum::kTotal>(arguments_, 0, 0, 1);
  }

 private:
  static __device__ __forceinline__ int height() { return K::threads / K::row_threads; }
  static __device__ __forceinline__ int lane() {
    return K::across ? threadIdx.x / height() : threadIdx.x % K::row_threads;
  }

  __device__ __forceinline__ Columns<Index, N> held_columns() const {
    const int piece = K::piece, stride = piece * K::row_threads, before_last = K::pack - piece;
    // If the compiler knew the lane to be small, it would OR each piece's place into it and work out every
    // address anew.
    const Index first = K::row_threads == 1 || K::across ? lane() * piece : opaque(lane() * piece);
    const bool has_last =
        before_last == 0 || first + before_last * K::row_threads < arguments_[gpu::kColumns];
    return {first, static_cast<Index>(stride), piece, has_last ? K::pack : before_last, true};
  }

  __device__ __forceinline__ void take_row(Index row, bool is_own) {
    packs_.start_row(row);
    if FUSEDNLL_KNOWN (K::holds_row) packs_.hold_row(held_columns());
    K::for_each_earlier_pass([&](auto pass) {
      walk(
          pass, row, [](auto, auto) {},
          [&](int output, auto share) {
            packs_.set_statistic(output - K::slots().summand(0), fold_row(output, share));
          });
    });

    const auto write = [&](auto columns, auto results) {
      K::for_each_output([&](int output, auto access) {
        if FUSEDNLL_KNOWN (access.sum == Sum::kNone) {
          if (is_own) packs_.write(output, access, columns, results);
        }
      });
    };
    walk(K::last_pass(), row, write, [&](int yielded, auto share) {
      for_each_sum<K>([&](int output, auto access) {
        if (output != yielded) return;
        if FUSEDNLL_KNOWN (access.sum == Sum::kTotal) {
          if (is_own) totals_[output].sum += share;
        } else {
          const double sum = fold_row(output, share);
          if (is_own && lane() == 0) summed<K>(arguments_, output, access).emit(0, row, sum);
        }
      });
    });
  }

  // Calls `write(columns, results)` for each pack, and then `deliver(output, share)` with this thread's share
  // of the row's sum, for each output that the pass yields. A held row is too short to need doubles for that.
  template <class Pass, class Write, class Deliver>
  __device__ __forceinline__ void walk(Pass pass, Index row, Write write, Deliver deliver) {
    if FUSEDNLL_KNOWN (K::holds_row) {
      const Columns<Index, N> columns = held_columns();
      T results[K::kOutputs][N];
      packs_.evaluate_held(pass, row, columns, results);
      write(columns, results);
      pass.for_each_yield(
          [&](int output, int) { deliver(output, fold_pack(K::fold(output), results[output], columns)); });
    } else {
      Tally<T> tallies[K::kOutputs];
      packs_.hoist(pass);
      walk_along_row<K>(
          arguments_, row, Index(0), arguments_[gpu::kColumns], lane(), K::row_threads, [&](auto columns) {
            T results[K::kOutputs][columns.kSize];
            packs_.evaluate(pass, row, columns, results);
            write(columns, results);
            pass.for_each_yield([&](int output, int) {
              tallies[output].add(K::fold(output), fold_pack(K::fold(output), results[output], columns));
            });
          });
      pass.for_each_yield([&](int output, int) {
        K::fold(output).is_maximum ? deliver(output, tallies[output].maximum)
                                   : deliver(output, tallies[output].sum);
      });
    }
  }

  template <class V>
  static __device__ __forceinline__ V fold_row(int output, V share) {
    return fold_for_all<K::kThreads>(K::fold(output), share, K::row_threads, K::across ? height() : 1);
  }

  const Arguments<Index> arguments_;
  const uint32_t number_;
  Packs<K> packs_;
  Tally<T> totals_[K::kOutputs];
};

}  // namespace fusednll::cuda
