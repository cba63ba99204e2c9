#include "python/plan.h"

#include <algorithm>

#include "python/policy.h"
#include "python/tensor.h"

namespace fusednll {
namespace {

// This and `has_pending_error` read the cells of fusednll/backends/errors.py, and so spare most calls two
// frames. Null if there can be none yet.
int32_t* error_cell(py::handle device) {
  PyObject* const all = policy().error_cells.ptr();
  PyObject* cells = PyDict_GetItem(all, device.ptr());
  if (!cells) {
    invoke(policy().make_error_cells, device);
    cells = PyDict_GetItem(all, device.ptr());
  }
  return cells ? static_cast<int32_t*>(PyMemoryView_GET_BUFFER(cells)->buf) : nullptr;
}

}  // namespace

bool has_pending_error() {
  int32_t found = 0;
  PyObject* cells;
  for (Py_ssize_t position = 0; PyDict_Next(policy().error_cells.ptr(), &position, nullptr, &cells);) {
    const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(cells);
    for (Py_ssize_t i = 0; i < buffer.shape[0]; ++i) found |= static_cast<const int32_t*>(buffer.buf)[i];
  }
  return found;
}

bool Plan::read_tensor_on_device(py::handle object, Strided& tensor, Reader reader) {
  py::handle own;
  if (!reader(object, tensor, own)) return false;
  if (!device) device = own;
  return device.is(own);
}

bool Plan::read(Objects operands, const Packing& packing) {
  if (operands.count >= kMaxSlots) return false;
  if (packing.slots && !read_tensor_on_device(operands[packing.first_slot()], head_)) return false;
  for (int slot = 0; slot < operands.count; ++slot) {
    const py::handle object = objects[slot] = operands[slot];
    Strided& source = problem.sources[slot];
    if (packing.has(slot)) {
      if (!cut_part(head_, packing.cut, packing.parts[slot], source)) return false;
    } else if (object.is_none()) {
      continue;
    } else if (PyFloat_Check(object.ptr()) || PyLong_CheckExact(object.ptr())) {
      source.value = PyFloat_AsDouble(object.ptr());
      if (source.value == -1 && PyErr_Occurred()) throw py::error_already_set();
    } else if (!read_tensor_on_device(object, source)) {
      return false;
    }
    (source.data ? tensors : numbers) |= 1u << slot;
  }
  return tensors != 0;
}

bool Plan::describe(const Kind& kind) {
  const Slots slots = kind.formula.slots;
  if ((tensors | numbers) >> slots.upstream()) throw py::value_error("there are more operands than slots");
  kind_ = &kind;
  problem.formula = kind.formula;
  problem.formula.sources = tensors | numbers;
  problem.drop_in = kind.drop_in;
  problem.program = kind.program;
  problem.reduction = kind.event && kind.reduction == Reduction::kNone ? Reduction::kSum : kind.reduction;
  problem.in_double = kind.in_double;
  for (int slot = 0; slot < slots.spanning(); ++slot) {
    const Strided& source = problem.sources[slot];
    problem.in_double |= source.data ? source.dtype == DType::kFloat64 : needs_double(source.value);
  }
  if (problem.formula.has(slots.denominator()) && kind.reduction == Reduction::kMean) {
    problem.reduction = Reduction::kSum;
  }
  if (kind.negated) {  // The kernels have no sign of their own, and a denominator of -1 needs no other pass.
    problem.sources[slots.denominator()].value = -1;
    problem.formula.sources |= 1u << slots.denominator();
  }
  return span_elements(problem, kind.reduced) &&
         (!slots.statistics || span_rows(problem, kind.along, kind.event)) &&
         align_with_elements(problem, problem.sources[slots.denominator()]) && fits_views(problem);
}

bool Plan::lacks_denominator() const {
  const Formula& formula = problem.formula;
  return problem.reduction == Reduction::kMean &&
         (formula.ignore_nan || formula.has(formula.slots.mask()) || formula.has(formula.slots.weight()));
}

// As `with_denominator` in fusednll/engine/denominator.py does it for the other routes, with the same bits.
bool Plan::sum_denominator(Backend& backend) {
  const Slots slots = problem.formula.slots;
  Problem sum;
  sum.formula = weight_sum_formula(problem.formula.ignore_nan);
  sum.formula.sources = 1;
  sum.reduction = Reduction::kSum;
  sum.drop_in = false;
  const auto take = [&](int to, int from) {
    if (!problem.formula.has(from)) return;
    sum.sources[to] = problem.sources[from];
    sum.formula.sources |= 1u << to;
  };
  if (sum.formula.ignore_nan) take(sum.formula.slots.target(), slots.target());
  take(sum.formula.slots.mask(), slots.mask());
  take(sum.formula.slots.weight(), slots.weight());
  if (!span_elements(sum, problem.reduced) || !fits_views(sum)) return false;
  for (int dim = 0; dim < problem.rank; ++dim) {
    if ((problem.reduced & ~problem.event & ~sum.spanned) >> dim & 1)
      sum.sources[0].value *= problem.sizes[dim];
  }

  Strided& denominator = problem.sources[slots.denominator()];
  denominator.dtype = problem.formula.has(slots.weight()) ? DType::kFloat64 : kind_->dtype;
  sum.in_double = denominator.dtype == DType::kFloat64;
  lay_out_loss(sum, denominator);
  objects[slots.denominator()] = denominator_ = allocate(denominator, device);
  Outputs written;
  written.wanted = 1u << kLoss;
  written.tensors[kLoss] = denominator;
  align_with_elements(sum, written.tensors[kLoss]);
  backend.run({sum, written});

  tensors |= 1u << slots.denominator();
  problem.formula.sources |= 1u << slots.denominator();
  problem.reduction = Reduction::kSum;
  return align_with_elements(problem, denominator);
}

// Weights that fit float32 can have a sum that does not.
void Plan::widen_for_denominator(const Backend& backend) {
  const Strided& denominator = problem.sources[problem.formula.slots.denominator()];
  if (problem.in_double || backend.is_asynchronous || denominator.dtype != DType::kFloat64) return;
  problem.in_double = !all_values(denominator, reinterpret_cast<const double*>(denominator.data),
                                  [](double value) { return !needs_double(value); });
}

bool Plan::read_upstream(py::handle tensor) {
  const int slot = problem.formula.slots.upstream();
  problem.formula.sources |= 1u << slot;
  return read_tensor_on_device(tensor, problem.sources[slot]) &&
         align_with_elements(problem, problem.sources[slot]) && fits_views(problem);
}

void Plan::guess_upstream(double value) {
  const int slot = problem.formula.slots.upstream();
  problem.formula.sources |= 1u << slot;
  problem.sources[slot].value = value;
}

void Plan::lay_out_like_an_operand(Strided& loss) const {
  const auto spans = [&](const Strided& x) {
    return x.data && x.rank == loss.rank && std::equal(x.sizes, x.sizes + x.rank, loss.sizes);
  };
  const Strided* const end = problem.sources + problem.formula.slots.spanning();
  if (const Strided* like = std::find_if(problem.sources, end, spans); like != end)
    return lay_out_like(*like, loss);
  int64_t stride = 1;
  for (int dim = loss.rank - 1; dim >= 0; --dim) loss.strides[dim] = stride, stride *= loss.sizes[dim];
}

py::object Plan::new_loss(bool like_an_operand) {
  Strided& loss = outputs.tensors[kLoss];
  loss.dtype = kind_->dtype;
  lay_out_loss(problem, loss);
  if (like_an_operand && !problem.reduced) lay_out_like_an_operand(loss);
  py::object tensor = allocate(loss, device);
  align_with_elements(problem, loss);
  outputs.wanted |= 1u << kLoss;
  return tensor;
}

uint32_t Plan::with_all_parts(uint32_t slots) const {
  return slots & kind_->packing.slots ? slots | kind_->packing.slots : slots;
}

void Plan::place_gradient(int slot, const Strided& gradient, Outputs& placed) const {
  const Packing& packing = kind_->packing;
  for (uint32_t left = with_all_parts(1u << slot); left; left &= left - 1) {
    const int each = __builtin_ctz(left);
    Strided& output = placed.tensors[gradient_of(each)];
    if (packing.has(each)) {
      cut_part(gradient, packing.cut, packing.parts[each], output);
    } else {
      output = gradient;
    }
    placed.wanted |= 1u << gradient_of(each);
  }
}

py::object Plan::new_gradient(int slot) {
  Strided gradient;
  gradient.dtype = input(slot).dtype;
  if (!is_floating(gradient.dtype)) throw py::type_error("only a floating-point input has a gradient");
  lay_out_like(input(slot), gradient);
  py::object tensor = allocate(gradient, device);
  place_gradient(slot, gradient, outputs);
  return tensor;
}

void Plan::write_gradient_to(int slot, py::handle tensor) {
  const Strided& like = input(slot);
  Strided gradient;
  if (!read_tensor_on_device(tensor, gradient, read_own_tensor) ||
      !std::equal(like.sizes, like.sizes + like.rank, gradient.sizes, gradient.sizes + gradient.rank)) {
    throw std::runtime_error("an input's shape or device changed between forward and backward");
  }
  place_gradient(slot, gradient, outputs);
}

void Plan::lay_out_gradients(uint32_t slots, Outputs& imagined) const {
  for_each_slot(slots, kind_->packing, [&](int slot) {
    Strided gradient;
    gradient.data = reinterpret_cast<char*>(4096);
    gradient.dtype = input(slot).dtype;
    lay_out_like(input(slot), gradient);
    place_gradient(slot, gradient, imagined);
  });
}

void Plan::run_forward(Backend& backend, uint32_t differentiated) {
  Pass pass{problem, outputs};
  if (kind_->reports) {
    if (has_pending_error()) invoke(policy().raise_pending);
    if (backend.is_asynchronous) pass.error = error_cell(device);
  }
  pass.differentiated = with_all_parts(differentiated);
  pass.lay_out_gradients = [this, differentiated](Outputs& imagined) {
    lay_out_gradients(differentiated, imagined);
  };
  const int32_t error = backend.run(pass);
  if (error && kind_->reports) invoke(policy().raise_error, py::int_(error));
}

}  // namespace fusednll
