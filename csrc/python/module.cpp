// fusednll._native: the engine, and the kernels behind it. fusednll/_native.pyi documents it.
#include <pybind11/stl.h>

#include "cpu/team.h"
#include "gpu/backend.h"
#include "math/coefficients.h"
#include "python/bindings.h"
#include "python/kind.h"

namespace fusednll {
namespace {

template <class Array>
py::tuple to_tuple(const Array& array) {
  py::tuple tuple(std::size(array));
  for (size_t i = 0; i < tuple.size(); ++i) tuple[i] = py::cast(array[i]);
  return tuple;
}

// For the Triton kernels.
py::dict polynomial_tables() {
  py::dict tables;
#define FUSEDNLL_EXPORT(Name) \
  tables[#Name] = py::make_tuple(to_tuple(polynomials::Name::kFloat), to_tuple(polynomials::Name::kDouble));
  FUSEDNLL_POLYNOMIALS(FUSEDNLL_EXPORT)
#undef FUSEDNLL_EXPORT
  return tables;
}

}  // namespace
}  // namespace fusednll

PYBIND11_MODULE(_native, module) {
  using namespace fusednll;
  module.attr("MAX_SLOTS") = kMaxSlots;
  module.attr("polynomials") = polynomial_tables();
  module.def("share_threads_of",
             [](const std::string& library) { return py::bytes(cpu::share_threads_of(library.c_str())); });
  bind_backends(module);
  gpu::bind(module);
  bind_programs(module);
  bind_engine(module);
  bind_operators(module);
  bind_dropped(module);
  bind_total(module);
}
