// The mathematics' primitives on a GPU, where the special function unit does float32's hard parts.
#pragma once

#include "cuda/instructions.cuh"
#include "math/pack.h"

namespace fusednll::cuda {

template <class T>
struct ScalarLane : PortableLane<T, T, typename Format<T>::Bits> {
  static __device__ __forceinline__ T fma(T a, T b, T c) { return ::fma(a, b, c); }
  static __device__ __forceinline__ T abs(T x) { return ::fabs(x); }
  static __device__ __forceinline__ bool any(bool a) { return a; }
};

template <class T>
struct Lane : ScalarLane<T> {};

template <>
struct Lane<float> : ScalarLane<float> {
  static constexpr bool kHasFunctionUnit = true;

  // The rough logarithm rounds to the exact exponent, and brings every special value with it.
  static __device__ __forceinline__ void split(float x, float& mantissa, float& exponent) {
    constexpr uint32_t kThreeQuarters = 0x3f400000, kMantissaMask = 0x007fffff;
    const uint32_t bits = bit_cast<uint32_t>(abs(x) < Format<float>::kTiny ? x * 0x1p24f : x);
    mantissa = bit_cast<float>(((bits - kThreeQuarters) & kMantissaMask) + kThreeQuarters);
    exponent = ::rintf(__log2f(x) - (mantissa - 1));  // log2(m) is within 0.17 of m - 1.
  }

  // CUDA's own is within 2 ulps, and half as long as a polynomial.
  template <class V>
  static __device__ __forceinline__ V exp(V x) {
    FUSEDNLL_UNROLL
    for (int i = 0; i < V::kParts; ++i) x.part[i] = ::expf(x.part[i]);
    return x;
  }

  template <class V>
  static __device__ __forceinline__ V quick_log(V x) {
    FUSEDNLL_UNROLL
    for (int i = 0; i < V::kParts; ++i) x.part[i] = __logf(x.part[i]);
    return x;
  }

  // Both scale the divisor to where it and its reciprocal are normal numbers. Unlike IEEE division they have no
  // branch, so the compiler lifts them out of a loop whose elements share the divisor.
  template <class V>
  static __device__ __forceinline__ V reciprocal(V x) {
    FUSEDNLL_UNROLL
    for (float& each : x.part) {
      const float lift = abs(each) < 1 ? 0x1p24f : 0x1p-24f;
      each = rough_reciprocal(each * lift) * lift;
    }
    return x;
  }

  template <class V>
  static __device__ __forceinline__ V divide(V a, V b) {
    FUSEDNLL_UNROLL
    for (int i = 0; i < V::kParts; ++i) {
      const float size = abs(b.part[i]);
      const float lift = size < Format<float>::kTiny ? 0x1p24f : size > 0x1p126f ? 0.25f : 1;
      a.part[i] = a.part[i] * lift * rough_reciprocal(b.part[i] * lift);
    }
    return a;
  }
};

}  // namespace fusednll::cuda
