#include "python/kind.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "plan/registry.h"
#include "python/tensor.h"

namespace fusednll {
namespace {

// `names` is in the enumeration's order.
template <class Enum>
Enum parse(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw py::value_error("the kernels do not know '" + name + "'");
  return static_cast<Enum>(found - names.begin());
}

Dims reduced_dims(py::handle dims) {
  if (dims.is_none()) return ~Dims(0);
  Dims reduced = 0;
  for (const int dim : dims.cast<std::vector<int>>()) {
    if (dim >= 0) throw py::value_error("dims count from the end");
    if (dim >= -kMaxRank) reduced |= 1u << (-1 - dim);
  }
  return reduced;
}

}  // namespace

bool needs_double(double number) {
  const double size = std::abs(number);
  return std::isfinite(number) && number != 0 && (size < FLT_MIN || size > FLT_MAX);
}

Packing::Packing(py::handle packing) {
  if (packing.is_none()) return;
  const Objects fields = Objects::of(packing), indices = Objects::of(fields[2]);
  cut.dim = fields[0].cast<int64_t>();
  cut.unbinds = fields[1].is_none();
  cut.chunks = cut.unbinds ? 0 : fields[1].cast<int64_t>();
  for (int slot = 0; slot < std::min(indices.count, kMaxParameters); ++slot) {
    if (indices[slot].is_none()) continue;
    parts[slot] = indices[slot].cast<uint8_t>();
    slots |= 1u << slot;
    ++cut.parts;
  }
}

Kind::Kind(py::handle record)
    : call(py::reinterpret_borrow<py::object>(record)), packing(call.attr("packing")) {
  formula.family = family_number(field<std::string>(call, "family"));
  const Definition& definition = definition_of(formula.family);
  formula.slots = {definition.parameters};
  drop_in = definition.drop_in;
  if (definition.program) {
    program = &*definition.program;
    formula.slots.statistics = program->statistics;
    formula.maxima = program->maxima;
    if (program->statistics) along = reduced_dims(py::make_tuple(call.attr("along")));
    if (program->has_event) event = along;
  }
  formula.constant = parse<Constant>(field<std::string>(call, "constant"), {"drop", "exact", "stirling"});
  formula.ignore_nan = field<bool>(call, "ignore_nan");
  reduction = parse<Reduction>(field<std::string>(call, "reduction"), {"none", "sum", "mean"});
  reduced = event | (reduction == Reduction::kNone ? 0 : reduced_dims(call.attr("dims")));
  negated = field<bool>(call, "negated");
  reports = field<bool>(call, "reports");
  if (!read_dtype(call.attr("dtype"), dtype) || !is_floating(dtype)) {
    throw py::type_error("the kernels cannot write a loss of " + std::string(py::str(call.attr("dtype"))));
  }
  in_double = dtype == DType::kFloat64;

  const auto links = field<std::vector<std::string>>(call, "links");
  const auto floors = field<std::vector<double>>(call, "floors"),
             options = field<std::vector<double>>(call, "options");
  const size_t parameters = formula.slots.parameters;
  if (links.size() > parameters || floors.size() != links.size() || packing.slots >> parameters ||
      options.size() > kMaxOptions) {
    throw py::value_error("the links, floors, parts or options do not match the family");
  }
  for (size_t i = 0; i < links.size(); ++i) {
    formula.links[i] = parse<Link>(links[i], {"identity", "exp", "softplus", "sigmoid"});
    formula.set_floor(i, floors[i]);
    in_double |= needs_double(floors[i]);
  }
  for (size_t i = 0; i < options.size(); ++i) {
    formula.set_option(i, options[i]);
    in_double |= needs_double(options[i]);
  }

  habit = {char(formula.family), char(formula.family >> 8), char(reduction), char(reduced),
           char(reduced >> 8)};
  for (size_t i = 0; i < parameters; ++i) habit += char(formula.links[i]);
}

Formula weight_sum_formula(bool ignore_nan) {
  static const int32_t family = family_number("given");
  Formula formula{};
  formula.family = family;
  formula.slots = {1};
  formula.constant = Constant::kExact;
  formula.ignore_nan = ignore_nan;
  return formula;
}

}  // namespace fusednll
