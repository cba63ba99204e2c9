// math/profiles.h for float32, around the special function unit. A formula's call finds these overloads by
// its arguments' type.
#pragma once

#include "cuda/lane.cuh"
#include "math/profiles.h"

namespace fusednll::cuda {

// Softplus has its exp in two instructions and not eight. Rounding the exponent moves `raw` by under an ulp.
__device__ __forceinline__ OrdinaryRate<Scalar<float>> ordinary_rate(Scalar<float> raw, Scalar<float> value,
                                                                     Scalar<float> slope,
                                                                     Linking<Scalar<float>> link) {
  if (link.is_softplus) {
    const Scalar<float> e = rough_exp2(::fabsf(raw.part[0]) * float(-1 / kLog2));
    const Scalar<float> larger = rough_reciprocal(1 + e.part[0]);
    value = fma(e, polynomial<polynomials::Softplus>(e), ::fmaxf(raw.part[0], 0.0f));
    if (link.has_floor) value = value + link.floor;
    slope = select(raw < 0, e * larger, larger);
  }
  return {value, slope, rough_reciprocal(value.part[0])};
}

// q - 1 - log q. A large count multiplies it, and the unit's logarithm L is off by an epsilon even near 0.
// So there it is (q - 1) (1 - L / expm1(L)), by that factor's series, in which the error shrinks with q - 1.
__device__ __forceinline__ float shortfall_of_log(float q) {
  constexpr double kSquare = kLog2 * kLog2;
  const float excess = q - 1, bits = rough_log2(q);
  const float curve = ::fmaf(bits * bits, float(kSquare * kSquare / 720), float(-kSquare / 12));
  const float near_one = excess * bits * ::fmaf(bits, curve, float(kLog2 / 2));
  return ::fabsf(bits) < 0.6f ? near_one : ::fmaf(bits, float(-kLog2), excess);
}

// stirling_remainder(u) - stirling_remainder(1), by the minimax quintic among those that are exact at u = 0
// and 1. It is within 0.8 epsilons.
__device__ __forceinline__ float remainder_from_one(float u) {
  constexpr float k5 = -5.45907199e-5f, k4 = 8.76001641e-4f, k3 = -3.16326016e-3f, k2 = 7.47429022e-5f,
                  k1 = 8.33285731e-2f, kAtOne = k5 + k4 + k3 + k2 + k1;
  return ::fmaf(::fmaf(::fmaf(::fmaf(::fmaf(k5, u, k4), u, k3), u, k2), u, k1), u, -kAtOne);
}

// At a count of 0 every term but the last is exactly 0, which saves testing for that.
__device__ __forceinline__ Scalar<float> ordinary_poisson_loss(Scalar<float> mean, Scalar<float> y) {
  const float n = y.part[0] + 1, u = rough_reciprocal(n);
  const float q = ::fmaf(mean.part[0], u, Format<float>::kTiny);  // Its logarithm is finite at a mean of 0.
  const float of_count = ::fmaf(rough_log2(n), float(kLog2 / 2), remainder_from_one(u));
  return fma(mean, u, fma(y, shortfall_of_log(q), of_count));
}

}  // namespace fusednll::cuda
