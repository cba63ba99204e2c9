// Gathers a tile's elements from a tensor of any layout, and scatters them to one.
#pragma once

#include "cpu/short_runs.h"
#include "cpu/tile.h"

namespace fusednll::FUSEDNLL_ISA {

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

  // What a packed head of so many parameters gives. With a constant step the compiler shuffles vectors.
  template <int kParts>
  static void take_every(const Element* __restrict from, int length, Element* __restrict to) {
    for (int i = 0; i < length; ++i) to[i] = from[kParts * i];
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
      if (step > 4 || (step >= 2 && length < kCount)) {
        return copy_patch(from, step, run_step, to, 1, length, runs, length);
      }
      for (int run = 0; run < runs; ++run, to += length) {
        const Element* start = from + run * run_step;
        if (step == 0) {
          fill<U>(to, length, Vector<U>{} + *start);
        } else {
          (step == 2 ? take_every<2> : step == 3 ? take_every<3> : take_every<4>)(start, length, to);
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

}  // namespace fusednll::FUSEDNLL_ISA
