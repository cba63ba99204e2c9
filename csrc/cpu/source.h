// Brings one source's tiles to the formula, in the cheapest way that its layout allows.
#pragma once

#include "cpu/cycle.h"
#include "cpu/panel.h"
#include "cpu/prefetch.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class SourceReader {
 public:
  // Returns the stream of a source that has one value throughout.
  Stream start(const View& view, const Grid& grid) {
    view_ = &view, phase = -1;
    if (view.is_uniform()) return read_uniform(0);
    has_cycle_ = view.rank > 1 && cycle.start(view, grid);
    has_panel_ = view.rank > 1 && !has_cycle_ && view.data && panel_.start(view, grid);
    return {};
  }

  // A program reads `in_bursts`, one step at a time, which the processor does not foresee.
  FUSEDNLL_INLINE Stream read(int64_t first, int count, Extent next, PrefetchList& ahead, bool in_bursts) {
    const View& view = *view_;
    phase = -1;
    if (view.axes[0].stride == 0 && view.locate(first).run >= count) return read_uniform(first);

    T* copy = nullptr;
    if (has_cycle_ && (phase = cycle.find(view, first, count)) >= 0) copy = cycle.values + phase;
    if (has_panel_) copy = panel_.find(view, first, count);
    if (copy && count % kWidth<T> == 0) return Stream::of(copy);
    if (const Stream stream = Stream::in_place<T>(view, first, count); stream.data) {
      in_bursts ? ahead.add(view, next) : ahead.add_unless_streaming(view, next);
      return stream;
    }

    if (copy) {
      memcpy(tile_.values, copy, count * sizeof(T));
    } else {
      read_tile(view, first, count, tile_.values);
      ahead.add(view, next);
    }
    // The last pack is filled with copies of a real element. Any other would be one that no mask drops.
    if (count % kWidth<T>) Values<T>(tile_.values[count - 1]).store(tile_.values + count);
    return Stream::of(tile_.values);
  }

  const View& view() const { return *view_; }

  Cycle<T> cycle;
  int phase;  // Where `cycle` has the latest tile, or -1.

 private:
  // For a tile that keeps the value that it has at `first`.
  Stream read_uniform(int64_t first) {
    tile_.values[0] = view_->value;
    if (view_->data || view_->is_position()) read_tile(*view_, first, 1, tile_.values);
    Values<T>(tile_.values[0]).store(tile_.values);
    return Stream::uniform(tile_.values);
  }

  const View* view_;
  bool has_cycle_, has_panel_;
  Tile<T> tile_;
  Panel<T> panel_;
};

}  // namespace fusednll::FUSEDNLL_ISA
