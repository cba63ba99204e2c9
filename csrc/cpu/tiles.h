// Moves a tile of consecutive elements between a tensor of any layout and dtype and a buffer in L1, so that
// the formulas only ever see contiguous values of the compute type.
#pragma once

#include "core/launch.h"
#include "cpu/convert.h"
#include "cpu/kernel.h"
#include "cpu/short_runs.h"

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

// Elements are moved as unsigned integers of their size, whatever their type.
template <class U>
struct Mover {
  typedef U Element __attribute__((may_alias));
  static constexpr int kCount = kLanes<U>;

  // Never touches memory outside the two runs.
  static FUSEDNLL_INLINE void copy(const Element* from, int length, Element* to) {
    if (length < kCount) {
#if defined(__AVX512F__)
      const __mmask64 bytes = first_bytes(length * sizeof(U));
      _mm512_mask_storeu_epi8(to, bytes, _mm512_maskz_loadu_epi8(bytes, from));
#else
      memcpy(to, from, length * sizeof(U));
#endif
      return;
    }
    for (int i = 0; i < length - kCount; i += kCount) store(to + i, load<Vector<U>>(from + i));
    store(to + length - kCount, load<Vector<U>>(from + length - kCount));
  }

  // Copies `runs` runs. Short ones of a size that has its own instruction take just that one.
  static FUSEDNLL_INLINE void copy_runs(const Element* from, int64_t from_step, Element* to, int64_t to_step,
                                        int runs, int length) {
    const auto each = [&](auto move) FUSEDNLL_INLINE_LAMBDA {
      for (int run = 0; run < runs; ++run) move(from + run * from_step, to + run * to_step);
    };
    switch (length * sizeof(U)) {
      case 2: return each([](const void* source, void* target) { memcpy(target, source, 2); });
      case 4: return each([](const void* source, void* target) { memcpy(target, source, 4); });
      case 8: return each([](const void* source, void* target) { memcpy(target, source, 8); });
      case 16: return each([](const void* source, void* target) { memcpy(target, source, 16); });
      case 32: return each([](const void* source, void* target) { memcpy(target, source, 32); });
      default: return each([&](const Element* source, Element* target) { copy(source, length, target); });
    }
  }

  // Every other element is what a packed head of two parameters gives.
  static FUSEDNLL_INLINE void take_alternate(const Element* __restrict from, int length,
                                             Element* __restrict to) {
    for (int i = 0; i < length; ++i) to[i] = from[2 * i];
  }

  // The elements in between belong to another output, and maybe to another thread.
  static FUSEDNLL_INLINE void put_alternate(const Element* from, int length, Element* to) {
#if defined(__AVX512F__)
    if constexpr (sizeof(U) == 2 || sizeof(U) == 4) {
      constexpr uint64_t kEven = sizeof(U) == 2 ? 0x3333333333333333 : 0x0f0f0f0f0f0f0f0f;
      for (int i = 0; i < length; i += kCount / 2) {
        const __m256i dense = load<__m256i>(from + i);
        _mm512_mask_storeu_epi8(to + 2 * i, kEven & first_bytes(2 * (length - i) * sizeof(U)),
                                sizeof(U) == 2 ? _mm512_cvtepu16_epi32(dense) : _mm512_cvtepu32_epi64(dense));
      }
      return;
    }
#endif
    for (int i = 0; i < length; ++i) to[2 * i] = from[i];
  }

  // Copies a runs x length patch one element at a time, along its longer side.
  static FUSEDNLL_INLINE void copy_patch(const Element* from, int64_t from_step, int64_t from_run_step,
                                         Element* to, int64_t to_step, int64_t to_run_step, int runs,
                                         int length) {
    const bool along_runs = runs > length && length < 8;
    const int outer = along_runs ? length : runs, inner = along_runs ? runs : length;
    const int64_t from_outer = along_runs ? from_step : from_run_step,
                  to_outer = along_runs ? to_step : to_run_step;
    const int64_t from_inner = along_runs ? from_run_step : from_step,
                  to_inner = along_runs ? to_run_step : to_step;
    for (int j = 0; j < outer; ++j) {
      FUSEDNLL_UNROLL
      for (int i = 0; i < inner; ++i) to[j * to_outer + i * to_inner] = from[j * from_outer + i * from_inner];
    }
  }

  static void gather(const View& view, int64_t first, int count, void* buffer) {
    const int64_t step = view.axes[0].stride, run_step = view.axes[1].stride;
    for_each_stretch(view, first, count, [&](int64_t offset, int runs, int length, int position) {
      const Element* from = reinterpret_cast<const Element*>(view.data) + offset;
      Element* to = static_cast<Element*>(buffer) + position;
      const int done = permute_short_runs<true, U>(
          {runs, length, step, run_step}, view.data + offset * sizeof(U), reinterpret_cast<char*>(to));
      from += done * run_step, to += done * length, runs -= done;
      if (step == 1) return copy_runs(from, run_step, to, length, runs, length);
      if (step > 2 || (step == 2 && length < kCount)) {
        return copy_patch(from, step, run_step, to, 1, length, runs, length);
      }
      for (int run = 0; run < runs; ++run, to += length) {
        const Element* start = from + run * run_step;
        if (step == 0) {
          for (int i = 0; i < length; i += kCount) store(to + i, Vector<U>{} + *start);
        } else {
          take_alternate(start, length, to);
        }
      }
    });
  }

  static void scatter(const void* buffer, int64_t first, int count, const View& view) {
    const int64_t step = view.axes[0].stride, run_step = view.axes[1].stride;
    for_each_stretch(view, first, count, [&](int64_t offset, int runs, int length, int position) {
      const Element* from = static_cast<const Element*>(buffer) + position;
      Element* to = reinterpret_cast<Element*>(view.data) + offset;
      const int done =
          permute_short_runs<false, U>({runs, length, step, run_step}, reinterpret_cast<char*>(to),
                                       reinterpret_cast<char*>(const_cast<Element*>(from)));
      from += done * length, to += done * run_step, runs -= done;
      if (step == 1) return copy_runs(from, length, to, run_step, runs, length);
      if (step != 2) return copy_patch(from, 1, length, to, step, run_step, runs, length);
      for (int run = 0; run < runs; ++run) put_alternate(from + run * length, length, to + run * run_step);
    });
  }
};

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
