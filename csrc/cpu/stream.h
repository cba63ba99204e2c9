// How the formula's loop reads and writes a tile that lies in one piece: a buffer, or a tensor's own memory.
//
// The common dtypes are converted inside that loop, where the arithmetic hides the wait for memory.
#pragma once

#include "cpu/convert.h"
#include "cpu/tile.h"

namespace fusednll::FUSEDNLL_ISA {

// Four chains hide a formula's latency. With 16 registers they spill, which costs less than waiting does.
template <class T>
using Values = Pack<Lane<T>, sizeof(T) == 4 && !kIsLastResort ? 4 : 2>;

template <class T>
constexpr int kWidth = sizeof(Values<T>) / sizeof(T);

// Calls `visitor(part, first element)` for each vector of a pack, with constant indices.
template <class Lane, int... i, class Visitor>
FUSEDNLL_INLINE void for_each_part(PackOf<Lane, std::integer_sequence<int, i...>>& pack, Visitor visitor) {
  (visitor(pack.part[i], i * kLanes<typename Lane::Scalar>), ...);
}

template <class Lane, int... i>
FUSEDNLL_INLINE auto sum_parts(PackOf<Lane, std::integer_sequence<int, i...>> pack) {
  return (pack.part[i] + ...);
}

struct Stream {
  enum class Kind { kComputeType, kUniform, kBFloat16, kHalf, kByte };

  void* data;
  Kind kind;
  int32_t wrap;  // A mask for the index: -1, unless values of the compute type repeat.

  static Stream of(void* buffer, Kind kind = Kind::kComputeType) { return {buffer, kind, -1}; }
  static Stream uniform(void* one_pack) { return {one_pack, Kind::kUniform, 0}; }
  // The period is a power of two, and at least a pack.
  static Stream repeating(void* buffer, int period) { return {buffer, Kind::kComputeType, period - 1}; }

  FUSEDNLL_INLINE bool is_uniform() const { return kind == Kind::kUniform; }

  // Null if the loops cannot convert the dtype. python/joined_loops.h counts on those that they can being
  // narrower than 4 bytes.
  template <class T>
  static FUSEDNLL_INLINE Stream of_dtype(void* data, DType dtype) {
    if constexpr (sizeof(T) == 8) return dtype == DType::kFloat64 ? of(data) : Stream{};
    switch (dtype) {
      case DType::kFloat32: return of(data);
      case DType::kBFloat16: return of(data, Kind::kBFloat16);
      case DType::kFloat16: return of(data, Kind::kHalf);
      case DType::kBool:
      case DType::kUInt8: return of(data, Kind::kByte);
      default: return {};
    }
  }

  // Null if the tile must go through a buffer.
  template <class T>
  static FUSEDNLL_INLINE Stream in_place(const View& view, int64_t first, int count) {
    if (count % kWidth<T> || !view.data || view.axes[0].stride != 1) return {};
    const View::Place place = view.locate(first);
    return place.run < count ? Stream{}
                             : of_dtype<T>(view.data + place.offset * size_of(view.dtype), view.dtype);
  }

  template <class T>
  FUSEDNLL_INLINE Values<T> read(int64_t first) const {
    if constexpr (sizeof(T) == 4) {
      if (__builtin_expect_with_probability(kind > Kind::kUniform, 1, 0.25)) {
        if (kind == Kind::kBFloat16) return read_as<T, BFloat16>(first);
        return kind == Kind::kHalf ? read_as<T, Half>(first) : read_as<T, uint8_t>(first);
      }
    }
    return Values<T>::load(static_cast<const T*>(data) + (first & wrap));
  }

  template <class T>
  FUSEDNLL_INLINE void write(int64_t first, Values<T> pack) const {
    if constexpr (sizeof(T) == 4) {
      if (kind == Kind::kBFloat16) return write_as<T, BFloat16>(first, pack);
      if (kind == Kind::kHalf) return write_as<T, Half>(first, pack);
    }
    pack.store(static_cast<T*>(data) + first);
  }

 private:
  template <class T, class S>
  FUSEDNLL_INLINE Values<T> read_as(int64_t first) const {
    const S* from = static_cast<const S*>(data) + first;
    Values<T> pack;
    for_each_part(pack, [&](Vector<T>& part, int offset) FUSEDNLL_INLINE_LAMBDA {
      part = decode(S{}, load<Vector<Unsigned<sizeof(S)>, kStep>>(from + offset));
    });
    return pack;
  }

  template <class T, class S>
  FUSEDNLL_INLINE void write_as(int64_t first, Values<T> pack) const {
    S* to = static_cast<S*>(data) + first;
    for_each_part(pack, [&](Vector<T>& part, int offset)
                            FUSEDNLL_INLINE_LAMBDA { store(to + offset, encode(S{}, part)); });
  }
};

template <class T>
void copy_stream(Stream from, Stream to, int count) {
  for (int i = 0; i < count; i += kWidth<T>) to.write<T>(i, from.read<T>(i));
}

}  // namespace fusednll::FUSEDNLL_ISA
