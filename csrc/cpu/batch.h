// Moves a batch of whole rows between a tensor of any layout and dtype and its buffer.
//
// What a buffer has beyond the real elements are copies of the nearest ones. Any other value would be one
// that no mask drops.
#pragma once

#include <algorithm>

#include "core/row_launch.h"
#include "cpu/read_write.h"
#include "cpu/side_by_side.h"
#include "cpu/stream.h"

namespace fusednll::FUSEDNLL_ISA {

// Rows that follow each other in number.
struct Rows {
  int64_t first;
  int count;
};

// Calls `visitor(offset, count, position)` for each run of rows whose starts are axes[0].stride apart.
template <class Visitor>
FUSEDNLL_INLINE void for_each_run(const View& starts, Rows rows, Visitor visitor) {
  for (int position = 0; position < rows.count;) {
    const View::Place place = starts.locate(rows.first + position);
    const int count = smaller(place.run, rows.count - position);
    visitor(place.offset, count, position);
    position += count;
  }
}

// Fills values[from, to) with the `period` values before them. May write a vector past the end.
template <class T>
FUSEDNLL_INLINE void repeat(T* values, int period, int from, int to) {
  if (period == 1) {
    const Vector<T> value = Lane<T>::splat(values[from - 1]);
    for (int i = from; i < to; i += kLanes<T>) store(values + i, value);
  } else if (period >= kLanes<T>) {
    for (int i = from; i < to; i += kLanes<T>) store(values + i, load<Vector<T>>(values + i - period));
  } else {
    for (int i = from; i < to; ++i) values[i] = values[i - period];
  }
}

// Fills a pack.
template <class T>
void read_number(const View& view, T* pack) {
  Tile<T> value;
  value.values[0] = view.value;
  if (view.data) read_tile(view, 0, 1, value.values);
  Values<T>(value.values[0]).store(pack);
}

// Where a pick looks in each row: at its value in `wanted`, or at its start if it has no such element or the
// stream is null.
template <class T>
void find_positions(Stream wanted, int rows, int64_t length, T* positions) {
  for (int row = 0; row < rows; row += kWidth<T>) {
    const Values<T> position = wanted.data ? wanted.read<T>(row) : Values<T>(0);
    select((position > 0) & (position < length), position, 0).store(positions + row);
  }
}

template <class T>
struct Batch {
  int length, width;
  int elements, padded;  // Of a group, without and with the rest of its last pack.
  int pitch;             // From one group to the next in a buffer.
  T* staging;            // Room for a group of any dtype.

  Batch(int row_length, int row_count)
      : length(row_length),
        width(row_count),
        elements(length * width),
        padded((elements + kWidth<T> - 1) & -kWidth<T>),
        pitch(padded + kSlack) {}

  // Of a row that has its own group, the elements before `done` are left out.
  void read(const View& view, const RowView& layout, Rows rows, int done, T* buffer) const {
    if (width == 1) {
      for (int row = 0; row < rows.count; ++row, buffer += pitch) {
        read_tiles(view, (rows.first + row) * length + done, length - done, buffer + done);
        repeat(buffer, 1, elements, padded);
      }
      return;
    }
    if (view.is_position()) {
      for (int i = 0; i < length; ++i) std::fill_n(buffer + i * width, width, i);
    } else if (!must_turn(layout)) {
      copy_in(layout, rows, buffer);
    } else if (T* own = in_place(layout, rows)) {
      turn_rows<true>(own, layout.starts.axes[0].stride, length, buffer, width);
    } else {
      read_tiles(view, rows.first * length, rows.count * length, staging);
      turn_rows<true>(staging, length, length, buffer, width);
    }
    for (int i = 0; rows.count < width && i < elements; i += width) {
      std::fill(buffer + i + rows.count, buffer + i + width, buffer[i + rows.count - 1]);
    }
    repeat(buffer, width, elements, padded);
  }

  void write(T* buffer, const View& view, const RowView& layout, Rows rows, int done) const {
    if (width == 1) {
      for (int row = 0; row < rows.count; ++row, buffer += pitch) {
        write_tiles(buffer + done, (rows.first + row) * length + done, length - done, view);
      }
    } else if (!must_turn(layout)) {
      copy_out(buffer, layout, rows);
    } else if (T* own = in_place(layout, rows)) {
      turn_rows<false>(own, layout.starts.axes[0].stride, length, buffer, width);
    } else {
      turn_rows<false>(staging, length, length, buffer, width);
      write_tiles(staging, rows.first * length, rows.count * length, view);
    }
  }

 private:
  bool must_turn(const RowView& layout) const {
    return width >= kLanes<T> && layout.step < layout.starts.axes[0].stride;
  }

  T* in_place(const RowView& layout, Rows rows) const {
    const View& starts = layout.starts;
    if (layout.step != 1 || rows.count < width || starts.dtype != kDTypeOf<T>) {
      return nullptr;
    }
    const View::Place place = starts.locate(rows.first);
    return place.run >= width ? reinterpret_cast<T*>(starts.data) + place.offset : nullptr;
  }

  void copy_in(const RowView& layout, Rows rows, T* buffer) const {
    visit(layout.starts.dtype, [&](auto element) {
      using S = decltype(element);
      void* stored = std::is_same_v<S, T> ? buffer : staging;
      copy<true, Unsigned<sizeof(S)>>(layout, rows, stored);
      if constexpr (!std::is_same_v<S, T>) to_compute(static_cast<const S*>(stored), elements, buffer);
    });
  }

  void copy_out(T* buffer, const RowView& layout, Rows rows) const {
    visit_floating(layout.starts.dtype, [&](auto element) {
      using S = decltype(element);
      void* stored = std::is_same_v<S, T> ? buffer : staging;
      if constexpr (!std::is_same_v<S, T>) from_compute(buffer, elements, static_cast<S*>(stored));
      copy<false, Unsigned<sizeof(S)>>(layout, rows, stored);
    });
  }

  template <bool kToBuffer, class U>
  __attribute__((noinline)) void copy(const RowView& layout, Rows rows, void* buffer) const {
    using Element = typename Mover<U>::Element;
    const int64_t across = layout.starts.axes[0].stride, along = layout.step;
    for_each_run(layout.starts, rows, [&](int64_t offset, int count, int position) {
      Element* tensor = reinterpret_cast<Element*>(layout.starts.data) + offset;
      Element* own = static_cast<Element*>(buffer) + position;
      if constexpr (kToBuffer) {
        if (across == 1) return Mover<U>::copy_runs(tensor, along, own, width, length, count);
        Mover<U>::copy_patch(tensor, across, along, own, 1, width, length, count);
      } else {
        if (across == 1) return Mover<U>::copy_runs(own, width, tensor, along, length, count);
        Mover<U>::copy_patch(own, 1, width, tensor, across, along, length, count);
      }
    });
  }
};

}  // namespace fusednll::FUSEDNLL_ISA
