// The primitives that all the mathematics is built from, for one register.
//
// `Raw` is a scalar on a GPU and a compiler vector on a CPU; the same expressions compile for both. A target
// derives from PortableLane, supplies `fma`, `sqrt` and `any`, and hides what its hardware does better.
#pragma once

#include "math/macros.h"
#include "math/standard.h"

namespace fusednll {

template <class T>
struct Format;

template <>
struct Format<float> {
  using Bits = uint32_t;
  static constexpr int kMantissaBits = 23, kBias = 127;
  static constexpr float kTiny = 0x1p-126f, kHuge = 0x1.fffffep127f;  // The normal numbers' range.
  static constexpr float kExpLimit = 110;                             // exp is 0 or inf beyond it.
};

template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr int kMantissaBits = 52, kBias = 1023;
  static constexpr double kTiny = 0x1p-1022, kHuge = 0x1.fffffffffffffp1023;
  static constexpr double kExpLimit = 760;
};

template <class To, class From>
FUSEDNLL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T, class RawType, class RawBits>
struct PortableLane {
  using Scalar = T;
  using Raw = RawType;
  using Bool = decltype(Raw{} < Raw{});
  using Bits = typename Format<T>::Bits;
  static constexpr int kMantissaBits = Format<T>::kMantissaBits, kBias = Format<T>::kBias;
  static constexpr T kIntegerStep = T(Bits(1) << kMantissaBits);  // From here on, floats are 1 apart.

  // A GPU, whose packs are scalars, has a special function unit, and supplies `exp`, `quick_log` and
  // `tame_divide`.
  static constexpr bool kHasFunctionUnit = false;

  // Zeros, subnormals, infinities and NaN cost exp and log a third of their instructions. A target with this
  // set spends those only on packs that hold such a number. The other elements' bits do not change.
  static constexpr bool kSkipsUnusualNumbers = false;

  static FUSEDNLL_INLINE Raw splat(T x) { return x - Raw{}; }
  static FUSEDNLL_INLINE Raw divide(Raw a, Raw b) { return a / b; }
  static FUSEDNLL_INLINE Raw reciprocal(Raw x) { return T(1) / x; }
  static FUSEDNLL_INLINE Bool less(Raw a, Raw b) { return a < b; }
  static FUSEDNLL_INLINE Bool less_equal(Raw a, Raw b) { return a <= b; }
  static FUSEDNLL_INLINE Bool equal(Raw a, Raw b) { return a == b; }
  static FUSEDNLL_INLINE Bool invert(Bool a) { return !a; }
  static FUSEDNLL_INLINE Raw select(Bool condition, Raw a, Raw b) { return condition ? a : b; }
  static FUSEDNLL_INLINE Raw abs(Raw x) { return bit_cast<Raw>(bit_cast<RawBits>(x) & (~Bits(0) >> 1)); }

  // Both keep a NaN in `x`, and ignore one in `bound`.
  static FUSEDNLL_INLINE Raw at_least(Raw x, Raw bound) { return bound > x ? bound : x; }
  static FUSEDNLL_INLINE Raw at_most(Raw x, Raw bound) { return bound < x ? bound : x; }

  // To the nearest integer, for |x| < kIntegerStep / 2.
  static FUSEDNLL_INLINE Raw round(Raw x) { return (x + T(1.5) * kIntegerStep) - T(1.5) * kIntegerStep; }

  // x 2^n, in two steps so that the result may be subnormal or infinite.
  static FUSEDNLL_INLINE Raw scale(Raw x, Raw n) {
    const RawBits twice_biased = bit_cast<RawBits>(n + (kIntegerStep + 2 * kBias));
    const RawBits first = twice_biased >> 1;
    return x * bit_cast<Raw>(first << kMantissaBits) * bit_cast<Raw>((twice_biased - first) << kMantissaBits);
  }

  static constexpr T kExponentOffset = kIntegerStep + kBias;

  // As `split`, for a positive normal number, if `offset` is kExponentOffset. More lowers the exponent.
  static FUSEDNLL_INLINE void split_normal(Raw x, Raw offset, Raw& mantissa, Raw& exponent) {
    constexpr Bits kQuarter = Bits(1) << (kMantissaBits - 1);  // The distance from 0.75 to 1, in bits.
    constexpr Bits kOne = Bits(kBias) << kMantissaBits;
    constexpr Bits kIntegerStepBits = Bits(kBias + kMantissaBits) << kMantissaBits;
    const RawBits bits = bit_cast<RawBits>(x) + kQuarter;
    mantissa = bit_cast<Raw>((bits & (2 * kQuarter - 1)) + (kOne - kQuarter));
    exponent = bit_cast<Raw>(bits >> kMantissaBits | kIntegerStepBits) - offset;
  }

  // x = mantissa 2^exponent with the mantissa in [0.75, 1.5). Where log x is not finite, one of them is that.
  static FUSEDNLL_INLINE void split(Raw x, Raw& mantissa, Raw& exponent) {
    const Bool subnormal = x < Format<T>::kTiny;
    split_normal(subnormal ? x * kIntegerStep : x,
                 subnormal ? splat(kExponentOffset + kMantissaBits) : splat(kExponentOffset), mantissa,
                 exponent);
    exponent = x <= Format<T>::kHuge ? exponent : x;
    exponent = x <= T(0) ? (x == T(0) ? splat(-INFINITY) : splat(NAN)) : exponent;
  }
};

}  // namespace fusednll
