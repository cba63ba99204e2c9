// Reads a source that is transposed against the order of the elements.
//
// Neighbours in its memory are `pitch` elements apart, so one tile would use one value of each cache line.
// A panel holds a band of rows of that length, or a strip of such a band, and is filled square by square.
#pragma once

#include "cpu/read_write.h"

namespace fusednll::FUSEDNLL_ISA {

constexpr int kBand = cpu::kTiling.band;

// Interleaving the first half of the rows with the second, log2(lanes) times over, transposes them.
template <class T, int... lane>
FUSEDNLL_INLINE void transpose(Vector<T> (&rows)[kLanes<T>], std::integer_sequence<int, lane...>) {
  constexpr int kCount = kLanes<T>, kHalf = kCount / 2;
  using Bits = typename Format<T>::Bits;
  constexpr Vector<Bits> kFirstHalves{Bits(lane / 2 + lane % 2 * kCount)...};
  FUSEDNLL_UNROLL
  for (int round = 1; round < kCount; round *= 2) {
    const Vector<T> zipped[] = {
        shuffle<T>(rows[lane / 2], rows[lane / 2 + kHalf], kFirstHalves + lane % 2 * kHalf)...};
    ((rows[lane] = zipped[lane]), ...);
  }
}

template <class T>
class Panel {
 public:
  // False if the view is not transposed, or if the blocks would not come back for the band's other rows.
  bool start(const View& view, const Grid& grid) {
    if (view.axes[0].stride < kBand) return false;
    pitch_ = 1;
    int axis = 0;
    while (axis < view.rank && view.axes[axis].stride != 1) pitch_ *= view.axes[axis++].size;
    if (axis == view.rank || pitch_ < kBand || view.axes[axis].size < kBand) return false;
    adjacent_rows_ = view.axes[axis].size;
    all_rows_ = grid.rows * grid.columns / pitch_;
    rows_ = top_ = left_ = 0;
    const bool by_strips = grid.in_strips();
    width_ = by_strips ? grid.block_columns : pitch_;
    return by_strips ? grid.columns == pitch_ && width_ == kTile : width_ <= kTile;
  }

  T* find(const View& view, int64_t first, int count) {
    const int64_t row = first / pitch_, column = first - row * pitch_;
    const int64_t last_row = (first + count - 1) / pitch_;
    if (row < top_ || last_row >= top_ + rows_ || column < left_ || column >= left_ + width_ ||
        (width_ < pitch_ && column + count > left_ + width_)) {
      top_ = row;
      left_ = column < pitch_ - width_ ? column : pitch_ - width_;
      rows_ = smaller(all_rows_ - row, kTile / width_ * kBand);
      visit(view.dtype, [&](auto element) { fill<decltype(element)>(view); });
    }
    return values_ + (row - top_) * row_step() + (column - left_);
  }

 private:
  // Whole rows follow each other, as a tile may span several. A strip's are kept out of each other's cache
  // sets.
  int row_step() const { return width_ == pitch_ ? width_ : kTile + kBand; }

  template <class S>
  void fill(const View& view) {
    const int64_t step = view.axes[0].stride, run_step = view.axes[1].stride;
    for (int done = 0; done < rows_;) {
      const int64_t row = top_ + done, adjacent_left = adjacent_rows_ - row % adjacent_rows_;
      const int rows = smaller(adjacent_left, smaller(rows_ - done, kBand));
      // A square that would pass an edge moves back instead, and some of it goes unused or is written twice.
      const int skipped = kBand - smaller(adjacent_left, kBand);
      for_each_stretch(view, row * pitch_ + left_, width_, [&](int64_t offset, int runs, int length, int at) {
        for (int run = 0; run < runs; ++run) {
          for (int i = 0; i < length; ++i) offsets_[at++] = offset + run * run_step + i * step - skipped;
        }
      });
      for (int next = 0; next < width_; next += kBand) {
        const int column = smaller(next, width_ - kBand);
        move_square(reinterpret_cast<const S*>(view.data), offsets_ + column, skipped, rows,
                    values_ + done * row_step() + column);
      }
      done += rows;
    }
  }

  template <class S>
  FUSEDNLL_INLINE void move_square(const S* data, const int64_t* offsets, int skipped, int rows, T* to) {
    alignas(64) T square[kBand][kBand];
    for (int i = 0; i < kBand; ++i) {
      to_compute(data + offsets[i], kBand, square[i]);
      __builtin_prefetch(data + offsets[i] + 2 * kBand - 1, 0, 2);  // For the next band.
    }
    write_transposed(square, skipped, rows, to, row_step());
  }

  static __attribute__((noinline)) void write_transposed(const T (&square)[kBand][kBand], int skipped,
                                                         int rows, T* to, int row_step) {
    for (int row = 0; row < kBand; row += kLanes<T>) {
      for (int column = 0; column < kBand; column += kLanes<T>) {
        Vector<T> vectors[kLanes<T>];
        FUSEDNLL_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) vectors[i] = load<Vector<T>>(&square[column + i][row]);
        transpose<T>(vectors, std::make_integer_sequence<int, kLanes<T>>());
        FUSEDNLL_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) {
          const int own = row + i - skipped;
          if (own >= 0 && own < rows) store(to + own * row_step + column, vectors[i]);
        }
      }
    }
  }

  int64_t pitch_, all_rows_;
  int64_t adjacent_rows_;  // How many rows in a row are neighbours in memory.
  int64_t top_, left_, rows_, width_;
  int64_t offsets_[kTile];
  alignas(64) T values_[kBand * (kTile + kBand)];
};

}  // namespace fusednll::FUSEDNLL_ISA
