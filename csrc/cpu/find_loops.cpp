// Apart from kernel.cpp, so that a change to a family does not compile that again.
#include "cpu/formula_loop.h"
#include "families/all.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
FormulaLoops<T> find_loops(const Evaluation& evaluation) {
  FormulaLoops<T> loops{};
  Families::visit(evaluation.formula.family,
                  [&](auto family) { loops = loops_of_family<decltype(family), T>(evaluation); });
  return loops;
}

template FormulaLoops<float> find_loops(const Evaluation&);
template FormulaLoops<double> find_loops(const Evaluation&);

}  // namespace fusednll::FUSEDNLL_ISA
