// Writes the gradients of a head whose parameters alternate in memory, as `unbind` along the last dimension
// leaves them. Together they fill whole vectors, where each alone would go one element at a time.
#pragma once

#include "cpu/read_write.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class Interleaved {
 public:
  explicit Interleaved(const Launch& launch) {
    uint32_t candidates = 0;
    for_each_bit(launch.formula.outputs, [&](int output) {
      const Output& out = launch.outputs[output];
      const int64_t step = out.view.axes[0].stride;
      if (out.sum == Sum::kNone && out.view.rank == 1 && step >= 2 && step <= kMostParts)
        candidates |= 1u << output;
    });
    for_each_bit(candidates, [&](int first) {
      if (!outputs) find_parts(launch, candidates, launch.outputs[first].view);
    });
  }

  // `tiles` has one for each of the launch's outputs.
  void write(const Tile<T>* tiles, int64_t first, int count) {
    T* const in_place =
        head_.dtype == kDTypeOf<T> ? reinterpret_cast<T*>(head_.data) + first * count_ : nullptr;
    T* const to = in_place ? in_place : staging_;
    switch (count_) {
      case 2: zip<0, 1>(tiles, count, to); break;
      case 3: zip<0, 1, 2>(tiles, count, to); break;
      default: zip<0, 1, 2, 3>(tiles, count, to);
    }
    if (!in_place) write_tiles(staging_, first * count_, count * count_, head_);
  }

  uint32_t outputs = 0;  // A bit for each that it writes.

 private:
  static constexpr int kMostParts = 4;

  // Succeeds if every element between those of `leader` belongs to a candidate.
  void find_parts(const Launch& launch, uint32_t candidates, const View& leader) {
    count_ = leader.axes[0].stride;
    uint32_t found = 0;
    for (int part = 0; part < count_; ++part) {
      for_each_bit(candidates, [&](int output) {
        const View& view = launch.outputs[output].view;
        if (view.dtype != leader.dtype || view.axes[0].stride != count_) return;
        if (view.data == leader.data + part * size_of(leader.dtype))
          parts_[part] = output, found |= 1u << output;
      });
    }
    if (__builtin_popcount(found) != count_) return;
    outputs = found, head_ = leader;
    head_.axes[0].size *= count_, head_.axes[0].stride = 1;
  }

  // The compiler's vectoriser knows the shuffles.
  template <int... part>
  void zip(const Tile<T>* tiles, int count, T* __restrict to) const {
    const T* const from[] = {tiles[parts_[part]].values...};
    for (int i = 0; i < count; ++i) ((to[sizeof...(part) * i + part] = from[part][i]), ...);
  }

  int count_, parts_[kMostParts];  // The outputs, in the order of memory.
  View head_;
  alignas(64) T staging_[kMostParts * kTile + kSlack];
};

}  // namespace fusednll::FUSEDNLL_ISA
