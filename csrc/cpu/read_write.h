// Moves a tile of consecutive elements between a tensor of any layout and dtype and a buffer in L1, so that
// the formulas only ever see contiguous values of the compute type.
#pragma once

#include "cpu/convert.h"
#include "cpu/mover.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
constexpr DType kDTypeOf = sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;

// Where the tile starts, if it lies in one piece of memory.
template <class S>
FUSEDNLL_INLINE S* in_one_piece(const View& view, int64_t first, int count) {
  if (view.axes[0].stride != 1) return nullptr;
  const View::Place place = view.locate(first);
  return place.run >= count ? reinterpret_cast<S*>(view.data) + place.offset : nullptr;
}

// Along the first axis they count up or stay the same.
template <class T>
void read_positions(const View& view, int64_t first, int count, T* to) {
  const Vector<T> lane = lane_numbers<T>();
  const T step = view.axes[0].stride;
  for_each_stretch(view, first, count, [&](int64_t offset, int runs, int length, int position) {
    for (int run = 0; run < runs; ++run, offset += view.axes[1].stride, position += length) {
      for (int i = 0; i < length; i += kLanes<T>) store(to + position + i, (lane + T(i)) * step + T(offset));
    }
  });
}

template <class T>
void read_tile(const View& view, int64_t first, int count, T* to) {
  if (view.is_position()) return read_positions(view, first, count, to);
  visit(view.dtype, [&](auto element) {
    using S = decltype(element);
    if constexpr (std::is_same_v<S, T>) {
      Mover<Unsigned<sizeof(S)>>::gather(view, first, count, to);
    } else {
      Tile<S> stored;
      const S* from = kIsHalf<S> && count % kStep ? nullptr : in_one_piece<S>(view, first, count);
      if (!from) Mover<Unsigned<sizeof(S)>>::gather(view, first, count, stored.values);
      to_compute(from ? from : stored.values, count, to);
    }
  });
}

template <class T>
void write_tile(const T* from, int64_t first, int count, const View& view) {
  visit_floating(view.dtype, [&](auto element) {
    using S = decltype(element);
    if constexpr (std::is_same_v<S, T>) {
      Mover<Unsigned<sizeof(S)>>::scatter(from, first, count, view);
    } else {
      Tile<S> stored;
      S* to = kIsHalf<S> && count % kStep ? nullptr : in_one_piece<S>(view, first, count);
      from_compute(from, count, to ? to : stored.values);
      if (!to) Mover<Unsigned<sizeof(S)>>::scatter(stored.values, first, count, view);
    }
  });
}

// The same two for any number of elements.
template <class T>
void read_tiles(const View& view, int64_t first, int count, T* to) {
  for (int done = 0; done < count; done += kTile)
    read_tile(view, first + done, smaller(count - done, kTile), to + done);
}

template <class T>
void write_tiles(const T* from, int64_t first, int count, const View& view) {
  for (int done = 0; done < count; done += kTile)
    write_tile(from + done, first + done, smaller(count - done, kTile), view);
}

}  // namespace fusednll::FUSEDNLL_ISA
