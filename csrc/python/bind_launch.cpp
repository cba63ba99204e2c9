#include <pybind11/stl.h>

#include "core/launch.h"
#include "math/coefficients.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace fusednll {
namespace {

template <class Array>
py::tuple to_tuple(const Array& array) {
  py::tuple tuple(std::size(array));
  for (size_t i = 0; i < tuple.size(); ++i) tuple[i] = py::cast(array[i]);
  return tuple;
}

// The sizes and the strides of a view's axes, innermost first.
py::tuple axes_of(const View& view) {
  py::tuple sizes(view.rank), strides(view.rank);
  for (int axis = 0; axis < view.rank; ++axis) {
    sizes[axis] = view.axes[axis].size;
    strides[axis] = view.axes[axis].stride;
  }
  return py::make_tuple(sizes, strides);
}

}  // namespace

void bind_launch(py::module_& module) {
  py::class_<Tiling>(module, "Tiling")
      .def(py::init<int64_t, int64_t, int64_t, int64_t, int64_t>(), py::arg("pack"), py::arg("tile"),
           py::arg("strip"), py::arg("grain"), py::arg("max_blocks"));

  py::class_<Launch>(module, "Launch")
      .def_readonly("gradient_scale", &Launch::gradient_scale)
      .def("grid",
           [](const Launch& launch) {
             const Grid& grid = launch.grid;
             return py::make_tuple(grid.rows, grid.columns, grid.block_rows, grid.block_columns,
                                   grid.row_blocks, grid.column_blocks, grid.tile_columns);
           })
      .def("source",
           [](const Launch& launch, int source) {
             return axes_of(launch.sources[source < 4 ? source : source - 4 + launch.formula.slots.mask()]);
           })
      .def("output", [](const Launch& launch, size_t index) -> py::object {
        static constexpr const char* kSums[] = {"none", "row", "column", "total"};
        if (index >= kMaxOutputs || !launch.formula.wants(index)) return py::none();
        const Output& output = launch.outputs[index];
        return py::make_tuple(axes_of(output.view), kSums[int(output.sum)], output.results, output.parts,
                              output.scale);
      });

  py::dict tables;
#define FUSEDNLL_EXPORT(Name) \
  tables[#Name] = py::make_tuple(to_tuple(polynomials::Name::kFloat), to_tuple(polynomials::Name::kDouble));
  FUSEDNLL_POLYNOMIALS(FUSEDNLL_EXPORT)
#undef FUSEDNLL_EXPORT
  module.attr("polynomials") = tables;
}

}  // namespace fusednll
