// Adds up an output's tiles within one block. Short sums are taken in the compute type, and long ones in
// double. A maximum goes the same way.
#pragma once

#include "cpu/read_write.h"

namespace fusednll::FUSEDNLL_ISA {

// May read up to a vector past the end.
template <class T>
FUSEDNLL_INLINE T sum_run(const T* values, int count) {
  constexpr int kWidth = kLanes<T>;
  Vector<T> sum{};
  int i = 0;
  if (count >= 4 * kWidth) {
    Vector<T> partial[4] = {};
    for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
      FUSEDNLL_UNROLL
      for (int k = 0; k < 4; ++k) partial[k] += load<Vector<T>>(values + i + k * kWidth);
    }
    sum = (partial[0] + partial[1]) + (partial[2] + partial[3]);
  }
  for (; i + kWidth <= count; i += kWidth) sum += load<Vector<T>>(values + i);
  if (i < count) sum += lane_numbers<T>() < T(count - i) ? load<Vector<T>>(values + i) : Vector<T>{};
  return sum_lanes<T>(sum);
}

// Passes over NaN.
template <class U>
FUSEDNLL_INLINE U larger(U most, U value) {
  return value > most ? value : most;
}

// May read up to a vector past the end.
template <class T>
FUSEDNLL_INLINE T largest_of_run(const T* values, int count) {
  Vector<T> most = Lane<T>::splat(-INFINITY);
  int i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) most = larger(most, load<Vector<T>>(values + i));
  most = lane_numbers<T>() < T(count - i) ? larger(most, load<Vector<T>>(values + i)) : most;
  return fold_lanes<T>(most, [](auto a, auto b) { return larger(a, b); });
}

// Takes consecutive finished sums and writes them out a tile at a time.
template <class T>
class ResultWriter {
 public:
  void start(const Output& output, int64_t first) { output_ = &output, next_ = first, held_ = 0; }

  FUSEDNLL_INLINE void push(double sum) {
    tile_.values[held_++] = sum * output_->scale;
    if (held_ == kTile) flush();
  }

  void push(const T* sums, int count) {
    if (held_ + count >= kTile) flush();
    const double scale = output_->scale;
    for (int i = 0; i < count; ++i) tile_.values[held_ + i] = sums[i] * scale;
    held_ += count;
  }

  void flush() {
    if (held_) write_tile(tile_.values, next_, held_, output_->view);
    next_ += held_, held_ = 0;
  }

 private:
  const Output* output_;
  int64_t next_;
  int held_;
  Tile<T> tile_;
};

template <class T>
class BlockSum {
 public:
  void start(const Output& output, const Grid::Block& block) {
    kind_ = output.sum, is_maximum_ = output.is_maximum;
    width_ = block.column_end - block.column_begin;
    position_ = 0, running_ = of_nothing();
    const int64_t first = kind_ == Sum::kPerRow      ? block.row_begin
                          : kind_ == Sum::kPerColumn ? block.column_begin
                                                     : 0;
    partials_ = output.parts > 1 ? output.partials + block.part(kind_) * output.results + first : nullptr;
    writer_.start(output, first);
    if (kind_ == Sum::kPerColumn) {
      // Narrow rows are summed several side by side, so that the additions stay in vectors.
      period_ = width_ * smaller(block.row_end - block.row_begin, (kTile / 4 - 1) / width_ + 1);
      for (int i = 0; i < period_; ++i) columns_[i] = of_nothing();
    }
  }

  void add_to_total(double sum) { running_ += sum; }

  // Takes the block's next `count` values, row by row.
  void add(const T* values, int count) {
    if (kind_ == Sum::kTotal) return add_run(values, count);
    const int64_t period = kind_ == Sum::kPerRow ? width_ : period_;
    const bool has_short_rows =
        kind_ == Sum::kPerRow && width_ > 1 && width_ <= kLongestShort && !is_maximum_ && !partials_;
    for (int done = 0; done < count;) {
      if (has_short_rows && position_ == 0 && count - done >= width_) {
        done += add_short_rows(values + done, (count - done) / width_);
        continue;
      }
      const int length = smaller(period - position_, count - done);
      if (kind_ == Sum::kPerRow) {
        add_run(values + done, length);
      } else if (is_maximum_) {
        double* most = columns_ + position_;
        for (int i = 0; i < length; ++i) most[i] = larger<double>(most[i], values[done + i]);
      } else {
        for (int i = 0; i < length; ++i) columns_[position_ + i] += values[done + i];
      }
      done += length, position_ += length;
      if (position_ < period) break;
      position_ = 0;
      if (kind_ == Sum::kPerRow) emit(running_), running_ = of_nothing();
    }
  }

  void finish() {
    if (kind_ == Sum::kTotal) emit(running_);
    if (kind_ == Sum::kPerColumn) {
      for (int column = 0; column < width_; ++column) {
        double sum = of_nothing();
        for (int i = column; i < period_; i += width_)
          sum = is_maximum_ ? larger(sum, columns_[i]) : sum + columns_[i];
        emit(sum);
      }
    }
    writer_.flush();
  }

 private:
  static constexpr int kLongestShort = 8;

  // Many rows side by side, since folding a vector for each would take longer than the formula. Returns how
  // many values that was.
  template <int kLength = 2>
  int add_short_rows(const T* values, int rows) {
    if constexpr (kLength < kLongestShort) {
      if (width_ > kLength) return add_short_rows<kLength + 1>(values, rows);
    }
    T sums[kTile / kLength];
    for (int row = 0; row < rows; ++row) {
      T sum = 0;
      for (int i = 0; i < kLength; ++i) sum += values[row * kLength + i];
      sums[row] = sum;
    }
    writer_.push(sums, rows);
    return rows * kLength;
  }

  double of_nothing() const { return is_maximum_ ? -INFINITY : 0; }

  FUSEDNLL_INLINE void add_run(const T* values, int count) {
    running_ = is_maximum_ ? larger<double>(running_, largest_of_run(values, count))
                           : running_ + sum_run(values, count);
  }

  FUSEDNLL_INLINE void emit(double sum) { partials_ ? void(*partials_++ = sum) : writer_.push(sum); }

  Sum kind_;
  bool is_maximum_;
  int64_t width_, position_;
  int period_;
  double running_;
  double* partials_;
  ResultWriter<T> writer_;
  double columns_[cpu::kTiling.strip];
};

// Adds the blocks' partial sums, in order.
template <class T>
void add_partials(const Output& output) {
  ResultWriter<T> writer;
  writer.start(output, 0);
  constexpr int kTogether = 256;  // Results side by side, so that the additions stay in vectors.
  for (int64_t first = 0; first < output.results; first += kTogether) {
    const int count = smaller(output.results - first, kTogether);
    double sums[kTogether], lost[kTogether];  // Kahan's compensation matters when T is double too.
    for (int i = 0; i < count; ++i) sums[i] = output.is_maximum ? -INFINITY : 0, lost[i] = 0;
    for (int64_t part = 0; part < output.parts; ++part) {
      const double* terms = output.partials + part * output.results + first;
      if (output.is_maximum) {
        for (int i = 0; i < count; ++i) sums[i] = larger(sums[i], terms[i]);
        continue;
      }
      for (int i = 0; i < count; ++i) {
        const double next = sums[i] + terms[i];
        lost[i] += terms[i] - (next - sums[i]);
        sums[i] = next;
      }
    }
    for (int i = 0; i < count; ++i) writer.push(std::isfinite(sums[i]) ? sums[i] + lost[i] : sums[i]);
  }
  writer.flush();
}

}  // namespace fusednll::FUSEDNLL_ISA
