// All that a joined loop, which runs a program's steps as one, knows at compile time.
#pragma once

#include "core/program.h"

namespace fusednll::cpu {

// Every field is a 32-bit word, as in a FormulaKind.
struct JoinedKind {
  int32_t in_double;
  uint32_t outputs;     // A bit for each that is wanted.
  uint32_t with_terms;  // A bit for each of the launch's parameters whose terms may be shared.
  uint32_t uniform;     // A bit for each source that has one value throughout.
  // A bit for each source, and for each output, that may be a Stream of another type than the compute type.
  uint32_t converted_sources, converted_outputs;
  Steps steps;  // Last, so that those beyond its count can be left out.
};

}  // namespace fusednll::cpu
