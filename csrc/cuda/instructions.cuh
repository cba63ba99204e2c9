// The instructions that C++ has no name for. The tests' emulator has its own file of this name.
#pragma once

#include "math/lane.h"

// `if FUSEDNLL_KNOWN (...)` tests the kernel's kind, and leaves no code for the compiler to weed out.
#define FUSEDNLL_KNOWN constexpr

namespace fusednll::cuda {

// One aligned access each, which the compiler would otherwise feel free to split. Nothing that a kernel loads
// this way is written while it runs.
template <int kBytes>
__device__ __forceinline__ void load_words(const char* from, uint32_t* words) {
  if constexpr (kBytes == 1) asm("ld.global.nc.u8 %0, [%1];" : "=r"(words[0]) : "l"(from));
  if constexpr (kBytes == 2) asm("ld.global.nc.u16 %0, [%1];" : "=r"(words[0]) : "l"(from));
  if constexpr (kBytes == 4) asm("ld.global.nc.b32 %0, [%1];" : "=r"(words[0]) : "l"(from));
  if constexpr (kBytes == 8)
    asm("ld.global.nc.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
  if constexpr (kBytes == 16) {
    asm("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "l"(from));
  }
}

// Two loads, of which one is switched off, take fewer instructions than choosing between two addresses.
template <int kBytes>
__device__ __forceinline__ void load_either(bool is_first, const char* first, const char* second,
                                            uint32_t* words) {
#define FUSEDNLL_EITHER(type)                                                                           \
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.global.nc." type " %0, [%2]; @!p ld.global.nc." type \
      " %0, [%3]; }"                                                                                    \
      : "=r"(words[0])                                                                                  \
      : "r"(uint32_t(is_first)), "l"(first), "l"(second))
  if constexpr (kBytes == 1) FUSEDNLL_EITHER("u8");
  if constexpr (kBytes == 2) FUSEDNLL_EITHER("u16");
  if constexpr (kBytes == 4) FUSEDNLL_EITHER("b32");
  if constexpr (kBytes > 4) load_words<kBytes>(is_first ? first : second, words);
#undef FUSEDNLL_EITHER
}

template <int kBytes>
__device__ __forceinline__ void store_words(char* to, const uint32_t* words) {
  if constexpr (kBytes == 2) asm volatile("st.global.u16 [%0], %1;" ::"l"(to), "r"(words[0]));
  if constexpr (kBytes == 4) asm volatile("st.global.b32 [%0], %1;" ::"l"(to), "r"(words[0]));
  if constexpr (kBytes == 8)
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(words[0]), "r"(words[1]));
  if constexpr (kBytes == 16) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3]));
  }
}

// base + count bytes, in the one instruction that the compiler would take apart.
__device__ __forceinline__ char* advance(char* base, uint32_t count, uint32_t bytes) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(base) : "r"(count), "r"(bytes));
  return base;
}

// The compiler then knows none of its bits, and cannot work it out again in a loop to save a register.
template <class Integer>
__device__ __forceinline__ Integer opaque(Integer x) {
  if constexpr (sizeof x == 4) asm("" : "+r"(x));
  if constexpr (sizeof x == 8) asm("" : "+l"(x));
  return x;
}

// Within an ulp. Subnormal arguments and results count as 0.
__device__ __forceinline__ float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A subnormal result counts as 0.
__device__ __forceinline__ float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A subnormal argument counts as 0.
__device__ __forceinline__ float rough_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float half_to_float(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ uint32_t to_half_pair(float low, float high) {
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(pair)
      : "f"(low), "f"(high));
#endif
  return pair;
}

// Whether `to_bfloat16_pair` exists.
#define FUSEDNLL_HAS_BFLOAT16 (__CUDA_ARCH__ >= 800)

#if FUSEDNLL_HAS_BFLOAT16
__device__ __forceinline__ uint32_t to_bfloat16_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
#endif

}  // namespace fusednll::cuda
