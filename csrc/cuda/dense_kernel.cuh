// The drop-ins on contiguous, aligned tensors of one dtype: 16-byte accesses and nothing else in the loop.
#pragma once

#include "core/element.h"
#include "cuda/reduce.cuh"

namespace fusednll::cuda {

// Handles N elements, `offset` bytes into every tensor, and returns their summed loss if the loss is reduced.
template <class F, class S, int N>
__device__ __forceinline__ float dense_step(const Launch& launch, const Formula& formula,
                                            float uniform_factor, int64_t offset, int32_t& error) {
  using V = Pack<Lane<float>, N>;
  const auto load = [&](int source) {
    return *reinterpret_cast<const Stored<S, N>*>(launch.sources[source].data + offset);
  };
  // Loaded now, so that it is in flight together with the inputs.
  const bool is_uniform = launch.sources[kUpstream].is_uniform();
  Stored<S, N> upstream{};
  if (!is_uniform) upstream = load(kUpstream);

  const auto read = [&](int source) {
    if (source != kUpstream) return unpack<V, S>(load(source));
    return is_uniform ? V(uniform_factor) : unpack<V, S>(upstream) * launch.gradient_scale;
  };
  float sum = 0;
  const auto write = [&](int output, V pack) {
    if (output == kLoss && launch.outputs[kLoss].sum == Sum::kTotal) {
      sum = pack_sum(pack, N);
    } else {
      store_chunk<S>(launch.outputs[output].view.data + offset, pack);
    }
  };
  evaluate_pack<F>(formula, V(1), read, write, error);
  return sum;
}

// The constant is fixed at compile time, so that a plain loss does not pay in registers for Stirling's term.
// Told nothing of how many blocks must fit, ptxas spills to fit more.
template <class F, class S, Constant kConstant>
__global__ void __launch_bounds__(kThreads, kConstant == Constant::kStirling ? 4 : 7)
    dense_kernel(const __grid_constant__ Launch launch) {
  constexpr int N = 16 / sizeof(S);
  if (already_written(launch.recheck)) return;
  Formula formula = launch.formula;
  formula.constant = kConstant;
  const View& upstream = launch.sources[kUpstream];
  float uniform_factor = upstream.value;
  if (upstream.is_uniform() && upstream.data)
    uniform_factor = read_floating<float>(upstream.data, upstream.dtype);
  uniform_factor *= static_cast<float>(launch.gradient_scale);

  const Grid::Block block = launch.grid.block(blockIdx.x);
  const int64_t begin = block.column_begin * sizeof(S), end = block.column_end * sizeof(S);
  const int64_t whole_end = end / 16 * 16;
  double sum = 0;
  int32_t error = 0;
  FUSEDNLL_KEEP_LOOP
  for (int64_t offset = begin + threadIdx.x * 16; offset < whole_end; offset += kThreads * 16) {
    sum += dense_step<F, S, N>(launch, formula, uniform_factor, offset, error);
  }
  if (const int64_t offset = whole_end + threadIdx.x * sizeof(S); offset < end) {
    sum += dense_step<F, S, 1>(launch, formula, uniform_factor, offset, error);
  }

  if (error && launch.error) *launch.error = error;
  if (launch.outputs[kLoss].sum == Sum::kTotal) {
    sum = group_sum(sum, kThreads);
    if (threadIdx.x == 0) emit(launch.outputs[kLoss], block.number, 0, sum);
  }
}

}  // namespace fusednll::cuda
