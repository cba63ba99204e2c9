// From a described call and its operands to launches, for every backend.
//
// A plan is made afresh for each forward and each backward. That takes about as long as hashing the shapes
// would, so there is no cache to miss when shapes change, and no pointer or alignment is ever stale.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/launch.h"
#include "plan/operand.h"

namespace fusednll {

enum class Reduction { kNone, kSum, kMean };

// A set of dimensions. Bit k is dimension -1 - k.
using Dims = uint32_t;

// Everything about a call but its operands.
struct Recipe {
  Formula formula;
  Reduction reduction;
  Dims reduced;  // For kSum and kMean.
  bool in_double;
  int inputs;
  bool drop_in;
  pybind11::tuple names;  // Of each source, for errors.
};

// The tensors to fill. A None is not wanted.
struct Request {
  pybind11::handle loss;
  pybind11::tuple gradients;
};

class Plan {
 public:
  // `operands` are the family's inputs and then, optionally, mask, weight and total weight; `upstream` is a
  // tensor of the loss's shape or a number. Null if the kernels cannot take them.
  static std::unique_ptr<Plan> make(const Recipe& recipe, const pybind11::tuple& operands,
                                    pybind11::handle upstream);

  // Usually one launch. An output that is summed across another's grain takes a launch of its own.
  // Partials are left for the caller to point at a workspace.
  std::vector<Launch> schedule(const Request& request, const Tiling& tiling) const;

  void guess_upstream(double value) {
    upstream = pybind11::float_(value);
    read(kUpstream, upstream);
  }

  pybind11::tuple loss_shape() const;
  pybind11::tuple loss_strides() const;

  pybind11::object device;
  pybind11::tuple operands;  // Keeps the pointers alive.
  pybind11::object upstream;
  int64_t elements = 1;
  bool in_double = false;
  bool differentiable = false;

 private:
  // One way to see the dimensions as rows x columns, and what is summed along each.
  struct Layout {
    Dims columns;
    bool row_sums, column_sums;
    bool operator==(const Layout& other) const {
      return columns == other.columns && row_sums == other.row_sums && column_sums == other.column_sums;
    }
  };

  bool read(int source, pybind11::handle object);
  bool broadcast();
  void order_dimensions();
  bool fits_views() const;
  Operand align_with_elements(Operand loss_shaped) const;
  Operand read_output(int output, pybind11::handle tensor) const;

  Dims summed_dims(int output) const;
  Sum sum_kind(int output) const;
  int64_t count(Dims dims) const;
  int64_t workspace_budget() const;
  void assign_layouts(const Tiling& tiling, Layout (&layouts)[kOutputCount]) const;
  Grid cut(const Layout& layout, const Tiling& tiling) const;
  View view(const Operand& operand, Dims inner, Dims outer) const;

  Recipe recipe_;
  Operand sources_[kSourceCount];
  uint32_t given_ = 0;
  int rank_ = 0;
  int64_t sizes_[kMaxRank];
  Dims reduced_ = 0;     // The dimensions that the loss lacks.
  Dims spanned_ = 0;     // Those longer than 1.
  int order_[kMaxRank];  // Innermost in memory first.
};

}  // namespace fusednll
