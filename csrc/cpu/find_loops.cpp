// Apart from kernel.cpp, so that a change to a family does not compile that again.
#include "cpu/formula_loop.h"
#include "cpu/loaded_loops.h"
#include "families/all.h"

namespace fusednll::FUSEDNLL_ISA {

extern const cpu::Kernel kKernel;

template <class T>
FormulaLoops<T> find_loops(const Evaluation& evaluation) {
  FormulaLoops<T> loops{};
  Families::visit(evaluation.formula.family, [&](auto family) {
    loops = loops_of_family<decltype(family), T>(evaluation);
    if constexpr (std::is_same_v<decltype(family), families::given>) {
      if (const TileFunction counting = find_denominator_loop<T>(evaluation.formula)) loops.plain = counting;
    }
  });
  if (loops.plain) return loops;
  // A user's family. The backend does not start without its loops.
  return *static_cast<const FormulaLoops<T>*>(
      cpu::find_loaded_loops(kKernel, evaluation.formula, std::is_same_v<T, double>));
}

template FormulaLoops<float> find_loops(const Evaluation&);
template FormulaLoops<double> find_loops(const Evaluation&);

}  // namespace fusednll::FUSEDNLL_ISA
