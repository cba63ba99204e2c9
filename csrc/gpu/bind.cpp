#include <pybind11/stl.h>

#include "gpu/backend.h"
#include "gpu/source.h"
#include "gpu/steps.h"

namespace py = pybind11;

namespace fusednll::gpu {
namespace {

// Where the words that every kernel has are.
py::dict word_places() {
  using namespace py::literals;
  return py::dict("rows"_a = +kRows, "columns"_a = +kColumns, "block_rows"_a = +kBlockRows,
                  "block_columns"_a = +kBlockColumns, "row_blocks"_a = +kRowBlocks,
                  "column_blocks"_a = +kColumnBlocks, "width_bits"_a = +kWidthBits,
                  "gradient_scale"_a = +kGradientScale, "loss_scale"_a = +kLossScale, "error"_a = +kError,
                  "own_family"_a = +kOwnFamilyNumber, "tickets"_a = +kTickets, "guess"_a = +kGuess,
                  "seen"_a = +kSeen, "upstreams"_a = +kUpstreams, "blocks_each"_a = +kBlocksEach,
                  "upstreams_each"_a = +kUpstreamsEach, "options"_a = +kOptions, "floors"_a = +kFloors);
}

const char* name_of(DType dtype) {
#define FUSEDNLL_NAME(enumerator, name, Storage) #name,
  constexpr const char* kNames[] = {FUSEDNLL_DTYPES(FUSEDNLL_NAME)};
#undef FUSEDNLL_NAME
  return kNames[static_cast<int>(dtype)];
}

const char* name_of(Sum sum) {
  return sum == Sum::kNone        ? "none"
         : sum == Sum::kPerRow    ? "row"
         : sum == Sum::kPerColumn ? "column"
                                  : "total";
}

const char* name_of(Link link) {
  constexpr const char* kNames[] = {"identity", "exp", "softplus", "sigmoid"};
  return kNames[static_cast<int>(link)];
}

const char* name_of(Constant constant) {
  return constant == Constant::kDrop ? "drop" : constant == Constant::kExact ? "exact" : "stirling";
}

const char* name_of(Walk walk) {
  constexpr const char* kNames[] = {"flat", "along rows", "down columns", "whole rows"};
  return kNames[walk];
}

void bind_formula(py::module_& module) {
  py::class_<FormulaKind>(module, "FormulaKind")
      .def_readonly("family", &FormulaKind::family)
      .def_property_readonly("parameters",
                             [](const FormulaKind& formula) { return formula.slots.parameters; })
      .def_property_readonly("statistics",
                             [](const FormulaKind& formula) { return formula.slots.statistics; })
      .def_property_readonly("constant", [](const FormulaKind& formula) { return name_of(formula.constant); })
      .def_property_readonly("links",
                             [](const FormulaKind& formula) {
                               py::list links;
                               for (int i = 0; i < formula.slots.parameters; ++i)
                                 links.append(name_of(formula.links[i]));
                               return links;
                             })
      .def_readonly("floored", &FormulaKind::floored)
      .def_readonly("small_floors", &FormulaKind::small_floors)
      .def_readonly("positive_options", &FormulaKind::positive_options)
      .def_readonly("ignore_nan", &FormulaKind::ignore_nan)
      .def_readonly("sources", &FormulaKind::sources)
      .def_readonly("outputs", &FormulaKind::outputs)
      .def_readonly("maxima", &FormulaKind::maxima);
}

void bind_access(py::module_& module) {
  py::class_<Access>(module, "Access")
      .def_readonly("data", &Access::data)
      .def_readonly("is_number", &Access::is_number)
      .def_readonly("is_position", &Access::is_position)
      .def_property_readonly("dtype", [](const Access& access) { return name_of(access.dtype); })
      .def_readonly("size", &Access::size)
      .def_readonly("row_axes", &Access::row_axes)
      .def_readonly("column_axes", &Access::column_axes)
      .def_readonly("axes", &Access::axes)
      .def_readonly("spacing", &Access::spacing)
      .def_readonly("run", &Access::run)
      .def_readonly("part", &Access::part)
      .def_readonly("parts", &Access::parts)
      .def_property_readonly("sum", [](const Access& access) { return name_of(access.sum); })
      .def_readonly("partials", &Access::partials);
}

template <class T>
py::bytes as_bytes(const T& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

struct NamedPass : KernelPass {
  NamedPass(const KernelPass& pass, const KernelKind& kind) : KernelPass(pass) {
    for (const Step& step : steps) names.push_back(gpu::name_of(step, kind));
    for (const Step& step : added) added_names.push_back(gpu::name_of(step, kind));
  }

  std::vector<std::string> names, added_names;
};

std::vector<NamedPass> named_passes(const KernelKind& kind) {
  std::vector<NamedPass> passes;
  for (const KernelPass& pass : passes_of(kind)) passes.emplace_back(pass, kind);
  return passes;
}

void bind_pass(py::module_& module) {
  py::class_<NamedPass>(module, "KernelPass")
      .def_readonly("outputs", &NamedPass::outputs)
      .def_readonly("steps", &NamedPass::steps)
      .def_readonly("names", &NamedPass::names)
      .def_readonly("added", &NamedPass::added)
      .def_readonly("added_names", &NamedPass::added_names)
      .def_readonly("hoisted", &NamedPass::hoisted)
      .def("__bytes__", [](const NamedPass& pass) { return as_bytes<KernelPass>(pass); });
}

std::vector<Access> operands(const KernelKind& kind, int begin, int end) {
  return {kind.operands + begin, kind.operands + end};
}

}  // namespace

void bind(py::module_& module) {
  py::class_<GpuBackend, Backend>(module, "GpuBackend").def(py::init<py::object>());

  module.attr("WORDS") = word_places();
  bind_formula(module);
  bind_access(module);
  bind_pass(module);
  py::class_<KernelKind>(module, "KernelKind")
      .def_property_readonly("family", [](const KernelKind& kind) { return kind.formula.family; })
      .def_readonly("formula", &KernelKind::formula)
      .def_readonly("in_double", &KernelKind::in_double)
      .def_readonly("wide_indices", &KernelKind::wide_indices)
      .def_property_readonly("walk", [](const KernelKind& kind) { return name_of(Walk(kind.walk)); })
      .def_readonly("threads", &KernelKind::threads)
      .def_readonly("pack", &KernelKind::pack)
      .def_readonly("piece", &KernelKind::piece)
      .def_readonly("row_threads", &KernelKind::row_threads)
      .def_readonly("holds_row", &KernelKind::holds_row)
      .def_readonly("across", &KernelKind::across)
      .def_property_readonly("passes", named_passes)
      .def_readonly("words", &KernelKind::words)
      .def_readonly("upstream_values", &KernelKind::upstream_values)
      .def_property_readonly("sources",
                             [](const KernelKind& kind) { return operands(kind, 0, kind.output_operand(0)); })
      .def_property_readonly(
          "outputs",
          [](const KernelKind& kind) { return operands(kind, kind.output_operand(0), kind.operand_count()); })
      .def("__bytes__", as_bytes<KernelKind>)
      .def("name", &kernel_name)
      .def("definition", &kernel_definition);
}

}  // namespace fusednll::gpu
