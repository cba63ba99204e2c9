#include "gpu/backend.h"

namespace py = pybind11;

namespace fusednll::gpu {

void bind(py::module_& module) {
  py::class_<GpuBackend, Backend>(module, "GpuBackend").def(py::init<py::object>());

  py::class_<KernelKind>(module, "KernelKind")
      .def_property_readonly("family", [](const KernelKind& kind) { return kind.formula.family; })
      .def_readonly("words", &KernelKind::words)
      .def(
          "__bytes__",
          [](const KernelKind& kind) { return py::bytes(reinterpret_cast<const char*>(&kind), sizeof kind); })
      .def("name", &kernel_name)
      .def("definition", &kernel_definition);
}

}  // namespace fusednll::gpu
