// Sums and maxima of the rows of a group, which comes a tile at a time as [length][width].
#pragma once

#include "cpu/batch.h"
#include "cpu/sums.h"

namespace fusednll::FUSEDNLL_ISA {

// Rows are at least this many lanes wide while they are summed, so a lane takes at most 16 terms from a tile.
constexpr int kLeastPeriod = 64;

FUSEDNLL_INLINE int period_of(int width) { return width > kLeastPeriod ? width : kLeastPeriod; }

template <class T>
FUSEDNLL_INLINE Values<T> pack_numbers() {
  Values<T> numbers;
  for_each_part(numbers, [](Vector<T>& part, int first)
                             FUSEDNLL_INLINE_LAMBDA { part = lane_numbers<T>() + T(first); });
  return numbers;
}

// Along each row. Sums of 16 terms are added with compensation, so long rows lose nothing.
template <class T, bool kIsMaximum>
struct RowSums {
  using V = Values<T>;
  static constexpr T kNothing = kIsMaximum ? -INFINITY : 0;

  // `sums` has room for three periods. The second holds what the additions lost, and the third the terms that
  // are not yet 16. `tile` counts from the group's first.
  static FUSEDNLL_INLINE void add(Stream terms, int count, int tile, bool is_last, int period, T* sums) {
    const int together = period / kLeastPeriod, waiting = tile & (together - 1);  // In tiles.
    const bool is_first = tile < together, must_wait = !is_last && waiting + 1 < together;
    for (int lane = 0; lane < period; lane += kWidth<T>) {
      V sum = waiting ? V::load(sums + 2 * period + lane) : V(kNothing);
      int i = lane;
      if (terms.kind == Stream::Kind::kComputeType && terms.wrap == -1) {
        for (; i + kWidth<T> <= count; i += period)
          sum = combine(sum, V::load(static_cast<const T*>(terms.data) + i));
      }
      for (; i + kWidth<T> <= count; i += period) sum = combine(sum, terms.read<T>(i));
      if (i < count) sum = combine(sum, select(pack_numbers<T>() < count - i, terms.read<T>(i), kNothing));
      if (must_wait) {
        sum.store(sums + 2 * period + lane);
        continue;
      }
      if constexpr (kIsMaximum) {
        if (!is_first) sum = combine(sum, V::load(sums + lane));
      } else if (!is_first) {
        V before = V::load(sums + lane), term = sum;
        sum = before + term;
        V taken = sum - before;
        V lost = V::load(sums + period + lane) + ((before - (sum - taken)) + (term - taken));
        lost.store(sums + period + lane);
        if (is_last) sum = select(abs(lost) <= V::kHuge, sum + lost, sum);
      } else if (!is_last) {
        V(0).store(sums + period + lane);
      }
      sum.store(sums + lane);
    }
  }

  // The result of a group of one row.
  static FUSEDNLL_INLINE T finish_one(const T* sums) {
    return fold_lanes<T>(fold_vectors<kLeastPeriod / kLanes<T>>(sums, kLanes<T>),
                         [](auto a, auto b) { return combine(a, b); });
  }

  // Leaves each row's result in the first `width` of `sums`.
  static void finish(int width, T* sums) {
    int half = kLeastPeriod / 2;
    for (; half >= width && half >= kLanes<T>; half /= 2) {
      for (int i = 0; i < half; i += kLanes<T>) {
        store(sums + i, combine(load<Vector<T>>(sums + i), load<Vector<T>>(sums + half + i)));
      }
    }
    for (; half >= width; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] = combine(sums[i], sums[half + i]);
    }
  }

  template <class U>
  static FUSEDNLL_INLINE U combine(U a, U b) {
    if constexpr (!kIsMaximum) {
      return a + b;
    } else if constexpr (std::is_same_v<U, V>) {
      return at_least(a, b);
    } else {
      return larger(a, b);
    }
  }

 private:
  template <int kCount>
  static FUSEDNLL_INLINE Vector<T> fold_vectors(const T* first, int step) {
    if constexpr (kCount == 1) {
      return load<Vector<T>>(first);
    } else {
      return combine(fold_vectors<kCount / 2>(first, 2 * step),
                     fold_vectors<kCount / 2>(first + step, 2 * step));
    }
  }
};

// Across the rows, into a sum for each of the tile's elements. Only the first `rows` of `width` count.
template <class T>
void add_to_columns(Stream terms, int count, int rows, int width, double* sums) {
  for (int i = 0; i < count; i += kWidth<T>) {
    alignas(64) T values[kWidth<T>];
    terms.read<T>(i).store(values);
    for (int lane = 0; rows < width && lane < kWidth<T>; ++lane) {
      if (((i + lane) & (width - 1)) >= rows) values[lane] = 0;
    }
    for (int lane = 0; lane < kWidth<T>; ++lane) sums[i + lane] += values[lane];
  }
}

}  // namespace fusednll::FUSEDNLL_ISA
