"""The C++ of many families, on scalars and unoptimised, which one quick run of the compiler builds."""

import ctypes
import subprocess

import torch

from fusednll.custom.registry import header
from tools.write_headers import CSRC

_DRIVER = """
#include "core/terms.h"
using namespace fusednll;
struct Lane : PortableLane<double, double, uint64_t> {
  static double fma(double a, double b, double c) { return std::fma(a, b, c); }
  static double sqrt(double x) { return std::sqrt(x); }
  static bool any(bool a) { return a; }
};
template <class F>
void run(const double* from, double* to, int count) {
  using V = Pack<Lane, 1>;
  Formula formula{};
  formula.outputs = ~0u;
  while (count--) {
    V inputs[F::kInputs];
    for (V& x : inputs) x = *from++;
    TakeDetours detours;
    const auto terms = terms_of<F>(formula, inputs, Memos<F, double>{}, detours);
    *to++ = terms.loss.part[0];
    for (V x : terms.gradient) *to++ = x.part[0];
  }
}
"""


def compiled(names, folder):
    """A function from a family's name and its float64 inputs to each element's loss and gradients."""
    entry = 'extern "C" void {0}(const double* a, double* b, int n) {{ run<families::{0}>(a, b, n); }}'
    (folder / "all.cpp").write_text("\n".join([*map(header, names), _DRIVER, *map(entry.format, names)]))
    command = [
        "c++",
        "-std=c++17",
        "-Dalways_inline=",
        f"-I{CSRC}",
        "-shared",
        "-fPIC",
        "all.cpp",
        "-o",
        "all.so",
    ]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "all.so"))

    def evaluate(name, inputs):
        packed = torch.stack(inputs, dim=1).detach()
        results = packed.new_empty(len(packed), 1 + len(inputs))
        library[name](ctypes.c_void_p(packed.data_ptr()), ctypes.c_void_p(results.data_ptr()), len(packed))
        return results.unbind(1)

    return evaluate
