// Turns short rows to lie side by side, as [length][width], and back.
//
// Rows are moved in pieces of 16 bytes, since loads and stores can put those in any quarter of a vector. Only
// the small squares within the quarters are left to shuffle.
#pragma once

#include "cpu/simd.h"

namespace fusednll::FUSEDNLL_ISA {

using Piece = Vector<float, 4>;  // Of any type.

template <class T>
constexpr int kSide = sizeof(Piece) / sizeof(T);

// `piece(i)` gives the vector's i-th.
template <class Pieces>
FUSEDNLL_INLINE Vector<float> join_pieces(Pieces piece) {
#if defined(__AVX512F__)
  const __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(piece(0)), piece(1), 1);
  return _mm512_insertf32x4(_mm512_insertf32x4(half, piece(2), 2), piece(3), 3);
#elif defined(__AVX2__)
  return _mm256_insertf128_ps(_mm256_castps128_ps256(piece(0)), piece(1), 1);
#else
  return piece(0);
#endif
}

template <class Visitor>
FUSEDNLL_INLINE void for_each_piece(Vector<float> vector, Visitor visitor) {
#if defined(__AVX512F__)
  visitor(0, _mm512_castps512_ps128(vector)), visitor(1, _mm512_extractf32x4_ps(vector, 1));
  visitor(2, _mm512_extractf32x4_ps(vector, 2)), visitor(3, _mm512_extractf32x4_ps(vector, 3));
#elif defined(__AVX2__)
  visitor(0, _mm256_castps256_ps128(vector)), visitor(1, _mm256_extractf128_ps(vector, 1));
#else
  visitor(0, vector);
#endif
}

// Interleaving the first half of the vectors with the second, within each piece, log2(side) times over.
template <class T, int... lane>
FUSEDNLL_INLINE void transpose_pieces(Vector<T> (&square)[kSide<T>], std::integer_sequence<int, lane...>) {
  constexpr int kCount = kSide<T>, kHalf = kCount / 2;
  using Bits = typename Format<T>::Bits;
  constexpr Vector<Bits> kFirstHalves{
      Bits(lane / kCount * kCount + lane % kCount / 2 + lane % 2 * kLanes<T>)...};
  FUSEDNLL_UNROLL
  for (int round = 1; round < kCount; round *= 2) {
    Vector<T> zipped[kCount];
    FUSEDNLL_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      zipped[2 * i] = shuffle<T>(square[i], square[i + kHalf], kFirstHalves);
      zipped[2 * i + 1] = shuffle<T>(square[i], square[i + kHalf], kFirstHalves + kHalf);
    }
    FUSEDNLL_UNROLL
    for (int i = 0; i < kCount; ++i) square[i] = zipped[i];
  }
}

// Moves `kUsed` elements of each of a vector's worth of rows.
template <bool kToBuffer, int kUsed, class T>
FUSEDNLL_INLINE void turn_square(T* rows, int64_t pitch, T* buffer, int64_t width) {
  constexpr int kCount = kSide<T>;
  constexpr auto kAllLanes = std::make_integer_sequence<int, kLanes<T>>();
  Vector<T> square[kCount];
  FUSEDNLL_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kToBuffer) {
      square[i] = bit_cast<Vector<T>>(join_pieces([&](int piece) FUSEDNLL_INLINE_LAMBDA {
        const T* from = rows + (piece * kCount + i) * pitch;
        return kUsed == kCount ? load<Piece>(from)
                               : bit_cast<Piece>(Vector<double, 2>{load<double>(from), 0});
      }));
    } else {
      square[i] = load<Vector<T>>(buffer + i % kUsed * width);
    }
  }
  transpose_pieces<T>(square, kAllLanes);
  FUSEDNLL_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kToBuffer) {
      if (i < kUsed) store(buffer + i * width, square[i]);
    } else {
      for_each_piece(bit_cast<Vector<float>>(square[i]), [&](int piece, Piece values) FUSEDNLL_INLINE_LAMBDA {
        T* to = rows + (piece * kCount + i) * pitch;
        kUsed == kCount ? store(to, values) : store(to, bit_cast<Vector<double, 2>>(values)[0]);
      });
    }
  }
}

// Between `width` contiguous rows that start `pitch` apart, and the buffer. The width is a multiple of the
// lanes, and the length at least 2. Nothing between the rows is touched.
template <bool kToBuffer, class T>
void turn_rows(T* rows, int64_t pitch, int length, T* buffer, int64_t width) {
  const auto turn = [&](auto used) FUSEDNLL_INLINE_LAMBDA {
    for (int row = 0; row < width; row += kLanes<T>) {
      for (int next = 0; next < length; next += used) {
        const int at = next < length - used ? next : length - used;  // The last square moves back to fit.
        turn_square<kToBuffer, used>(rows + row * pitch + at, pitch, buffer + at * width + row, width);
      }
    }
  };
  length < kSide<T> ? turn(std::integral_constant<int, 2>()) : turn(std::integral_constant<int, kSide<T>>());
}

}  // namespace fusednll::FUSEDNLL_ISA
