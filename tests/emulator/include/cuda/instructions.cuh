// Stands in for csrc/cuda/instructions.cuh, and defines CUDA's keywords and built-in functions away.
#pragma once

#include <cmath>

#include "../../threads.h"
#include "math/lane.h"

#define FUSEDNLL_KNOWN
#define FUSEDNLL_HAS_BFLOAT16 0

#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __log2f __builtin_log2f
#define __popc __builtin_popcount
#define __logf __builtin_logf
#define __ldcg *
#define __builtin_assume(fact) ((fact) ? void() : emulator::fail("a false assumption"))
#define __threadfence()
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define __syncthreads() emulator::synchronize_block(false, __LINE__)
#define __syncthreads_or(vote) emulator::synchronize_block(vote, __LINE__)
#define __shfl_xor_sync(...) emulator::shuffle_xor(__VA_ARGS__, __LINE__)

namespace fusednll::cuda {

inline int __clz(uint32_t x) { return x ? __builtin_clz(x) : 32; }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<unsigned __int128>(a) * b >> 64; }

inline uint32_t atomicInc(uint32_t* counter, uint32_t last) {
  return std::exchange(*counter, *counter >= last ? 0 : *counter + 1);
}

template <int kBytes>
void load_words(const char* from, uint32_t* words) {
  if (reinterpret_cast<uintptr_t>(from) % kBytes) emulator::fail("a misaligned load");
  words[0] = 0;
  std::memcpy(words, from, kBytes);
}

template <int kBytes>
void load_either(bool is_first, const char* first, const char* second, uint32_t* words) {
  load_words<kBytes>(is_first ? first : second, words);
}

template <int kBytes>
void store_words(char* to, const uint32_t* words) {
  if (reinterpret_cast<uintptr_t>(to) % kBytes) emulator::fail("a misaligned store");
  std::memcpy(to, words, kBytes);
}

template <class Integer>
Integer opaque(Integer x) {
  return x;
}
inline char* advance(char* base, uint32_t count, uint32_t bytes) { return base + uint64_t(count) * bytes; }

inline float flush(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? x * 0 : x; }
inline float rough_reciprocal(float x) { return flush(1 / flush(x)); }
inline float rough_exp2(float x) { return flush(std::exp2(x)); }
inline float rough_log2(float x) { return std::log2(flush(x)); }

inline float half_to_float(uint16_t bits) { return bit_cast<_Float16>(bits); }

inline uint32_t to_half_pair(float low, float high) {
  const auto round = [](float value) -> uint32_t { return bit_cast<uint16_t>(static_cast<_Float16>(value)); };
  return round(low) | round(high) << 16;
}

}  // namespace fusednll::cuda
