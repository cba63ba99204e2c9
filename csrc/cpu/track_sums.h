// Sums and maxima of a slab's rows, whose elements come a tile at a time as they lie in memory.
#pragma once

#include "cpu/arena.h"
#include "cpu/row_sums.h"

namespace fusednll::FUSEDNLL_ISA {

template <bool kIsMaximum>
class TrackSums {
 public:
  // Both have a value for each of `width` rows, and `lanes` has a tile more, which goes round them again.
  TrackSums(int width, float* lanes, double* totals) : width_(width), lanes_(lanes), totals_(totals) {}

  void clear_lanes() const { std::fill_n(lanes_, width_ + kTile, kNothing); }
  void clear_totals() const { std::fill_n(totals_, width_, kNothing); }

  // `row` is that of the first term.
  void add(Stream terms, int count, int row) const {
    float* const sums = lanes_ + row;
    int i = 0;
    for (; i + kWidth<float> <= count; i += kWidth<float>)
      Sums::combine(V::load(sums + i), terms.read<float>(i)).store(sums + i);
    if (i == count) return;
    const V last = select(pack_numbers<float>() < count - i, terms.read<float>(i), kNothing);
    Sums::combine(V::load(sums + i), last).store(sums + i);
  }

  // Moves the lanes into the totals, by halves.
  void flush() const {
    for (int count = width_ + kTile; count > width_;) {
      const int half = ((count - 1) / (2 * width_) + 1) * width_;
      take(lanes_, lanes_ + half, count - half);
      count = half;
    }
    add_to_totals(lanes_);
    clear_lanes();
  }

  void add_to_totals(const float* terms) const { take(totals_, terms, width_); }

 private:
  using V = Values<float>;
  using Sums = RowSums<float, kIsMaximum>;
  static constexpr float kNothing = Sums::kNothing;

  template <class U>
  static FUSEDNLL_INLINE void take(U* __restrict sums, const float* __restrict terms, int count) {
    for (int i = 0; i < count; ++i) sums[i] = Sums::template combine<U>(sums[i], terms[i]);
  }

  const int width_;
  float* const lanes_;
  double* const totals_;
};

}  // namespace fusednll::FUSEDNLL_ISA
