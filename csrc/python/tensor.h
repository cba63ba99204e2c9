// The native module's only contact with torch: the guard before every pointer, and new tensors.
#pragma once

#include "plan/problem.h"
#include "python/objects.h"

namespace fusednll {

// Comes before all else, while the package is imported. An import may give up the GIL, so two threads that
// met in a first loss could wait for each other.
void look_up_torch();

// False unless the object is a non-empty tensor whose values lie plainly in its storage. Each device has
// one object, which is never released.
bool read_tensor(py::handle object, Strided& tensor, py::handle& device);

// The same for a tensor from `allocate` that no one else has held, which needs no guard.
bool read_own_tensor(py::handle object, Strided& tensor, py::handle& device);

// Whether it reaches past its storage, which torch's own operators would not survive either.
bool exceeds_storage(py::handle tensor);

// False if the kernels have no such type.
bool read_dtype(py::handle object, DType& dtype);

bool is_cpu(py::handle device);
bool requires_grad(py::handle tensor);

// Autograd refuses to save a tensor made under inference mode, because it could not notice an edit.
py::object savable(py::handle tensor);
void save_for_backward(py::handle context, py::handle tensors);

// A new tensor with the layout's sizes, strides and dtype. Sets its `data`.
py::object allocate(Strided& layout, py::handle device);
py::object allocate_doubles(int64_t count, py::handle device, double*& data);
py::object allocate_nothing(py::handle device);  // Of shape (0,) and dtype uint8.

// This thread's settings in torch.
bool is_grad_enabled();
bool is_autocast_enabled(py::handle device);
py::object default_dtype();
bool saved_tensors_are_hooked();
int thread_count();

}  // namespace fusednll
