// Lets Python define programs, and read what a launch makes of them. fusednll/_native.pyi has the arguments.
#include <pybind11/stl.h>

#include "families/all.h"
#include "plan/registry.h"
#include "python/bindings.h"
#include "python/kind.h"
#include "stages/all.h"

namespace fusednll {
namespace {

template <class List>
py::tuple names_in() {
  py::list names;
  List::for_each([&](auto member) { names.append(member.kName); });
  return names;
}

DeclaredStep read_step(py::handle step) {
  using Numbers = std::vector<int32_t>;
  return {StepKind(field<int32_t>(step, "kind")),
          field<int32_t>(step, "number"),
          DeclaredStep::Role(field<int32_t>(step, "role")),
          field<Numbers>(step, "links"),
          field<Numbers>(step, "sources"),
          field<Numbers>(step, "results"),
          field<std::vector<uint32_t>>(step, "needs")};
}

bool define_program(const std::string& name, int32_t parameters, bool has_event, const py::list& steps,
                    std::vector<int32_t> outputs) {
  Program program{0, has_event, {}, std::move(outputs), 0};
  const Slots slots{parameters};
  bool fits = parameters <= kMaxParameters && steps.size() <= kMaxSteps;
  for (const py::handle each : steps) {
    const DeclaredStep& step = program.steps.emplace_back(read_step(each));
    for (const int32_t result : step.results) fits &= result < kMaxRegisters;
    if (step.kind < StepKind::kSum) continue;
    program.maxima |= uint32_t(step.kind == StepKind::kMaximum) << slots.summand(program.statistics++);
    program.outputs.push_back(step.sources.at(0));
  }
  if (!fits || program.statistics > kMaxStatistics) return false;
  program.find_statistics_read({parameters, program.statistics});
  define({name, parameters, false, std::move(program)});
  return true;
}

template <size_t kSize>
std::vector<int32_t> first(const int32_t (&numbers)[kSize], int count) {
  return {numbers, numbers + std::min<int>(count, kSize)};
}

void bind_steps(py::module_& module) {
  py::class_<Step>(module, "Step")
      .def_property_readonly("kind", [](const Step& step) { return int(step.kind); })
      .def_readonly("formula", &Step::formula)
      .def_property_readonly("sources",
                             [](const Step& x) { return first(x.sources, x.formula.slots.count()); })
      .def_property_readonly("results", [](const Step& x) { return first(x.results, kMaxOutputs); })
      .def_property_readonly("floors",
                             [](const Step& x) { return first(x.floors, x.formula.slots.parameters); })
      .def_readonly("is_outermost", &Step::is_outermost);
  py::class_<Steps>(module, "Steps")
      .def_readonly("reads", &Steps::reads)
      .def_property_readonly("outputs", [](const Steps& x) { return first(x.outputs, kMaxOutputs); })
      .def_property_readonly("steps", [](const Steps& x) { return std::vector<Step>(x.begin(), x.end()); });
}

}  // namespace

void bind_programs(py::module_& module) {
  module.attr("families") = names_in<Families>();
  module.attr("stages") = names_in<Stages>();
  module.attr("MAX_PARAMETERS") = kMaxParameters;
  module.attr("MAX_STATISTICS") = kMaxStatistics;
  module.def("family_number", family_number);
  module.def("family_name", [](int32_t number) { return definition_of(number).name; });
  module.def("define_family", [](const std::string& name, int32_t parameters) {
    if (parameters < 1 || parameters > kMaxParameters)
      throw py::value_error("no family has so many parameters");
    define({name, parameters, false, std::nullopt, /*is_own=*/true});
  });
  module.def("define_program", define_program);
  bind_steps(module);
}

}  // namespace fusednll
