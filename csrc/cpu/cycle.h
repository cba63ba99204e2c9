// Reads a source whose values come round again, such as one for each column, from a copy of one round.
#pragma once

#include "cpu/read_write.h"
#include "cpu/stream.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class Cycle {
 public:
  static constexpr int kLongestPeriod = cpu::kTiling.strip;
  static constexpr int kCapacity = kLongestPeriod + kTile + kSlack;

  // False if the view has no cycle that would repay copying it.
  bool start(const View& view, const Grid& grid) {
    period_ = view.axes[0].size, version = 0;
    for (int axis = 1; axis < view.rank; period_ *= view.axes[axis++].size) {
      if (view.axes[axis].stride != 0) continue;
      // A long period still repeats within a strip of columns.
      const bool by_strips = period_ > kLongestPeriod;
      if (by_strips && (period_ != grid.columns || grid.block_columns > kLongestPeriod)) return false;
      lap_ = period_ * view.axes[axis].size;
      wanted_ = by_strips ? grid.block_columns : period_ + kTile;
      lap_number_ = -1;
      if (lap_ >= 2 * wanted_) return true;
    }
    return false;
  }

  // The tile's place in `values`, or -1 if it straddles two laps.
  int find(const View& view, int64_t first, int count) {
    const int64_t lap_number = first / lap_, left = (lap_number + 1) * lap_ - first;
    if (count > left) return -1;
    if (lap_number == lap_number_) {
      const int64_t phase = (first - origin_ + lap_) % period_;
      if (phase + count <= length) return phase;
    }
    lap_number_ = lap_number, origin_ = first, length = smaller(left, wanted_);
    read_tiles(view, first, length, values);
    Values<T>(values[length - 1]).store(values + length);
    ++version;
    return 0;
  }

  alignas(64) T values[kCapacity];
  int length;
  int64_t version;  // Changes with `values`.

 private:
  int64_t period_, lap_;  // The same `period_` values repeat for `lap_` elements.
  int64_t lap_number_, origin_;
  int wanted_;
};

}  // namespace fusednll::FUSEDNLL_ISA
