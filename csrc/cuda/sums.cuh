// Sums across threads and across blocks, always in the same order and with no floating-point atomics.
#pragma once

#include "cuda/access.cuh"

namespace fusednll::cuda {

using gpu::kThreads;
constexpr int kWarp = 32;

// The sum over each group of `width` neighbouring threads, valid in the group's first thread.
// `width` is a power of two, and the whole block must call this together.
__device__ __forceinline__ double group_sum(double value, int width) {
  FUSEDNLL_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= width) return value;
    value += __shfl_xor_sync(0xffffffffu, value, distance);
  }
  if (width == kWarp) return value;

  __shared__ double warp_sums[kThreads / kWarp];
  const int warp = threadIdx.x / kWarp;
  __syncthreads();  // The last call may still be reading.
  if (threadIdx.x % kWarp == 0) warp_sums[warp] = value;
  __syncthreads();
  if ((threadIdx.x & (width - 1)) == 0) {
    FUSEDNLL_UNROLL
    for (int other = 1; other < kThreads / kWarp; ++other) {
      if (other * kWarp < width) value += warp_sums[warp + other];
    }
  }
  return value;
}

// True in the last of `arrivals` blocks to get here, which then sees all that the others wrote before. The
// counter wraps round to 0, ready for the next launch.
__device__ __forceinline__ bool arrives_last(uint32_t* ticket, uint32_t arrivals) {
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(ticket, arrivals - 1) == arrivals - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

// A summed output, to each of whose `results` values `parts` blocks contribute.
template <class Index, class Access>
struct Summed {
  Arguments<Index> arguments;
  Access access;
  double scale;
  Index results, parts;

  // Delivers one block's share of a result.
  __device__ __forceinline__ void emit(Index part, Index result, double sum) const {
    if (parts == 1) return write(result, sum);
    partials()[part * results + result] = sum;
  }

  // Adds up results [begin, end). Which block does so depends on timing, but the order of the terms does not.
  __device__ __forceinline__ void add_partials(Index begin, Index end) const {
    // Few results are each shared among several threads.
    const uint32_t count = end - begin < kThreads ? end - begin : kThreads;
    const int width_bits = __clz(count - 1) - __clz(kThreads - 1), width = 1 << width_bits;
    FUSEDNLL_KEEP_LOOP
    for (; begin < end; begin += kThreads) {
      const Index result = begin + (threadIdx.x >> width_bits), lane = threadIdx.x & (width - 1);
      double sum = 0;
      // A lone block may add thousands of parts, so it is the loads' latency that counts.
      constexpr int kInFlight = 8;
      FUSEDNLL_KEEP_LOOP
      for (Index first = result < end ? lane : parts; first < parts; first += kInFlight * width) {
        double terms[kInFlight];
        FUSEDNLL_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          const Index part = first + i * width;
          terms[i] =
              part < parts ? __ldcg(partials() + (part * results + result)) : 0;  // Not from a stale L1.
        }
        for (const double term : terms) sum += term;
      }
      sum = group_sum(sum, width);
      if (result < end && lane == 0) write(result, sum);
    }
  }

 private:
  __device__ __forceinline__ double* partials() const {
    return reinterpret_cast<double*>(arguments.pointer(access.partials));
  }

  __device__ __forceinline__ void write(Index result, double sum) const {
    auto run = run_of<false>(access);
    const double scaled[] = {sum * scale};
    run.set(scaled);
    run.store(arguments.address(access, arguments.pointer(access.data), result));
  }
};

}  // namespace fusednll::cuda
