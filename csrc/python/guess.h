// Guesses the upstream gradient from the last two that backward saw. A guess affects speed, never results.
#pragma once

#include <memory>

#include "plan/backend.h"
#include "python/kind.h"

namespace fusednll {

class History {
 public:
  // For this kind of loss, whatever its shapes and numeric options. Null if there can be none just now.
  static std::shared_ptr<History> of(const Kind& kind, const Backend& backend, py::handle device);
  static void forget_all();

  // NaN if the values disagree. Zero is no guess either: 0.0 == -0.0, but their products differ.
  double guess() const;

  // Where the next upstream gradient is to be recorded.
  double* next_cell() { return cells_ + observations_++ % 2; }

 private:
  double own_cells_[2] = {1, 1};
  double* cells_ = own_cells_;  // Pinned memory, if kernels write them.
  uint64_t observations_ = 0;
};

// The value that a floating tensor in host memory has throughout, or NaN.
double uniform_value(const Strided& tensor);

}  // namespace fusednll
