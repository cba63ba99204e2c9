// The one CUDA kernel. NVRTC compiles it for each kind of call, and nvcc for the usual ones.
#pragma once

#include "cuda/block.cuh"
#include "cuda/rows.cuh"
#include "cuda/specialised.cuh"

namespace fusednll::cuda {

// Whether forward has already written this thread block's gradients, because it guessed the upstream
// gradient.
template <class Index, class Access>
__device__ __forceinline__ bool was_guessed(Arguments<Index> arguments, Access upstream_values, int threads) {
  const double guess = arguments.template number<double>(gpu::kGuess);
  if (guess != guess && blockIdx.x > 0) return false;
  const auto read = [&](Index index) {
    double value;
    read_pack(arguments, upstream_values, arguments.pointer(upstream_values.data), one_column<Index>(index),
              &value);
    return value;
  };

  const Index own = arguments[gpu::kUpstreamsEach], begin = blockIdx.x * own;
  double upstream = read(begin);
  if (upstream_values.column_axes > 0) {
    const Index all = arguments[gpu::kUpstreams], end = own > 0 && begin + own < all ? begin + own : all;
    bool differs = false;
    FUSEDNLL_KEEP_LOOP
    for (Index index = begin + threadIdx.x; index < end; index += threads) differs |= read(index) != upstream;
    if (__syncthreads_or(differs)) upstream = NAN;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0 && arguments.words[gpu::kSeen]) {
    *reinterpret_cast<double*>(arguments.pointer(gpu::kSeen)) = upstream;
  }
  return upstream == guess;
}

template <class K, class Index>
__device__ __forceinline__ void run_block(Arguments<Index> arguments, uint32_t number) {
  if FUSEDNLL_KNOWN (K::walk == gpu::kWholeRows) {
    RowBlock<K>(arguments, number).run();
  } else {
    Block<K>(arguments, number).run();
  }
}

template <class K>
__device__ __forceinline__ void run_kernel(const uint64_t* words) {
  const Arguments<typename K::Index> arguments{{words}};
  const auto upstream_values = K::upstream_values();
  if FUSEDNLL_KNOWN (upstream_values.data == 0) {
    run_block<K>(arguments, blockIdx.x);
  } else if (!was_guessed(arguments, upstream_values, K::threads)) {
    // A recheck usually has nothing to do, so it starts few thread blocks, which each stand for several.
    const uint32_t each = arguments[gpu::kBlocksEach],
                   all = arguments[gpu::kRowBlocks] * arguments[gpu::kColumnBlocks];
    FUSEDNLL_KEEP_LOOP
    for (uint32_t block = blockIdx.x * each; block < all && block < (blockIdx.x + 1) * each; ++block) {
      run_block<K>(arguments, block);
    }
  }
}

}  // namespace fusednll::cuda

// Defines the kernel `name`, which fusednll::cuda::name_kind describes.
#define FUSEDNLL_KERNEL(name)                                                                           \
  using name##_kernel = fusednll::cuda::Specialised<fusednll::cuda::name##_kind>;                       \
  extern "C" __global__ void __launch_bounds__(name##_kernel::kThreads, name##_kernel::kResidentBlocks) \
      name(const __grid_constant__ name##_kernel::Parameters arguments) {                               \
    fusednll::cuda::run_kernel<name##_kernel>(arguments.words);                                         \
  }
