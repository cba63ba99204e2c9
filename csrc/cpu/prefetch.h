// The memory that the next tile, or the scatter of this one, will touch, asked for bit by bit while the
// formula runs.
//
// Asked for all at once, it would stall the core as long as the reads themselves would.
#pragma once

#include "cpu/tile.h"

namespace fusednll::FUSEDNLL_ISA {

constexpr int kCacheLine = 64;
constexpr int kBeyondL2 = 1 << 18;  // Elements. Fewer are not worth prefetching.

// Consecutive elements.
struct Extent {
  int64_t first;
  int count;
};

struct CacheLines {
  const char* const* next;
  int for_each_pack;

  FUSEDNLL_INLINE void prefetch_some() {
    for (int i = 0; i < for_each_pack; ++i) __builtin_prefetch(*next++);
  }
};

class PrefetchList {
 public:
  explicit PrefetchList(const Grid& grid)
      : is_worthwhile_(grid.rows * grid.columns >= kBeyondL2), in_strips_(grid.in_strips()) {}

  // For a tile that the formula reads or writes in place. The processor foresees an unbroken stream by
  // itself.
  FUSEDNLL_INLINE void add_unless_streaming(const View& view, Extent tile) {
    if (in_strips_ || view.rank > 1) add(view, tile);
  }

  FUSEDNLL_INLINE void add(const View& view, Extent tile) {
    if (!is_worthwhile_ || !view.data) return;
    const int64_t size = size_of(view.dtype), step = view.axes[0].stride * size,
                  run_step = view.axes[1].stride * size;
    if (step == 0 || step > 16) return;
    for_each_stretch(view, tile.first, tile.count, [&](int64_t offset, int runs, int length, int) {
      int64_t bytes = length * step;
      if (run_step < bytes + 4 * kCacheLine) bytes += (runs - 1) * run_step, runs = 1;
      for (int run = 0; run < runs; ++run) add(view.data + offset * size + run * run_step, bytes);
    });
  }

  // Empties the list.
  CacheLines share_among(int packs) {
    const int for_each_pack = (count_ + packs - 1) / packs;
    for (; count_ < for_each_pack * packs; ++count_) lines_[count_] = lines_[0];
    count_ = 0;
    return {lines_, for_each_pack};
  }

 private:
  static constexpr int kMostLines = 512;

  FUSEDNLL_INLINE void add(const char* start, int64_t bytes) {
    // The parts of a packed head lie in the same lines.
    if (count_ && uintptr_t(start - latest_) < uintptr_t(latest_bytes_ / 4)) return;
    latest_ = start, latest_bytes_ = bytes;
    const int misaligned = reinterpret_cast<uintptr_t>(start) % kCacheLine;
    const int lines = smaller((misaligned + bytes + kCacheLine - 1) / kCacheLine, kMostLines - count_);
    for (int i = 0; i < lines; ++i) lines_[count_ + i] = start + i * kCacheLine;
    count_ += lines;
  }

  const bool is_worthwhile_, in_strips_;
  const char* latest_;
  int64_t latest_bytes_;
  int count_ = 0;
  const char* lines_[kMostLines + kTile];
};

}  // namespace fusednll::FUSEDNLL_ISA
