// Where a thread's elements are in each operand, and the widest accesses that move them.
//
// An `Access` here is a gpu::Access whose fields are constants, so every test of one folds away.
#pragma once

#include "cuda/convert.cuh"

namespace fusednll::cuda {

template <class Index>
__device__ __forceinline__ Index smaller(Index a, Index b) {
  return a < b ? a : b;
}

// The kernel's arguments.
struct Words {
  const uint64_t* words;

  __device__ __forceinline__ char* pointer(int word) const { return reinterpret_cast<char*>(words[word]); }

  template <class T>
  __device__ __forceinline__ T number(int word) const {
    return bit_cast<T>(static_cast<typename Format<T>::Bits>(words[word]));
  }
};

// With `Index` as the type of every index and offset.
template <class Index>
struct Arguments : Words {
  __device__ __forceinline__ Index operator[](int word) const { return words[word]; }

  // `origin` is the start of row 0.
  template <class Access>
  __device__ __forceinline__ char* row_start(Access access, char* origin, Index row) const {
    const Index elements = offset(access.axes, access.row_axes, gpu::kAnySpacing, row);
    if FUSEDNLL_KNOWN (access.row_axes > 0 && sizeof(Index) == 4) {
      return advance(origin, elements, access.size);
    } else {
      return origin + uint64_t(elements) * access.size;
    }
  }

  // The column is `first + further`. Kept apart, a constant `further` becomes part of the instruction.
  template <class Access>
  __device__ __forceinline__ char* address(Access access, char* row_start, Index first,
                                           Index further = 0) const {
    if FUSEDNLL_KNOWN (access.column_axes <= 1 && access.spacing != gpu::kAnySpacing) {
      const uint64_t step = access.spacing * access.size;
      return row_start + first * step + further * step;
    } else if FUSEDNLL_KNOWN (access.column_axes == 1 && sizeof(Index) == 4) {
      const Index stride = (*this)[column_words(access)];
      char* const start = advance(row_start, first * stride, access.size);
      // No address has its top bit set. But a stride that ptxas knew all threads to share would cost three
      // instructions.
      return advance(start, stride + (reinterpret_cast<uint64_t>(start) >> 63), further * access.size);
    } else {
      return row_start +
             uint64_t(offset(column_words(access), access.column_axes, access.spacing, first + further)) *
                 access.size;
    }
  }

  // How many of the columns from `first` on come before the innermost run that `last` is in. May be negative.
  template <class Access>
  __device__ __forceinline__ int32_t before_run_of(Access access, Index first, Index last) const {
    const Index start = quotient(column_words(access), last) * (*this)[access.straddled];
    return sizeof(Index) == 4 || start > first ? start - first : 0;
  }

 private:
  template <class Access>
  static __device__ __forceinline__ int column_words(Access access) {
    return access.axes + (access.row_axes ? 3 * access.row_axes - 2 : 0);
  }

  // By the size of the axis whose words start at `word`.
  __device__ __forceinline__ Index quotient(int word, Index index) const {
    return high_product(index, (*this)[word + 1]) >> static_cast<uint32_t>(words[word + 2]);
  }

  // Terms may wrap around, but their sum does not.
  __device__ __forceinline__ Index offset(int word, int axes, int spacing, Index index) const {
    if (axes == 0) return 0;
    Index offset = index * (spacing == gpu::kAnySpacing ? (*this)[word] : Index(spacing));
    FUSEDNLL_UNROLL
    for (int axis = 1; axis < axes; ++axis, word += 3) {
      index = quotient(word, index);
      offset += index * (*this)[word + 3];
    }
    return offset;
  }

  static __device__ __forceinline__ uint32_t high_product(uint32_t a, uint32_t b) { return __umulhi(a, b); }
  static __device__ __forceinline__ uint64_t high_product(uint64_t a, uint64_t b) { return __umul64hi(a, b); }
};

// The columns of a pack of N: pieces of `piece` neighbours, `stride` apart. Only the first `count` elements
// are in the matrix. The other pieces repeat the first, so that reading and writing them needs no test.
// But if the pack `is_in_run` of the innermost dimension, they go on into another block's columns, which are
// read and not written.
template <class Index, int N>
struct Columns {
  static constexpr int kSize = N;

  Index first, stride;
  int piece, count;
  bool has_constant_stride = false, is_in_run = false;

  __device__ __forceinline__ Index of(int element) const {
    return first + to_piece(element) + element % piece;
  }

  // Whether the operand's rows are taken to start at `first`. Then one address serves for the whole pack.
  template <class Access>
  __device__ __forceinline__ bool starts_rows(Access access) const {
    return is_in_run && access.row_axes > 0 && access.spacing != gpu::kAnySpacing;
  }

  template <class Access>
  __device__ __forceinline__ char* address(Arguments<Index> arguments, Access access, char* row_start,
                                           int element) const {
    if (starts_rows(access)) return row_start + (of(element) - first) * Index(access.spacing) * access.size;
    const Index constant = element % piece + (has_constant_stride ? to_piece(element) : 0);
    return arguments.address(access, row_start, first + (has_constant_stride ? 0 : to_piece(element)),
                             constant);
  }

 private:
  __device__ __forceinline__ Index to_piece(int element) const {
    return is_in_run || element < count ? element / piece * stride : 0;
  }
};

template <class Index>
__device__ __forceinline__ Columns<Index, 1> one_column(Index column) {
  return {column, 0, 1, 1};
}

template <class T, class Index, class Access, int N>
__device__ __forceinline__ void read_pack(Arguments<Index> arguments, Access access, char* row_start,
                                          Columns<Index, N> columns, T* pack) {
  const int length = N == 1 ? 1 : access.run, part = length == 1 ? 0 : access.part;
  auto run = run_of<(N > 1)>(access);
  FUSEDNLL_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i % length == 0) {
      const auto address = [&](int element) {
        return columns.address(arguments, access, row_start, element);
      };
      if FUSEDNLL_KNOWN (N > 1 && access.straddled != 0) {
        // Only a piece's two ends are located. Each element between is in the run of one of them.
        const int first = i - i % columns.piece, last = first + columns.piece - length,
                  step = access.spacing * access.size;
        const int32_t before = arguments.before_run_of(access, columns.of(first), columns.of(last));
        const char* const early = address(first) + (i - first) * step;
        const char* const late = address(last) - (last - i) * step;
        i == first ? run.load(early) : i == last ? run.load(late) : run.load(i - first < before, early, late);
      } else {
        run.load(address(i) + (access.part - part) * access.size);
      }
    }
    pack[i] = run.template get<T>(length == 1 ? 0 : i % length * access.spacing + part);
  }
}

template <class T, class Index, class Access, int N>
__device__ __forceinline__ void read_positions(Arguments<Index> arguments, Access access, char* row_start,
                                               Columns<Index, N> columns, T* pack) {
  FUSEDNLL_UNROLL
  for (int i = 0; i < N; ++i) {
    if FUSEDNLL_KNOWN (access.column_axes == 1 && access.spacing == 1) {  // The columns are the positions.
      pack[i] = T(columns.first) + T(columns.of(i) - columns.first);
      // So what a program does once for each row is not compiled for the other elements.
      if (i % columns.piece || (columns.has_constant_stride && i > 0 && i < columns.count))
        __builtin_assume(pack[i] != 0);
    } else {
      pack[i] = Index(reinterpret_cast<uint64_t>(columns.address(arguments, access, row_start, i)));
    }
  }
}

// An interleaved head's first part writes all of its parts.
template <class Index, class Access, int N, class T>
__device__ __forceinline__ void write_pack(Arguments<Index> arguments, Access access, char* row_start,
                                           Columns<Index, N> columns, const T (*results)[N], int output) {
  const int length = N == 1 ? 1 : access.run, parts = length == 1 ? 1 : access.spacing;
  if (parts > 1 && access.part > 0) return;
  T values[N * gpu::kMaxInterleaved];
  FUSEDNLL_UNROLL
  for (int i = 0; i < N * parts; ++i) {
    values[i] = results[parts > 1 ? access.parts >> i % parts * 8 & 0xff : output][i / parts];
  }
  auto run = run_of<(N > 1)>(access);
  FUSEDNLL_UNROLL
  for (int i = 0; i < N; i += length) {
    run.set(values + i * parts);
    if (!columns.is_in_run || i < columns.count)
      run.store(columns.address(arguments, access, row_start, i) + access.part * access.size);
  }
}

}  // namespace fusednll::cuda
