// The memory of a batch of whole rows, handed out in shares to the loops that prefetch it.
//
// A sweep that only finds a maximum or writes a gradient has too little arithmetic to hide the wait for
// memory, so the other sweeps ask for its lines.
#pragma once

#include "cpu/batch.h"
#include "cpu/prefetch.h"

namespace fusednll::FUSEDNLL_ISA {

class LineQueue {
 public:
  void clear() { count_ = next_ = 0, lines_left_ = 0; }

  void add(const RowView& layout, Rows rows, int length) {
    const int64_t size = size_of(layout.starts.dtype);
    const int64_t along = layout.step * size, across = layout.starts.axes[0].stride * size;
    for_each_run(layout.starts, rows, [&](int64_t offset, int count, int) {
      const char* start = layout.starts.data + offset * size;
      if (across == 0) return add(start, length, along, 1, 0);
      along < across ? add(start, length, along, count, across) : add(start, count, across, length, along);
    });
  }

  // Decides the shares, given how many packs the loops have in all.
  void share_among(int64_t packs) {
    for_each_pack_ = smaller((lines_left_ + packs - 1) / packs, kMostForEachPack);
  }

  CacheLines take(int packs) {
    if (next_ == count_) return {};
    const int wanted = for_each_pack_ * packs;
    const Addresses offsets = __builtin_convertvector(lane_numbers<double>(), Addresses) * kCacheLine;
    int taken = 0;
    for (; next_ < count_; ++next_) {
      Patch patch = patches_[next_];
      while (patch.runs && taken < wanted) {
        const int lines = smaller(patch.lines - patch.done, wanted - taken);
        const int64_t first = reinterpret_cast<int64_t>(patch.start) + patch.done * kCacheLine;
        // In whole vectors, whose surplus the next run overwrites.
        for (int i = 0; i < lines; i += kLanes<int64_t>)
          store(lines_ + taken + i, offsets + (first + i * kCacheLine));
        taken += lines, patch.done += lines;
        if (patch.done == patch.lines) patch.done = 0, patch.start += patch.run_step, --patch.runs;
      }
      patches_[next_] = patch;
      if (patch.runs) break;
    }
    for (; taken < wanted; ++taken) lines_[taken] = lines_[0];
    return {lines_, for_each_pack_};
  }

 private:
  static constexpr int kMostPatches = 64, kMostForEachPack = 16;
  using Addresses = Vector<int64_t>;

  struct Patch {
    const char* start;
    int64_t lines, done, runs, run_step;
  };

  void add(const char* start, int64_t length, int64_t step, int64_t runs, int64_t run_step) {
    if (step > kCacheLine || count_ == kMostPatches) return;
    int64_t bytes = length * step;
    if (run_step < bytes + 4 * kCacheLine) bytes += (runs - 1) * run_step, runs = 1;
    // The parts of a packed head lie in the same lines.
    for (int i = 0; i < count_; ++i) {
      if (std::abs(start - patches_[i].start) < bytes / 4) return;
    }
    const bool is_aligned = (reinterpret_cast<int64_t>(start) | run_step) % kCacheLine == 0;
    const int64_t lines = (bytes + kCacheLine - 1) / kCacheLine + !is_aligned;
    patches_[count_++] = {start, lines, 0, runs, run_step};
    lines_left_ += lines * runs;
  }

  int count_, next_, for_each_pack_;
  int64_t lines_left_;
  Patch patches_[kMostPatches];
  const char* lines_[kMostForEachPack * kTile / kWidth<double> + kLanes<int64_t>];
};

}  // namespace fusednll::FUSEDNLL_ISA
