// The tensors that a launch writes: making them, and checking those that were made elsewhere.
#include "plan/plan.h"

namespace py = pybind11;

namespace fusednll {

// An unreduced loss follows its inputs' layout. A reduced one is contiguous.
Operand Plan::loss_layout() const {
  Operand loss;
  loss.dtype = recipe_.dtype;
  loss.device = device;
  loss.rank = rank - __builtin_popcount(reduced);
  int64_t stride = 1;
  for (int position = 0, kept = 0; position < rank; ++position) {
    const int dim = reduced ? position : order[position];
    if (reduced >> dim & 1) continue;
    const int own = loss.rank - 1 - (reduced ? kept++ : dim);
    loss.sizes[own] = sizes[dim];
    loss.strides[own] = stride;
    stride *= sizes[dim];
  }
  return loss;
}

py::object Plan::empty_loss() {
  Operand loss = loss_layout();
  const py::object tensor = allocate(loss);
  own_outputs_[kLoss] = {tensor, loss.data};
  return tensor;
}

py::tuple Plan::empty_gradients(const py::tuple& arguments, const py::tuple& needed) {
  if (needed.size() != arguments.size()) throw py::value_error("wrong number of arguments");
  py::tuple gradients(arguments.size());
  for (int i = 0; i < int(arguments.size()); ++i) {
    const py::handle argument = PyTuple_GET_ITEM(arguments.ptr(), i);
    py::object tensor = py::none();
    if (PyTuple_GET_ITEM(needed.ptr(), i) == Py_True) {
      const bool is_input = i < recipe_.inputs && argument.ptr() == PyTuple_GET_ITEM(operands.ptr(), i);
      if (is_input && sources[i].data && is_floating(sources[i].dtype) && is_dense(sources[i])) {
        Operand gradient{sources[i], device};
        tensor = allocate(gradient);
        own_outputs_[1 + i] = {tensor, gradient.data};
      } else {
        tensor = empty_like(argument);
      }
    }
    PyTuple_SET_ITEM(gradients.ptr(), i, tensor.release().ptr());
  }
  return gradients;
}

Strided Plan::read_output(int output, py::handle tensor) const {
  Strided operand = output == kLoss ? Strided(loss_layout()) : sources[output - 1];
  if (tensor.is(own_outputs_[output].tensor)) {
    operand.data = own_outputs_[output].data;
  } else {
    Operand found;
    bool fits =
        read_operand(tensor, found) && found.data && is_floating(found.dtype) && device.equal(found.device);
    for (int dim = 0; dim < kMaxRank; ++dim) fits = fits && found.size(dim) == operand.size(dim);
    if (!fits) throw std::runtime_error("an input's shape or device changed between forward and backward");
    operand = found;
  }
  return output == kLoss ? align_with_elements(operand) : operand;
}

Outputs Plan::read_outputs(const Request& request) const {
  Outputs outputs;
  for (int output = 0; output <= std::min<int>(request.gradients.size(), recipe_.inputs); ++output) {
    const py::handle tensor =
        output == kLoss ? request.loss : PyTuple_GET_ITEM(request.gradients.ptr(), input_of(output));
    if (tensor.is_none()) continue;
    outputs.wanted |= 1u << output;
    outputs.tensors[output] = read_output(output, tensor);
  }
  return outputs;
}

}  // namespace fusednll
