#include <pybind11/stl.h>

#include <algorithm>
#include <cfloat>

#include "families/all.h"
#include "plan/schedule.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace fusednll {
namespace {

// `names` is in the enumeration's order.
template <class Enum>
Enum parse(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw py::value_error("the kernels do not know '" + name + "'");
  return static_cast<Enum>(found - names.begin());
}

std::vector<std::string> family_names() {
  std::vector<std::string> names;
  Families::for_each([&](auto family) { names.push_back(family.kName); });
  return names;
}

Recipe make_recipe(const std::string& family, const py::tuple& source_names,
                   const std::vector<std::pair<std::string, double>>& links, const std::string& constant,
                   double scalar, bool ignore_nan, const std::string& reduction,
                   const std::optional<std::vector<int>>& dims, py::handle dtype) {
  Recipe recipe;
  recipe.formula = {};
  recipe.formula.family = parse<int32_t>(family, family_names());
  Families::visit(recipe.formula.family, [&](auto member) {
    recipe.inputs = member.kInputs;
    recipe.formula.slots = {member.kParameters};
    recipe.drop_in = member.kDropIn;
  });
  if (int(links.size()) >= recipe.inputs || int(source_names.size()) != recipe.formula.slots.count()) {
    throw py::value_error("too many links or names for " + family);
  }
  for (size_t i = 0; i < links.size(); ++i) {
    recipe.formula.links[i] = parse<Link>(links[i].first, {"identity", "exp", "softplus"});
    recipe.formula.floors[i] = links[i].second;
    recipe.formula.floored |= uint32_t(links[i].second != 0) << i;
  }
  recipe.formula.constant = parse<Constant>(constant, {"drop", "exact", "stirling"});
  recipe.formula.options[0] = scalar;
  recipe.formula.positive_options = scalar >= DBL_MIN;
  recipe.formula.ignore_nan = ignore_nan;
  recipe.reduction = parse<Reduction>(reduction, {"none", "sum", "mean"});
  recipe.reduced = dims ? 0 : ~Dims(0);
  for (const int dim : dims.value_or(std::vector<int>{})) {
    if (dim >= 0) throw py::value_error("dims count from the end");
    if (dim >= -kMaxRank) recipe.reduced |= 1u << (-1 - dim);
  }
  if (!read_dtype(dtype, recipe.dtype) || !is_floating(recipe.dtype)) {
    throw py::type_error("the kernels cannot write a loss of " + std::string(py::str(dtype)));
  }
  recipe.names = source_names;
  return recipe;
}

}  // namespace

void bind_plan(py::module_& module) {
  module.attr("families") = py::tuple(py::cast(family_names()));
  module.attr("MASK") = 4;
  module.attr("SOURCE_COUNT") = 8;
  module.attr("MAX_SLOTS") = kMaxSlots;

  py::class_<Recipe>(module, "Recipe").def(py::init(&make_recipe));

  py::class_<Plan>(module, "Plan")
      .def_readonly("device", &Plan::device)
      .def_readonly("operands", &Plan::operands)
      .def_readonly("upstream", &Plan::upstream)
      .def_readonly("elements", &Plan::elements)
      .def_readonly("in_double", &Plan::in_double)
      .def_readonly("differentiable", &Plan::differentiable)
      .def_property_readonly("shape", &Plan::shape)
      .def("guess_upstream", &Plan::guess_upstream)
      .def("empty_loss", &Plan::empty_loss)
      .def("empty_gradients", &Plan::empty_gradients)
      .def("schedule",
           [](const Plan& plan, py::handle loss, const py::tuple& gradients, const Tiling& tiling) {
             const Outputs outputs = plan.read_outputs({loss, gradients});
             std::vector<Launch> launches;
             Launch launch;
             for (Schedule schedule(plan, outputs, tiling); schedule.next(launch);)
               launches.push_back(launch);
             return launches;
           });

  module.def("plan", &Plan::make);
  module.def("is_readable", [](py::handle tensor) {
    Operand operand;
    try {
      return read_operand(tensor, operand);
    } catch (const std::out_of_range&) {
      return false;
    }
  });
}

}  // namespace fusednll
