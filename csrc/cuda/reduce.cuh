// Sums across threads and across blocks, always in the same order and with no atomics.
#pragma once

#include "cuda/access.cuh"
#include "cuda/runtime.h"

namespace fusednll::cuda {

constexpr int kWarp = 32;

// The sum over each group of `width` neighbouring threads, valid in the group's first thread.
// `width` is a power of two, and the whole block must call this together.
__device__ __forceinline__ double group_sum(double value, int width) {
  FUSEDNLL_KEEP_LOOP
  for (int distance = (width < kWarp ? width : kWarp) / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffffu, value, distance);
  }
  if (width <= kWarp) return value;

  __shared__ double warp_sums[kThreads / kWarp];
  const int warp = threadIdx.x / kWarp;
  if (threadIdx.x % kWarp == 0) warp_sums[warp] = value;
  __syncthreads();
  if ((threadIdx.x & (width - 1)) == 0) {
    FUSEDNLL_KEEP_LOOP
    for (int other = 1; other < width / kWarp; ++other) value += warp_sums[warp + other];
  }
  __syncthreads();  // The next call writes the same slots.
  return value;
}

// The sum of a pack's first `count` values.
template <class V>
__device__ __forceinline__ typename V::Scalar pack_sum(V pack, int count) {
  typename V::Scalar sum = pack.part[0];
  FUSEDNLL_UNROLL
  for (int i = 1; i < V::kParts; ++i) sum += i < count ? pack.part[i] : 0;
  return sum;
}

__device__ __forceinline__ void write_result(const Output& output, int64_t result, double sum) {
  const int64_t offset = result == 0 ? 0 : output.view.locate(result).offset;  // Folds away for a total.
  visit_floating(output.view.dtype, [&](auto element) {
    using S = decltype(element);
    reinterpret_cast<S*>(output.view.data)[offset] = encode<S>(sum * output.scale);
  });
}

// Delivers one block's share of a result.
__device__ __forceinline__ void emit(const Output& output, int64_t part, int64_t result, double sum) {
  if (output.parts == 1) {
    write_result(output, result, sum);
  } else {
    output.partials[part * output.results + result] = sum;
  }
}

// True if forward already wrote this launch's gradients. All threads of a grid get the same answer.
__device__ __forceinline__ bool already_written(const Recheck& recheck) {
  if (!recheck.upstream) return false;
  const double upstream = read_floating<double>(recheck.upstream, recheck.dtype);
  if (recheck.seen && blockIdx.x == 0 && threadIdx.x == 0) *recheck.seen = upstream;
  return upstream == recheck.guess;
}

// A launch of its own, so that the stream orders it after every block's partial sum. Doing it in the last
// block instead would need a zeroed counter, which is a launch too, or state shared between calls.
static __global__ void __launch_bounds__(kThreads, 1)
    add_partials_kernel(const __grid_constant__ Output output, const Recheck recheck, const int width) {
  if (already_written(recheck)) return;
  const int64_t result = (static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x) / width;
  double sum = 0;
  if (result < output.results) {
    // A lone block may add thousands of parts, so it is the loads' latency that counts.
    constexpr int kInFlight = 16;
    FUSEDNLL_KEEP_LOOP
    for (int64_t first = threadIdx.x % width; first < output.parts; first += kInFlight * width) {
      double partials[kInFlight];
      FUSEDNLL_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int64_t part = first + i * width;
        partials[i] = part < output.parts ? output.partials[part * output.results + result] : 0;
      }
      for (const double partial : partials) sum += partial;
    }
  }
  sum = group_sum(sum, width);
  if (result < output.results && threadIdx.x % width == 0) write_result(output, result, sum);
}

}  // namespace fusednll::cuda
