// What becomes of an output, when the elements are seen as a rows x columns matrix.
#pragma once

#include "math/standard.h"

namespace fusednll {

enum class Sum : int32_t { kNone, kPerRow, kPerColumn, kTotal };

}  // namespace fusednll
