// The drop-ins on contiguous, aligned tensors of one dtype: 16-byte accesses and nothing else in the loop.
#pragma once

#include "core/element.h"
#include "cuda/reduce.cuh"

namespace fusednll::cuda {

// Handles elements [first, first + N), and returns their summed loss if the loss is reduced.
template <class F, class S, int N>
__device__ __forceinline__ double dense_step(const Launch& launch, const Formula& formula,
                                             float uniform_upstream, int64_t first, int32_t& error) {
  using V = Pack<Lane<float>, N>;
  double sum = 0;
  const auto read = [&](int source) {
    const View& view = launch.sources[source];
    if (source == kUpstream && view.is_uniform()) return V(uniform_upstream);
    return unpack<V>(*reinterpret_cast<const Chunk<S, N>*>(view.data + first * sizeof(S)));
  };
  const auto write = [&](int output, V pack) {
    if (output == kLoss && launch.outputs[kLoss].sum == Sum::kTotal) {
      sum = pack_sum(pack, N);
    } else {
      store_chunk<S>(launch.outputs[output].view.data + first * sizeof(S), pack);
    }
  };
  evaluate_pack<F>(formula, V(launch.gradient_scale), read, write, error);
  return sum;
}

// The constant is fixed at compile time, so that a plain loss does not pay in registers for Stirling's term.
template <class F, class S, Constant kConstant>
__global__ void __launch_bounds__(kThreads) dense_kernel(const __grid_constant__ Launch launch) {
  constexpr int N = 16 / sizeof(S);
  if (already_written(launch.recheck)) return;
  Formula formula = launch.formula;
  formula.constant = kConstant;
  const View& upstream = launch.sources[kUpstream];
  const float uniform_upstream = upstream.is_uniform() ? read_uniform<float>(upstream) : 0;

  const Grid::Block block = launch.grid.block(blockIdx.x);
  const int64_t whole_end = block.column_end - block.column_end % N;
  double sum = 0;
  int32_t error = 0;
  FUSEDNLL_KEEP_LOOP
  for (int64_t first = block.column_begin + threadIdx.x * N; first < whole_end; first += kThreads * N) {
    sum += dense_step<F, S, N>(launch, formula, uniform_upstream, first, error);
  }
  if (whole_end + threadIdx.x < block.column_end) {
    sum += dense_step<F, S, 1>(launch, formula, uniform_upstream, whole_end + threadIdx.x, error);
  }

  if (error && launch.error) *launch.error = error;
  if (launch.outputs[kLoss].sum == Sum::kTotal) {
    sum = group_sum(sum, kThreads);
    if (threadIdx.x == 0) emit(launch.outputs[kLoss], block.number, 0, sum);
  }
}

}  // namespace fusednll::cuda
