// Vectors for the instruction set that this file is being compiled for.
//
// FUSEDNLL_ISA names a namespace for each build, so the linker never mixes them up.
#pragma once

#include <type_traits>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/dtype.h"
#include "math/pack.h"

namespace fusednll::FUSEDNLL_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// x86 processors have had AVX2 since 2013. What is built for older ones is built quickly, and runs slowly.
#if defined(__SSE2__) && !defined(__AVX2__)
constexpr bool kIsLastResort = true;
#else
constexpr bool kIsLastResort = false;
#endif

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int kCount = kLanes<T>>
using Vector = typename VectorOf<T, kCount>::Type;

template <class V>
FUSEDNLL_INLINE V load(const void* from) {
  V vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class V>
FUSEDNLL_INLINE void store(void* to, const V& vector) {
  memcpy(to, &vector, sizeof vector);
}

#if defined(__AVX512F__)
#define FUSEDNLL_INTRINSIC(name, x86_type, arm_type) _mm512_##name##_##x86_type
#elif defined(__AVX2__)
#define FUSEDNLL_INTRINSIC(name, x86_type, arm_type) _mm256_##name##_##x86_type
#elif defined(__SSE2__)
#define FUSEDNLL_INTRINSIC(name, x86_type, arm_type) _mm_##name##_##x86_type
#else
#define FUSEDNLL_INTRINSIC(name, x86_type, arm_type) name##_##arm_type
#endif

#define FUSEDNLL_BY_TYPE(name, ...)                        \
  if constexpr (sizeof(T) == 4)                            \
    return FUSEDNLL_INTRINSIC(name, ps, f32)(__VA_ARGS__); \
  else                                                     \
    return FUSEDNLL_INTRINSIC(name, pd, f64)(__VA_ARGS__)

#if defined(__AVX512F__)

template <class T>
struct Lane : PortableLane<T, Vector<T>, Vector<typename Format<T>::Bits>> {
  using Raw = Vector<T>;
  using Bool = std::conditional_t<sizeof(T) == 4, __mmask16, __mmask8>;
  // GCC's unmasked intrinsics pass on an undefined value, so it never sees that two of them are the same.
  // With this mask they become the same instructions.
  static constexpr Bool kAll = Bool(~0);

  template <int kPredicate>
  static FUSEDNLL_INLINE Bool compare(Raw a, Raw b) {
    if constexpr (sizeof(T) == 4)
      return _mm512_cmp_ps_mask(a, b, kPredicate);
    else
      return _mm512_cmp_pd_mask(a, b, kPredicate);
  }
  static FUSEDNLL_INLINE Bool less(Raw a, Raw b) { return compare<_CMP_LT_OQ>(a, b); }
  static FUSEDNLL_INLINE Bool less_equal(Raw a, Raw b) { return compare<_CMP_LE_OQ>(a, b); }
  // GCC does not look into these intrinsics, and must drop what a constant does not select: a target of 0, or
  // an absent mask or weight. A constant vector is one number, or counts up.
  static FUSEDNLL_INLINE bool is_known_number(Raw x) { return __builtin_constant_p(x) && x[0] == x[1]; }
  static FUSEDNLL_INLINE Bool equal(Raw a, Raw b) {
    if (is_known_number(a) && is_known_number(b)) return a[0] == b[0] ? kAll : 0;
    return compare<_CMP_EQ_OQ>(a, b);
  }
  static FUSEDNLL_INLINE Bool invert(Bool a) { return ~a; }
  static FUSEDNLL_INLINE bool any(Bool a) { return a; }
  static FUSEDNLL_INLINE Raw select(Bool condition, Raw a, Raw b) {
    if (__builtin_constant_p(condition) && (condition == kAll || !condition)) return condition ? a : b;
    FUSEDNLL_BY_TYPE(mask_blend, condition, b, a);
  }
  static FUSEDNLL_INLINE Raw fma(Raw a, Raw b, Raw c) { FUSEDNLL_BY_TYPE(fmadd, a, b, c); }
  static FUSEDNLL_INLINE Raw sqrt(Raw x) { FUSEDNLL_BY_TYPE(maskz_sqrt, kAll, x); }
  static FUSEDNLL_INLINE Raw at_least(Raw x, Raw bound) { FUSEDNLL_BY_TYPE(maskz_max, kAll, bound, x); }
  static FUSEDNLL_INLINE Raw at_most(Raw x, Raw bound) { FUSEDNLL_BY_TYPE(maskz_min, kAll, bound, x); }
  static FUSEDNLL_INLINE Raw round(Raw x) { FUSEDNLL_BY_TYPE(maskz_roundscale, kAll, x, _MM_FROUND_NO_EXC); }
  static FUSEDNLL_INLINE Raw scale(Raw x, Raw n) { FUSEDNLL_BY_TYPE(maskz_scalef, kAll, x, n); }
  static FUSEDNLL_INLINE Raw exponent_of(Raw x) { FUSEDNLL_BY_TYPE(maskz_getexp, kAll, x); }
  static FUSEDNLL_INLINE Raw mantissa_of(Raw x) {
    constexpr auto kSign = _MM_MANTISSA_SIGN_ENUM(3);  // NaN for negative numbers, but 1 for -0.
    FUSEDNLL_BY_TYPE(maskz_getmant, kAll, x, _MM_MANT_NORM_p75_1p5, kSign);
  }
  static FUSEDNLL_INLINE void split(Raw x, Raw& mantissa, Raw& exponent) {
    mantissa = mantissa_of(x);
    exponent = exponent_of(x) - exponent_of(mantissa);
  }
};

#else

template <class T>
struct Lane : PortableLane<T, Vector<T>, Vector<typename Format<T>::Bits>> {
  using Raw = Vector<T>;
  using Bool = decltype(Raw{} < Raw{});

  static FUSEDNLL_INLINE Bool invert(Bool a) { return ~a; }

  static FUSEDNLL_INLINE bool any(Bool a) {
#if defined(__AVX2__)
    return _mm256_movemask_epi8(bit_cast<__m256i>(a));
#elif defined(__SSE2__)
    return _mm_movemask_epi8(bit_cast<__m128i>(a));
#else
    const auto halves = bit_cast<Vector<uint64_t>>(a);
    return halves[0] | halves[1];
#endif
  }

  static FUSEDNLL_INLINE Raw fma(Raw a, Raw b, Raw c) {
#if defined(__AVX2__)
    FUSEDNLL_BY_TYPE(fmadd, a, b, c);
#elif defined(__aarch64__)
    FUSEDNLL_BY_TYPE(vfmaq, c, a, b);
#else
    return a * b + c;
#endif
  }

#if defined(__SSE2__)
  static FUSEDNLL_INLINE Raw at_least(Raw x, Raw bound) { FUSEDNLL_BY_TYPE(max, bound, x); }
  static FUSEDNLL_INLINE Raw at_most(Raw x, Raw bound) { FUSEDNLL_BY_TYPE(min, bound, x); }
  static FUSEDNLL_INLINE Raw sqrt(Raw x) { FUSEDNLL_BY_TYPE(sqrt, x); }
#elif defined(__aarch64__)
  // NEON's maxima treat a NaN alike on both sides, so `at_least` and `at_most` compare and select.
  static FUSEDNLL_INLINE Raw sqrt(Raw x) { FUSEDNLL_BY_TYPE(vsqrtq, x); }
#else
  static FUSEDNLL_INLINE Raw sqrt(Raw x) {
    for (int i = 0; i < kLanes<T>; ++i) x[i] = std::sqrt(x[i]);
    return x;
  }
#endif

  static constexpr bool kSkipsUnusualNumbers = true;

  using Bits = typename Format<T>::Bits;
  using Signed = std::make_signed_t<Bits>;

  // Anything but a positive normal number. Those are one range of bits, which is moved to the lowest
  // integers.
  static FUSEDNLL_INLINE Bool is_unusual(Raw x) {
    constexpr Bits kLeast = Bits(1) << Format<T>::kMantissaBits, kSign = ~(~Bits(0) >> 1);
    return bit_cast<Bool>(bit_cast<Vector<Bits>>(x) + (kSign - kLeast)) > Signed(~(2 * kLeast));
  }

  // In size. So is NaN.
  static FUSEDNLL_INLINE Bool is_beyond(Raw x, T limit) {
    return bit_cast<Bool>(Lane::abs(x)) > bit_cast<Signed>(limit);
  }

  // Right where the result is a normal number.
  static FUSEDNLL_INLINE Raw add_to_exponent(Raw x, Raw low_bits) {
    return bit_cast<Raw>(bit_cast<Vector<Bits>>(x) +
                         (bit_cast<Vector<Bits>>(low_bits) << Format<T>::kMantissaBits));
  }
};

#endif

#undef FUSEDNLL_BY_TYPE
#undef FUSEDNLL_INTRINSIC

template <class T>
FUSEDNLL_INLINE Vector<T> lane_numbers() {
  constexpr T kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Vector<T>>(kNumbers);
}

// Constant `indices` count through the lanes of `a`, then those of `b`.
template <class T>
FUSEDNLL_INLINE Vector<T> shuffle(Vector<T> a, Vector<T> b, Vector<typename Format<T>::Bits> indices) {
#if defined(__clang__)
  Vector<T> picked;  // clang makes one shuffle of this.
  FUSEDNLL_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) picked[i] = (indices[i] < kLanes<T> ? a : b)[indices[i] % kLanes<T>];
  return picked;
#else
  return __builtin_shuffle(a, b, indices);
#endif
}

// Combines the halves of a vector until one lane is left.
template <class T, int kCount = kLanes<T>, class Combine>
FUSEDNLL_INLINE T fold_lanes(Vector<T, kCount> vector, Combine combine) {
  if constexpr (kCount == 2) {
    return combine(vector[0], vector[1]);
  } else {
    struct Halves {
      Vector<T, kCount / 2> low, high;
    };
    const auto halves = bit_cast<Halves>(vector);
    return fold_lanes<T, kCount / 2>(combine(halves.low, halves.high), combine);
  }
}

template <class T>
FUSEDNLL_INLINE T sum_lanes(Vector<T> vector) {
  return fold_lanes<T>(vector, [](auto a, auto b) FUSEDNLL_INLINE_LAMBDA { return a + b; });
}

}  // namespace fusednll::FUSEDNLL_ISA
