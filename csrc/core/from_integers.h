// How a record reaches source that is written at run time: as a list of integers.
#pragma once

#include "math/standard.h"

namespace fusednll {

template <class Record>
struct Integers {
  int32_t values[sizeof(Record) / sizeof(int32_t)];
};

// For a record whose fields all have 32 bits. Those left out are 0.
template <class Record, int32_t... kValues>
constexpr Record from_integers = __builtin_bit_cast(Record, Integers<Record>{{kValues...}});

}  // namespace fusednll
