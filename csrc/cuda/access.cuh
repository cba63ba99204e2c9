// How a thread turns stored elements into a pack in registers, and back.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/launch.h"
#include "math/pack.h"

namespace fusednll::cuda {

template <class T>
struct Lane : PortableLane<T, T, typename Format<T>::Bits> {
  static FUSEDNLL_INLINE T fma(T a, T b, T c) { return std::fma(a, b, c); }
  static FUSEDNLL_INLINE T abs(T x) { return std::fabs(x); }
  static FUSEDNLL_INLINE bool any(bool a) { return a; }

  // The hardware's rough logarithm rounds to the exact exponent, and brings every special value with it.
  static __device__ __forceinline__ void split(T x, T& mantissa, T& exponent) {
    if constexpr (std::is_same_v<T, float>) {
      constexpr uint32_t kThreeQuarters = 0x3f400000, kMantissaMask = 0x007fffff;
      const uint32_t bits = bit_cast<uint32_t>(abs(x) < Format<T>::kTiny ? x * 0x1p24f : x);
      mantissa = bit_cast<float>(((bits - kThreeQuarters) & kMantissaMask) + kThreeQuarters);
      exponent = std::rint(__log2f(x) - (mantissa - 1));  // log2(m) is within 0.17 of m - 1.
    } else {
      Lane::PortableLane::split(x, mantissa, exponent);
    }
  }
};

// N stored elements, aligned so that they move in as few instructions as the hardware allows.
template <class S, int N>
struct alignas(sizeof(S) * N < 16 ? sizeof(S) * N : 16) Chunk {
  S elements[N];
};

// 16-bit floats stay two to a register until they are used. Apart, each would cost an instruction more.
template <class S, int N>
constexpr bool kPaired = (std::is_same_v<S, Half> || std::is_same_v<S, BFloat16>) && N > 1;

template <class S, int N>
using Stored = std::conditional_t<kPaired<S, N>, Chunk<uint32_t, N / 2>, Chunk<S, N>>;

template <class T, class S>
__device__ __forceinline__ T decode(S stored) {
  if constexpr (std::is_same_v<S, Half>) {
    return __half2float(__ushort_as_half(static_cast<uint16_t>(stored)));
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return bit_cast<float>(static_cast<uint32_t>(stored) << 16);
  } else {
    return static_cast<T>(stored);
  }
}

// One instruction rounds two values to a 16-bit type.
template <class S>
__device__ __forceinline__ uint32_t encode_pair(float low, float high) {
  if constexpr (std::is_same_v<S, Half>) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | static_cast<uint32_t>(pair.y) << 16;
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | static_cast<uint32_t>(pair.y) << 16;
  }
}

template <class S, class T>
__device__ __forceinline__ S encode(T value) {
  if constexpr (sizeof(S) == 2) {
    return static_cast<S>(static_cast<uint16_t>(encode_pair<S>(value, 0)));
  } else {
    return static_cast<S>(value);
  }
}

// The chunk is taken by value, so that it is loaded whole.
template <class V, class S>
__device__ __forceinline__ V unpack(const Stored<S, V::kParts> chunk) {
  V pack;
  FUSEDNLL_UNROLL
  for (int i = 0; i < V::kParts; ++i) {
    if constexpr (kPaired<S, V::kParts>) {
      const uint16_t bits = chunk.elements[i / 2] >> (i % 2 * 16);
      pack.part[i] = decode<typename V::Scalar>(static_cast<S>(bits));
    } else {
      pack.part[i] = decode<typename V::Scalar>(chunk.elements[i]);
    }
  }
  return pack;
}

template <class S, class V>
__device__ __forceinline__ void store_chunk(void* to, V pack) {
  Stored<S, V::kParts> chunk{};
  FUSEDNLL_UNROLL
  for (int i = 0; i < V::kParts; ++i) {
    if constexpr (!kPaired<S, V::kParts>) {
      chunk.elements[i] = encode<S>(pack.part[i]);
    } else if (i % 2 == 0) {
      chunk.elements[i / 2] = encode_pair<S>(pack.part[i], pack.part[i + 1]);
    }
  }
  *static_cast<decltype(chunk)*>(to) = chunk;
}

template <class T>
__device__ __forceinline__ T read_floating(const char* address, DType dtype) {
  T value = 0;
  visit_floating(
      dtype, [&](auto element) { value = decode<T>(*reinterpret_cast<const decltype(element)*>(address)); });
  return value;
}

}  // namespace fusednll::cuda
