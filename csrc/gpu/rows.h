// When a block takes a row program's rows whole, and how its threads share them. The inputs alone decide.
#pragma once

#include <optional>

#include "gpu/blocks.h"

namespace fusednll::gpu {

struct WholeRows {
  Matrix matrix;  // Its columns are the row.
  Blocks blocks;
  int64_t pack, piece;
  bool are_held, are_across;  // As `holds_row` and `across` in a KernelKind.
};

// Nothing if the rows are too few and too long for that.
std::optional<WholeRows> whole_rows(const Problem& problem, Appetite appetite);

// Nothing if the output is summed in a way that such blocks cannot do.
std::optional<Sum> sum_in_whole_rows(const Problem& problem, int output);

// Whether they can write every output that the problem might want.
bool whole_rows_suffice(const Problem& problem);

}  // namespace fusednll::gpu
