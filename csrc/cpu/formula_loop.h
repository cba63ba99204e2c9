// The loops that take one tile through a family's formula. They are all that depends on the family.
#pragma once

#include "cpu/prefetch.h"
#include "cpu/stream.h"

namespace fusednll::FUSEDNLL_ISA {

// A parameter's terms for one tile, laid out as in a Memo.
struct TermStream {
  void* values;
  uint32_t known;
  int32_t wrap;  // As in a Stream.
};

// Where the formula finds one tile. A null loss is added up as it goes.
struct TileStreams {
  Stream sources[Slots{kMaxParameters}.count()], outputs[Slots{kMaxParameters}.outputs()];
  TermStream terms[kMaxParameters];
  CacheLines ahead;
};

struct TileResult {
  double loss;
  int32_t error;
};

using TileFunction = TileResult (*)(const Evaluation&, const TileStreams&, int count);

// Writes one parameter's terms for each of `raw` to `table`. Returns those that it wrote for all of them.
template <class T>
using Recorder = uint32_t (*)(const Formula&, int parameter, const T* raw, int count, T* table);

template <class T>
struct FormulaLoops {
  TileFunction plain, with_terms;
  Recorder<T> record_terms;
  // Right only for the elements whose target is 0, and much faster. It sums no loss. Most families have none.
  TileFunction at_zero;
};

// Those that suit the evaluation. formula_loop.cpp is compiled for each family F,
template <class F, class T>
FormulaLoops<T> loops_of_family(const Evaluation& evaluation);

// and find_loops.cpp finds the evaluation's own.
template <class T>
FormulaLoops<T> find_loops(const Evaluation& evaluation);

// A faster one for `given` where it only counts, from denominator_loops.cpp. Or null.
template <class T>
TileFunction find_denominator_loop(const Formula& formula);

// A stage's loop, from stage_loops.cpp.
template <class T>
TileFunction find_stage_loop(const Formula& formula);

}  // namespace fusednll::FUSEDNLL_ISA
