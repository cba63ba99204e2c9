// What becomes of an output, when the elements are seen as a rows x columns matrix.
#pragma once

#include "core/standard.h"

namespace fusednll {

enum class Sum : int32_t { kNone, kPerRow, kPerColumn, kTotal };

}  // namespace fusednll
