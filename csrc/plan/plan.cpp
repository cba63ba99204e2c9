// Shapes: broadcasting, and the order of dimensions in memory.
#include "plan/plan.h"

#include <cfloat>
#include <cmath>

#include "core/launch.h"

namespace py = pybind11;

namespace fusednll {
namespace {

bool needs_double(double number) {
  const double size = std::abs(number);
  return std::isfinite(number) && number != 0 && (size < FLT_MIN || size > FLT_MAX);
}

}  // namespace

std::pmr::memory_resource& Plan::pool() {
  static auto* const resource = new std::pmr::unsynchronized_pool_resource;
  return *resource;
}

std::unique_ptr<Plan> Plan::make(const Recipe& recipe, const py::tuple& operands, py::handle upstream) {
  const int count = operands.size();
  if (count != recipe.inputs && count != recipe.inputs + 3) {
    throw py::value_error("wrong number of operands");
  }
  std::unique_ptr<Plan> plan(new Plan);
  plan->recipe_ = recipe;
  plan->formula = recipe.formula, plan->reduction = recipe.reduction, plan->drop_in = recipe.drop_in;
  plan->operands = operands;
  plan->upstream = py::reinterpret_borrow<py::object>(upstream);
  plan->in_double = recipe.dtype == DType::kFloat64 || needs_double(recipe.formula.options[0]);
  for (int i = 0; i < count; ++i) {
    const py::handle operand = PyTuple_GET_ITEM(operands.ptr(), i);
    const int source = i;
    if (!plan->read(source, operand)) return nullptr;
    const Strided& read = plan->sources[source];
    plan->in_double |= read.data ? read.dtype == DType::kFloat64 : needs_double(read.value);
    plan->differentiable = plan->differentiable || (read.data && requires_grad(operand));
  }
  if (!plan->device || !plan->read(recipe.formula.slots.upstream(), upstream) || !plan->broadcast())
    return nullptr;
  plan->order_dimensions();
  return plan->fits_views() ? std::move(plan) : nullptr;
}

bool Plan::read(int source, py::handle object) {
  if (object.is_none()) return true;
  Operand operand;
  try {
    if (!read_operand(object, operand)) return false;
  } catch (const std::out_of_range& error) {
    throw std::runtime_error(recipe_.names[source].cast<std::string>() + " " + error.what());
  }
  sources[source] = operand;
  formula.sources |= 1u << source;
  if (!operand.data) return true;
  if (!device) device = operand.device;
  return device.equal(operand.device);
}

bool Plan::broadcast() {
  for (int source = 0; source < formula.slots.spanning(); ++source)
    rank = std::max(rank, sources[source].rank);
  for (int dim = 0; dim < rank; ++dim) {
    int64_t size = 1;
    for (int source = 0; source < formula.slots.spanning(); ++source) {
      const int64_t own = sources[source].size(dim);
      if (own != 1 && size != 1 && own != size) return false;
      size = std::max(size, own);
    }
    sizes[dim] = size;
    if (size > 1) spanned |= 1u << dim;
    if (__builtin_mul_overflow(elements, size, &elements)) return false;
  }
  if (recipe_.reduction != Reduction::kNone) reduced = recipe_.reduced & ((1u << rank) - 1);

  for (const int source : {formula.slots.denominator(), formula.slots.upstream()}) {
    Strided& operand = sources[source];
    if (operand.rank == 0) continue;
    if (operand.rank > rank - __builtin_popcount(reduced)) return false;
    operand = align_with_elements(operand);
    for (int dim = 0; dim < rank; ++dim) {
      if (operand.size(dim) != 1 && operand.size(dim) != sizes[dim]) return false;
    }
  }
  return true;
}

py::tuple Plan::shape() const {
  py::tuple shape(rank);
  for (int dim = 0; dim < rank; ++dim) shape[rank - 1 - dim] = sizes[dim];
  return shape;
}

// A view has kMaxAxes axes. More dimensions than that fit only if they all merge into one.
bool Plan::fits_views() const {
  if (__builtin_popcount(spanned) <= kMaxAxes) return true;
  for (const Strided& operand : sources) {
    int64_t dense_stride = 1;
    for (int position = 0; position < rank && operand.rank > 0; ++position) {
      const int dim = order[position];
      if (sizes[dim] > 1 && operand.stride(dim) != dense_stride) return false;
      dense_stride *= sizes[dim];
    }
  }
  return reduced == 0 || (reduced & spanned) == spanned;
}

// An insertion sort in which the first operand that tells two dimensions apart decides, as in torch.
void Plan::order_dimensions() {
  const auto compare = [&](int a, int b) {
    for (int source = 0; source < formula.slots.spanning(); ++source) {
      const int64_t first = sources[source].stride(a), second = sources[source].stride(b);
      if (first != 0 && second != 0 && first != second) return first > second ? 1 : -1;
    }
    return 0;
  };
  for (int dim = 0; dim < rank; ++dim) {
    order[dim] = dim;
    for (int moving = dim, other = dim - 1; other >= 0; --other) {
      const int comparison = compare(order[other], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[other], order[moving]), moving = other;
    }
  }
}

// Gives the reduced dimensions back, with size 1.
Strided Plan::align_with_elements(const Strided& loss_shaped) const {
  Strided aligned = loss_shaped;
  aligned.rank = rank;
  for (int dim = 0, own = 0; dim < rank; ++dim) {
    const bool is_reduced = reduced >> dim & 1;
    aligned.sizes[rank - 1 - dim] = is_reduced ? 1 : loss_shaped.size(own);
    aligned.strides[rank - 1 - dim] = is_reduced ? 0 : loss_shaped.stride(own++);
  }
  return aligned;
}

}  // namespace fusednll
