// Any family on any layout and dtypes, with any kind of sum.
//
// A block's threads form a tile of `height` rows with `width` threads each, and a thread takes one pack.
#pragma once

#include "core/element.h"
#include "cuda/reduce.cuh"
#include "cuda/transfer.cuh"

namespace fusednll::cuda {

// What a thread holds for each element of an output's pack.
template <class T>
union Cell {
  double sum;  // Its column's running sum. A sum over a row or over everything uses only the first cell.
  T value;     // On its way to a tensor that is not a stream.
};

template <class F>
__device__ __forceinline__ constexpr bool may_read(int source) {
  return source < F::kInputs || source == kUpstream || (source >= kMask && !F::kDropIn);
}

// Fills this thread's slot of each varying source. No other thread reads them, so there is no barrier.
template <class F, class T>
__device__ __forceinline__ void read_sources(const Launch& launch, const Routes& routes, int64_t first,
                                             int count, Slot<T> (&slots)[kSourceCount][kThreads]) {
  const uint32_t streamed = count == Slot<T>::N ? routes.streamed : 0;
  FUSEDNLL_UNROLL
  for (int source = 0; source < kSourceCount; ++source) {
    if (!may_read<F>(source) || !(streamed >> source & 1)) continue;
    const uint32_t bytes = routes.element_bytes[source];
    slots[source][threadIdx.x].request(launch.sources[source].data + first * bytes, bytes);
  }
  uint32_t unconverted = routes.converted;
  for_each_bit(routes.varying & ~streamed, [&](int source) {
    const Span<Slot<T>::N> span{launch.sources[source], first, count};
    if (!slots[source][threadIdx.x].request(span, routes.element_bytes[source]))
      unconverted &= ~(1u << source);
  });
  __pipeline_commit();
  __pipeline_wait_prior(0);
  for_each_bit(unconverted,
               [&](int source) { slots[source][threadIdx.x].convert(launch.sources[source].dtype); });
}

// Told nothing of how many blocks must fit, ptxas spills to fit more than shared memory allows.
template <class F, class T>
__global__ void __launch_bounds__(kThreads, 1)
    general_kernel(const __grid_constant__ Launch launch, const __grid_constant__ Routes routes) {
  constexpr int N = Slot<T>::N;
  using V = typename Slot<T>::V;
  __shared__ Slot<T> slots[kSourceCount][kThreads];
  __shared__ Cell<T> cells[1 + F::kInputs][N][kThreads];
  if (already_written(launch.recheck)) return;

  const Grid::Block block = launch.grid.block(blockIdx.x);
  const int thread = threadIdx.x, width = launch.grid.tile_columns / N;
  const int width_bits = 31 - __clz(width), height = kThreads >> width_bits;
  const int tile_row = thread >> width_bits, tile_column = thread & (width - 1);
  for_each_bit(routes.row_sums | routes.block_sums, [&](int output) {
    for (int i = 0; i < N; ++i) cells[output][i][thread].sum = 0;
  });
  FUSEDNLL_UNROLL
  for (int source = 0; source < kSourceCount; ++source) {
    if (may_read<F>(source)) slots[source][thread].pack = launch.sources[source].value;
  }
  for_each_bit(routes.uniform,
               [&](int source) { slots[source][thread].read_uniform(launch.sources[source]); });
  int32_t error = 0;

  FUSEDNLL_KEEP_LOOP
  for (int64_t top = block.row_begin; top < block.row_end; top += height) {
    const int64_t row = top + tile_row, row_start = row * launch.grid.columns;
    const int64_t end = row < block.row_end ? row_start + block.column_end : 0;
    FUSEDNLL_KEEP_LOOP
    for (int64_t first = row_start + block.column_begin + tile_column * N; first < end; first += width * N) {
      const int count = end - first < N ? end - first : N;
      read_sources<F>(launch, routes, first, count, slots);
      const uint32_t streamed = count == N ? routes.stored_as_stream : 0;
      const auto read = [&](int source) { return slots[source][thread].pack; };
      const auto write = [&](int output, V pack) {
        const Sum sum = launch.outputs[output].sum;
        if (streamed >> output & 1) {
          store_stream(pack, launch.outputs[output].view, first);
        } else if (sum == Sum::kNone) {
          FUSEDNLL_UNROLL
          for (int i = 0; i < N; ++i) cells[output][i][thread].value = pack.part[i];
        } else if (sum == Sum::kPerColumn) {
          FUSEDNLL_UNROLL
          for (int i = 0; i < N; ++i) cells[output][i][thread].sum += pack.part[i];
        } else {
          cells[output][0][thread].sum += pack_sum(pack, count);
        }
      };
      evaluate_pack<F>(launch.formula, V(launch.gradient_scale), read, write, error);
      for_each_bit(routes.stored & ~streamed, [&](int output) {
        V pack;
        FUSEDNLL_UNROLL
        for (int i = 0; i < N; ++i) pack.part[i] = cells[output][i][thread].value;
        store_span(pack, {launch.outputs[output].view, first, count});
      });
    }

    for_each_bit(routes.row_sums, [&](int output) {
      const double sum = group_sum(cells[output][0][thread].sum, width);
      cells[output][0][thread].sum = 0;
      if (tile_column == 0 && row < block.row_end) emit(launch.outputs[output], block.column_block, row, sum);
    });
  }
  if (error && launch.error) *launch.error = error;

  __syncthreads();  // A column's sum is spread over the threads of every tile row.
  for_each_bit(routes.block_sums, [&](int output) {
    const Output& out = launch.outputs[output];
    if (out.sum == Sum::kTotal) {
      const double sum = group_sum(cells[output][0][thread].sum, kThreads);
      if (thread == 0) emit(out, block.number, 0, sum);
      return;
    }
    FUSEDNLL_KEEP_LOOP
    for (int column = thread; column < block.column_end - block.column_begin; column += kThreads) {
      double sum = 0;
      FUSEDNLL_KEEP_LOOP
      for (int row = 0; row < height; ++row) sum += cells[output][column % N][row * width + column / N].sum;
      emit(out, block.row_block, block.column_begin + column, sum);
    }
  });
}

}  // namespace fusednll::cuda
