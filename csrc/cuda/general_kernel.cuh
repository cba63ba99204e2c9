// Any family on any layout and dtypes, with any kind of sum.
//
// A block's threads form a tile of `height` rows with `width` threads each, and a thread takes one pack.
#pragma once

#include "core/element.h"
#include "cuda/reduce.cuh"

namespace fusednll::cuda {

template <class F>
__device__ __forceinline__ constexpr bool may_read(int source) {
  return source < F::kInputs || source == kUpstream || (source >= kMask && !F::kDropIn);
}

template <class F, class T>
__global__ void __launch_bounds__(kThreads) general_kernel(const __grid_constant__ Launch launch) {
  constexpr int N = 16 / sizeof(T), kOutputs = 1 + F::kInputs;
  using V = Pack<Lane<T>, N>;
  // Each thread's running sums, kept here to spare registers: one for each of its columns, or only the first.
  __shared__ double sums[kOutputs][N][kThreads];
  if (already_written(launch.recheck)) return;

  const Grid::Block block = launch.grid.block(blockIdx.x);
  const int thread = threadIdx.x, width = launch.grid.tile_columns / N, height = kThreads / width;
  for (int output = 0; output < kOutputs; ++output) {
    for (int i = 0; i < N; ++i) sums[output][i][thread] = 0;
  }
  Reader<V> readers[kSourceCount];
  FUSEDNLL_UNROLL
  for (int source = 0; source < kSourceCount; ++source) {
    if (may_read<F>(source)) readers[source].open(launch.sources[source]);
  }
  int32_t error = 0;

  FUSEDNLL_KEEP_LOOP
  for (int64_t top = block.row_begin; top < block.row_end; top += height) {
    const int64_t row = top + thread / width, end = row < block.row_end ? block.column_end : 0;
    FUSEDNLL_KEEP_LOOP
    for (int64_t column = block.column_begin + thread % width * N; column < end; column += width * N) {
      const int64_t first = row * launch.grid.columns + column;
      const int count = end - column < N ? end - column : N;
      FUSEDNLL_UNROLL
      for (int source = 0; source < kSourceCount; ++source) {
        if (may_read<F>(source)) readers[source].request(launch.sources[source], first, count);
      }
      const auto read = [&](int source) {
        return readers[source].receive(launch.sources[source], first, count);
      };
      const auto write = [&](int output, V pack) {
        const Sum sum = launch.outputs[output].sum;
        if (sum == Sum::kNone) {
          scatter(pack, launch.outputs[output].view, first, count);
        } else if (sum == Sum::kPerColumn) {
          FUSEDNLL_UNROLL
          for (int i = 0; i < N; ++i) sums[output][i][thread] += pack.part[i];
        } else {
          sums[output][0][thread] += pack_sum(pack, count);
        }
      };
      evaluate_pack<F>(launch.formula, V(launch.gradient_scale), read, write, error);
    }

    FUSEDNLL_KEEP_LOOP
    for (int output = 0; output < kOutputs; ++output) {
      if (launch.outputs[output].sum != Sum::kPerRow) continue;
      const double sum = group_sum(sums[output][0][thread], width);
      sums[output][0][thread] = 0;
      if (thread % width == 0 && row < block.row_end)
        emit(launch.outputs[output], block.column_block, row, sum);
    }
  }
  if (error && launch.error) *launch.error = error;

  __syncthreads();  // A column's sum is spread over the threads of every tile row.
  FUSEDNLL_KEEP_LOOP
  for (int output = 0; output < kOutputs; ++output) {
    const Output& out = launch.outputs[output];
    if (out.sum == Sum::kTotal) {
      const double sum = group_sum(sums[output][0][thread], kThreads);
      if (thread == 0) emit(out, block.number, 0, sum);
    } else if (out.sum == Sum::kPerColumn) {
      for (int column = thread; column < block.column_end - block.column_begin; column += kThreads) {
        double sum = 0;
        for (int row = 0; row < height; ++row) sum += sums[output][column % N][row * width + column / N];
        emit(out, block.row_block, block.column_begin + column, sum);
      }
    }
  }
}

}  // namespace fusednll::cuda
