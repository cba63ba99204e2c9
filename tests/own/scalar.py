"""The C++ of many families, on scalars and unoptimised, which one quick run of the compiler builds."""

import ctypes
import subprocess

import torch

from fusednll.custom.registry import header
from tests.support.compare import assert_same_bits
from tools.write_headers import CSRC

_Run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int] * 3)
_DRIVER = """
#include "core/terms.h"
using namespace fusednll;
struct Lane : PortableLane<double, double, uint64_t> {
  static double fma(double a, double b, double c) { return std::fma(a, b, c); }
  static double sqrt(double x) { return std::sqrt(x); }
  static bool any(bool a) { return a; }
};
// Takes the wanted outputs, and a bit for each parameter that has the link Exp.
template <class F>
void run(const double* from, double* to, int count, uint32_t outputs, uint32_t linked) {
  using V = Pack<Lane, 1>;
  Formula formula{};
  formula.outputs = outputs;
  for (int i = 0; i < F::kParameters; ++i) formula.links[i] = linked >> i & 1 ? Link::kExp : Link::kIdentity;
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
    entry = 'extern "C" {{ auto* {0} = run<families::{0}>; }}'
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

    def run(name, inputs, outputs, linked):
        packed = torch.stack(inputs, dim=1).detach()
        results = packed.new_empty(len(packed), 1 + len(inputs))
        function = _Run(ctypes.c_void_p.in_dll(library, name).value)
        function(packed.data_ptr(), results.data_ptr(), len(packed), outputs, sum(1 << i for i in linked))
        return results.unbind(1)

    def evaluate(name, inputs, linked=()):
        """Each output must be the same when it is the only one wanted."""
        together = run(name, inputs, -1, linked)
        assert_same_bits([run(name, inputs, 1 << i, linked)[i] for i in range(len(together))], together)
        return together

    return evaluate
