// The few standard names that device code uses. NVRTC comes with no headers, so there they are spelled out.
#pragma once

#ifndef __CUDACC_RTC__

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#else

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;

#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)

namespace std {

template <class A, class B>
constexpr bool is_same_v = false;
template <class A>
constexpr bool is_same_v<A, A> = true;

template <bool kCondition, class IfTrue, class IfFalse>
struct conditional {
  using type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct conditional<false, IfTrue, IfFalse> {
  using type = IfFalse;
};
template <bool kCondition, class IfTrue, class IfFalse>
using conditional_t = typename conditional<kCondition, IfTrue, IfFalse>::type;

template <class T, T... kValues>
struct integer_sequence {};
template <int kLeft, int... kValues>
struct count_down : count_down<kLeft - 1, kLeft - 1, kValues...> {};
template <int... kValues>
struct count_down<0, kValues...> {
  using type = integer_sequence<int, kValues...>;
};
template <class, int kCount>
using make_integer_sequence = typename count_down<kCount>::type;

}  // namespace std

#endif
