// The mathematics' primitives on a GPU, where the special function unit does float32's hard parts.
#pragma once

#include "cuda/instructions.cuh"
#include "math/pack.h"

namespace fusednll::cuda {

template <class T>
struct ScalarLane : PortableLane<T, T, typename Format<T>::Bits> {
  static __device__ __forceinline__ T fma(T a, T b, T c) { return ::fma(a, b, c); }
  static __device__ __forceinline__ T abs(T x) { return ::fabs(x); }
  static __device__ __forceinline__ T sqrt(T x) { return ::sqrt(x); }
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
  static __device__ __forceinline__ float exp(float x) { return ::expf(x); }
  // Squaring gives the subnormal results that the unit would flush.
  static __device__ __forceinline__ float quick_exp(float x) {
    const float root = rough_exp2(x * 0.721347520444482f);
    return root * root;
  }
  static __device__ __forceinline__ float quick_log(float x, bool is_normal) {
    return is_normal ? rough_log2(x) * 0.693147180559945f : __logf(x);
  }
  static __device__ __forceinline__ float tame_divide(float a, float b) { return a * rough_reciprocal(b); }

  // Both scale the divisor to where it and its reciprocal are normal numbers. Unlike IEEE division they have
  // no branch, and a pack's elements that share a divisor share the work.
  static __device__ __forceinline__ float reciprocal(float x) {
    const float lift = abs(x) < 1 ? 0x1p24f : 0x1p-24f;
    return rough_reciprocal(x * lift) * lift;
  }
  static __device__ __forceinline__ float divide(float a, float b) {
    const float lift = abs(b) < Format<float>::kTiny ? 0x1p24f : abs(b) > 0x1p126f ? 0.25f : 1;
    return a * lift * rough_reciprocal(b * lift);
  }
};

template <class T>
using Scalar = Pack<Lane<T>, 1>;

}  // namespace fusednll::cuda
