// One launch of the CPU kernel, as the plan hands it over.
//
// The elements form a rows x columns matrix, numbered row by row. It is cut into blocks whose shape depends
// on the inputs' shapes and strides alone. Each block sums in a fixed order and the blocks' sums are added in
// a fixed order, so the bits depend neither on scheduling nor on which outputs are wanted.
#pragma once

#include <cstdint>
#include <utility>

#include "core/dtype.h"
#include "core/program.h"
#include "core/sum.h"

namespace fusednll {

constexpr int kMaxAxes = 8;

struct Axis {
  int64_t size;
  int64_t stride;       // In elements.
  uint64_t reciprocal;  // Turns division by `size` into a multiplication (Granlund and Montgomery).

  // index / size, for size >= 2.
  FUSEDNLL_INLINE int64_t divide(int64_t index) const {
    const uint64_t high = (static_cast<unsigned __int128>(index) * reciprocal) >> 64;
    return (high + index) >> (64 - __builtin_clzll(size - 1));
  }
};

// Maps an element's number to its place in one tensor. Each tensor merges its own axes, so a contiguous one
// has a single axis whatever the others look like. With no axes, all elements share one value.
struct View {
  char* data;    // Null for a Python number, and for positions, whose values are their own offsets.
  double value;  // That number.
  DType dtype;
  int32_t rank;
  Axis axes[kMaxAxes];  // Innermost first.

  struct Place {
    int64_t offset;
    int64_t run;  // How many elements, from this one on, are axes[0].stride apart.
  };

  FUSEDNLL_INLINE bool is_uniform() const { return rank == 0; }
  FUSEDNLL_INLINE bool is_position() const { return rank > 0 && !data; }
  FUSEDNLL_INLINE bool is_contiguous() const { return rank == 1 && axes[0].stride == 1; }

  FUSEDNLL_INLINE Place locate(int64_t index) const {
    Place place{0, INT64_MAX};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t outer = axis + 1 < rank ? axes[axis].divide(index) : 0;
      const int64_t coordinate = index - outer * axes[axis].size;
      if (axis == 0) place.run = axes[0].size - coordinate;
      place.offset += coordinate * axes[axis].stride;
      index = outer;
    }
    return place;
  }
};

struct Output {
  View view;  // Indexed by element, row, column or 0, according to `sum`.
  Sum sum;
  bool is_maximum;   // Takes the place of the sum.
  int64_t results;   // How many sums there are.
  int64_t parts;     // How many blocks add to each. A lone block writes straight to `view`.
  double* partials;  // parts x results, when parts > 1.
  double scale;      // Applied to finished sums.
};

// How the work is cut. All but `grain` and `max_blocks` are powers of two.
struct Tiling {
  int64_t tile;        // Elements that a block takes in one step.
  int64_t strip;       // The widest block that can keep a sum for each column.
  int64_t grain;       // The least work that is worth a block.
  int64_t max_blocks;  // Roughly.
  int64_t band = 1;    // Rows that a strip of columns should have. If more than 1, it can transpose so many.
};

struct Grid {
  int64_t rows, columns;
  int64_t block_rows, block_columns;
  int64_t row_blocks, column_blocks;

  struct Block {
    int64_t number, row_block, column_block;
    int64_t row_begin, row_end, column_begin, column_end;

    // Which of an output's `parts` this block supplies.
    FUSEDNLL_INLINE int64_t part(Sum sum) const {
      return sum == Sum::kPerRow ? column_block : sum == Sum::kPerColumn ? row_block : number;
    }
  };

  FUSEDNLL_INLINE int64_t blocks() const { return row_blocks * column_blocks; }

  // Whether a block's elements have gaps between them.
  FUSEDNLL_INLINE bool in_strips() const { return block_columns < columns && block_rows > 1; }

  FUSEDNLL_INLINE Block block(uint32_t number) const {
    const int64_t row_block = number / static_cast<uint32_t>(column_blocks);
    const int64_t column_block = number - row_block * column_blocks;
    const int64_t row = row_block * block_rows, column = column_block * block_columns;
    return {number,
            row_block,
            column_block,
            row,
            row + block_rows < rows ? row + block_rows : rows,
            column,
            column + block_columns < columns ? column + block_columns : columns};
  }
};

// All that the loops of a family or a stage know, apart from where a tile is.
struct Evaluation {
  Formula formula;
  double gradient_scale;  // 1 / count for a plain mean.
  DType dtype;            // The first source's, which some loops are made for.
};

struct WholeRows;

// Only the family's own slots and outputs are filled in.
struct Launch : Evaluation {
  const Steps* steps;           // Null for a plain family.
  const WholeRows* whole_rows;  // Null unless each block takes whole rows: see row_launch.h.
  const void* joined;           // Points to a JoinedLoop for the steps, or is null.
  bool in_double;               // The compute type.
  Grid grid;
  View sources[kMaxSlots];
  Output outputs[kMaxOutputs];

  // How many doubles the outputs' partial sums take.
  int64_t partials() const {
    int64_t count = 0;
    for (int output = 0; output < formula.slots.outputs(); ++output) {
      if (outputs[output].parts > 1) count += outputs[output].parts * outputs[output].results;
    }
    return count;
  }

  void place_partials(double* next) {
    for (int output = 0; output < formula.slots.outputs(); ++output) {
      Output& out = outputs[output];
      if (out.parts > 1) out.partials = std::exchange(next, next + out.parts * out.results);
    }
  }
};

}  // namespace fusednll
