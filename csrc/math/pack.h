// The number type that formulas are written in: N registers that go through every operation together.
//
// On a GPU a pack is one element. On a CPU it is a few vectors, whose independent chains hide each other's
// latency, and a branch is paid for once per pack.
//
// In a fast loop, do not declare a pack or a record of packs const. GCC then keeps it in memory.
#pragma once

#include "math/lane.h"

namespace fusednll {

// A fold rather than a loop: with constant indices from the start, compilers keep packs in registers.
#define FUSEDNLL_EACH(Result, expression) \
  Result result;                          \
  ((result.part[i] = expression), ...);   \
  return result

template <class Lane, int... i>
struct PackMask {
  using M = PackMask;
  typename Lane::Bool part[sizeof...(i)];

  friend FUSEDNLL_INLINE M operator&(M a, M b) { FUSEDNLL_EACH(M, a.part[i] & b.part[i]); }
  friend FUSEDNLL_INLINE M operator|(M a, M b) { FUSEDNLL_EACH(M, a.part[i] | b.part[i]); }
  friend FUSEDNLL_INLINE M operator!(M a) { FUSEDNLL_EACH(M, Lane::invert(a.part[i])); }

  FUSEDNLL_INLINE typename Lane::Bool merged() const { return (part[i] | ...); }

  // Only ever used to skip work: an element's result never depends on its neighbours.
  friend FUSEDNLL_INLINE bool any(M a) { return Lane::any(a.merged()); }
};

template <class V>
struct Split {
  V mantissa, exponent;
};

template <class Lane, class Indices>
struct PackOf;

template <class Lane, int N>
using Pack = PackOf<Lane, std::make_integer_sequence<int, N>>;

template <class LaneType, int... i>
struct PackOf<LaneType, std::integer_sequence<int, i...>> {
  using Lane = LaneType;
  using Scalar = typename Lane::Scalar;
  using Mask = PackMask<Lane, i...>;
  using V = PackOf;
  static constexpr int kParts = sizeof...(i), kLanes = sizeof(typename Lane::Raw) / sizeof(Scalar);
  static constexpr Scalar kTiny = Format<Scalar>::kTiny, kHuge = Format<Scalar>::kHuge;

  typename Lane::Raw part[kParts];

  PackOf() = default;
  FUSEDNLL_INLINE PackOf(double x) { ((part[i] = Lane::splat(static_cast<Scalar>(x))), ...); }

  static FUSEDNLL_INLINE V load(const Scalar* from) {
    V pack;
    (memcpy(&pack.part[i], from + i * kLanes, sizeof pack.part[i]), ...);
    return pack;
  }
  FUSEDNLL_INLINE void store(Scalar* to) const { (memcpy(to + i * kLanes, &part[i], sizeof part[i]), ...); }

  friend FUSEDNLL_INLINE V operator-(V a) { FUSEDNLL_EACH(V, -a.part[i]); }
  friend FUSEDNLL_INLINE V operator+(V a, V b) { FUSEDNLL_EACH(V, a.part[i] + b.part[i]); }
  friend FUSEDNLL_INLINE V operator-(V a, V b) { FUSEDNLL_EACH(V, a.part[i] - b.part[i]); }
  friend FUSEDNLL_INLINE V operator*(V a, V b) { FUSEDNLL_EACH(V, a.part[i] * b.part[i]); }
  friend FUSEDNLL_INLINE V operator/(V a, V b) { FUSEDNLL_EACH(V, Lane::divide(a.part[i], b.part[i])); }
  friend FUSEDNLL_INLINE V reciprocal(V x) { FUSEDNLL_EACH(V, Lane::reciprocal(x.part[i])); }
  friend FUSEDNLL_INLINE V fma(V a, V b, V c) {
    FUSEDNLL_EACH(V, Lane::fma(a.part[i], b.part[i], c.part[i]));
  }
  friend FUSEDNLL_INLINE V abs(V x) { FUSEDNLL_EACH(V, Lane::abs(x.part[i])); }
  friend FUSEDNLL_INLINE V sqrt(V x) { FUSEDNLL_EACH(V, Lane::sqrt(x.part[i])); }
  friend FUSEDNLL_INLINE V round(V x) { FUSEDNLL_EACH(V, Lane::round(x.part[i])); }
  friend FUSEDNLL_INLINE V scale(V x, V n) { FUSEDNLL_EACH(V, Lane::scale(x.part[i], n.part[i])); }
  friend FUSEDNLL_INLINE V at_least(V x, V low) { FUSEDNLL_EACH(V, Lane::at_least(x.part[i], low.part[i])); }
  friend FUSEDNLL_INLINE V at_most(V x, V high) { FUSEDNLL_EACH(V, Lane::at_most(x.part[i], high.part[i])); }

  friend FUSEDNLL_INLINE Mask operator<(V a, V b) { FUSEDNLL_EACH(Mask, Lane::less(a.part[i], b.part[i])); }
  friend FUSEDNLL_INLINE Mask operator<=(V a, V b) {
    FUSEDNLL_EACH(Mask, Lane::less_equal(a.part[i], b.part[i]));
  }
  friend FUSEDNLL_INLINE Mask operator==(V a, V b) { FUSEDNLL_EACH(Mask, Lane::equal(a.part[i], b.part[i])); }
  friend FUSEDNLL_INLINE Mask operator>(V a, V b) { return b < a; }
  friend FUSEDNLL_INLINE Mask operator>=(V a, V b) { return b <= a; }
  friend FUSEDNLL_INLINE Mask operator!=(V a, V b) { return !(a == b); }

  friend FUSEDNLL_INLINE V select(Mask condition, V a, V b) {
    FUSEDNLL_EACH(V, Lane::select(condition.part[i], a.part[i], b.part[i]));
  }

  // These two are for lanes with `kSkipsUnusualNumbers`.
  friend FUSEDNLL_INLINE bool any_beyond(V x, Scalar limit) {
    return Lane::any((Lane::is_beyond(x.part[i], limit) | ...));
  }
  friend FUSEDNLL_INLINE V add_to_exponent(V x, V low_bits) {
    FUSEDNLL_EACH(V, Lane::add_to_exponent(x.part[i], low_bits.part[i]));
  }

  friend FUSEDNLL_INLINE Split<V> split(V x) {
    Split<V> parts;
    if constexpr (Lane::kSkipsUnusualNumbers) {
      if (!FUSEDNLL_RARELY(Lane::any((Lane::is_unusual(x.part[i]) | ...)))) {
        (Lane::split_normal(x.part[i], Lane::splat(Lane::kExponentOffset), parts.mantissa.part[i],
                            parts.exponent.part[i]),
         ...);
        return parts;
      }
    }
    (Lane::split(x.part[i], parts.mantissa.part[i], parts.exponent.part[i]), ...);
    return parts;
  }
};

#undef FUSEDNLL_EACH

}  // namespace fusednll
