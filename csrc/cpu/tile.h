// A tile: consecutive elements that go through a formula together, and where they lie in a tensor.
#pragma once

#include "core/launch.h"
#include "cpu/kernel.h"
#include "cpu/simd.h"

namespace fusednll::FUSEDNLL_ISA {

constexpr int kTile = cpu::kTiling.tile;
constexpr int kSlack = 64;  // Elements past a tile's end that whole-vector accesses may touch.

template <class T>
struct alignas(64) Tile {
  T values[kTile + kSlack];
};

FUSEDNLL_INLINE int smaller(int64_t a, int b) { return a < b ? a : b; }

template <class Visitor>
FUSEDNLL_INLINE void for_each_bit(uint32_t bits, Visitor visitor) {
  for (; bits; bits &= bits - 1) visitor(__builtin_ctz(bits));
}

// Repeats a vector of equal values. May write up to a vector past the end.
template <class T>
FUSEDNLL_INLINE void fill(void* start, int count, Vector<T> values) {
  char *to = static_cast<char*>(start), *const end = to + count * sizeof(T);
  store(to, values);
  // The others are aligned, since a store across two cache lines counts twice.
  to += kVectorBytes - reinterpret_cast<uintptr_t>(to) % kVectorBytes;
  for (; to < end; to += kVectorBytes) store(to, values);
}

// Calls `visitor(offset, runs, length, position)` for each stretch of `runs` runs along the second axis, each
// of `length` elements along the first. Handing over many runs at once keeps short ones cheap.
template <class Visitor>
FUSEDNLL_INLINE void for_each_stretch(const View& view, int64_t first, int count, Visitor visitor) {
  for (int position = 0; position < count;) {
    const View::Place place = view.locate(first + position);
    const int length = smaller(place.run, count - position);
    int runs = 1;
    if (view.rank > 1 && length == view.axes[0].size) {
      const int64_t run = view.axes[0].divide(first + position), size = view.axes[1].size;
      const int64_t coordinate = view.rank > 2 ? run - view.axes[1].divide(run) * size : run;
      runs = smaller(size - coordinate, view.axes[0].divide(count - position));
    }
    visitor(place.offset, runs, length, position);
    position += runs * length;
  }
}

template <int kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

}  // namespace fusednll::FUSEDNLL_ISA
