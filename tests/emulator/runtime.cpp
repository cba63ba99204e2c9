// The CUDA runtime for CPU tensors: the real kernels on their real grids, with the keywords defined away.
#include "cuda/runtime.h"

#include <cmath>

#include "threads.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define __clz __builtin_clz
#define __log2f __builtin_log2f
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define __syncthreads() emulator::synchronize_block(__LINE__)
#define __shfl_xor_sync(...) emulator::shuffle_xor(__VA_ARGS__, __LINE__)

#include "cuda/enqueue.cuh"

namespace fusednll::cuda {

const char* device_type() { return "cpu"; }

std::string obstacle(int) { return ""; }

void run(const Launch& launch, int, uintptr_t) {
  enqueue(launch, [](auto kernel, int64_t blocks, const auto&... arguments) {
    emulator::launch(blocks, [&] { kernel(arguments...); });
  });
}

}  // namespace fusednll::cuda
