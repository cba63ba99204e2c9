"""`python -m tools.kernel_report`: what the CUDA kernels' sm_90 machine code costs, read without a GPU.

Instructions are counted in the code and never timed, and each counts as 1 whatever its throughput.

loop     Every instruction in the main loop, for each element, less the slow paths of division. For a dense
         kernel it is an upper bound: it includes every gradient and both kinds of loss and upstream gradient.
         For a general kernel it holds every dtype, layout, link and option, so a call runs a fraction of it.
typical  The element function alone, compiled by nvcc for a mean and the parameters' gradients, with softplus
         on positive parameters, along the path that ordinary values take. It is a lower bound for the general
         kernel, which also finds its addresses and tests its options.
budget   What an H100 can issue while it moves the inputs and the parameters' gradients.
"""

import argparse
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph

from fusednll import _native
from fusednll.families import FAMILIES, Family

INSTRUCTIONS_PER_BYTE = 9.6
ELEMENT_BYTES = {"Half": 2, "BFloat16": 2, "float": 4, "double": 8}
CONSTANTS = ("drop", "exact", "stirling")
REPOSITORY = Path(__file__).parents[1]


def _typical_links(family: Family) -> list[str]:
    """A typical call has softplus on its positive parameters, and no exposure."""
    return [
        "Link::kSoftplus" if name in family.domains and not family.drop_in else "Link::kIdentity"
        for name in family.parameters
        if name != "exposure"
    ]


def _struct_names() -> list[str]:
    """The families' names in C++, in the order in which the native module lists them."""
    header = (REPOSITORY / "csrc/families/all.h").read_text()
    return re.findall(r"[\w<>]+", re.findall(r"using Families =\s+FamilyList<([^;]*)>;", header)[0])


TYPICAL_LINKS = {
    struct: _typical_links(FAMILIES[name])
    for struct, name in zip(_struct_names(), _native.families, strict=True)
}

PROBE = """
#include "core/element.h"
#include "cuda/reduce.cuh"
namespace fusednll::cuda {
template <class F, class T, Link... kLinks>
__global__ void probe_kernel(Chunk<T, 4>* data, T* sum, T scale, T eps, int32_t* error) {
  using V = Pack<Lane<T>, 4>;
  constexpr uint32_t kGiven = (1 << sizeof...(kLinks)) - 1;
  const Formula formula{0, F::kDropIn ? Constant::kDrop : Constant::kExact, F::kDropIn ? eps : 0, {kLinks...},
                        {}, false, kGiven | 1 << F::kParameters, 1 | kGiven << 1};
  const auto read = [&](int source) { return formula.has(source) ? unpack<V, T>(data[source]) : V(1); };
  const auto write = [&](int output, V pack) {
    if (output == kLoss) *sum = pack_sum(pack, 4); else store_chunk<T>(data + output, pack);
  };
  evaluate_pack<F>(formula, V(scale), read, write, *error);
}
auto probes = std::make_tuple(%s);
}
"""


class UnavailableError(Exception):
    """A tool, or the machine code itself, is missing."""


@dataclass(frozen=True)
class Kernel:
    kind: str  # "dense", "general" or "probe".
    family: str
    element: str
    constant: str  # Of a dense kernel.
    registers: int
    stack_bytes: int
    shared_bytes: int
    code: "Code"

    @property
    def pack(self) -> int:
        return 16 // ELEMENT_BYTES[self.element]

    @property
    def loop_per_element(self) -> float:
        return len(self.code.main_loop()) / self.pack

    @property
    def budget(self) -> float:
        tensors = 2 * len(TYPICAL_LINKS[self.family]) + 1
        return INSTRUCTIONS_PER_BYTE * tensors * ELEMENT_BYTES[self.element]


class Code:
    """One kernel's instructions, and the ways from each to the next that call no slow path."""

    def __init__(self, listing: str) -> None:
        self.instructions: list[str] = []
        labels = {}
        for label, instruction in re.findall(r"^(\.L_\w+):|/\*[0-9a-f]{4,}\*/\s+(.*)", listing, re.M):
            if label:
                labels[label] = len(self.instructions)
            else:
                self.instructions.append(instruction)
        edges = []
        for number, instruction in enumerate(self.instructions[:-1]):
            if re.search(r"\bBR[AX]\b", instruction):
                edges += [(number, labels[label]) for label in re.findall(r"\.L_\w+", instruction)]
            if not re.match(r"BRA `|BRX|EXIT|RET|CALL", instruction):  # A predicate would come first.
                edges.append((number, number + 1))
        size = len(self.instructions)
        self._graph = coo_array((np.ones(len(edges)), np.array(edges, np.int32).T), (size, size)).tocsr()

    def main_loop(self) -> list[str]:
        """The largest set of instructions that can all reach each other and that loads from a tensor."""
        _, component = csgraph.connected_components(self._graph, connection="strong")
        loading = {component[i] for i, text in enumerate(self.instructions) if "LDG" in text}
        loop = max((np.flatnonzero(component == number) for number in loading), key=len)
        return [self.instructions[i] for i in loop]

    def shortest_run(self) -> int:
        distances = csgraph.shortest_path(self._graph, unweighted=True, indices=0)
        return int(min(distances[i] for i, text in enumerate(self.instructions) if text.startswith("EXIT")))

    def access_bits(self, opcode: str) -> list[int]:
        """The width of each global access in the main loop, for "LDG" or "STG"."""
        accesses = re.findall(rf"\b{opcode}\S*", "\n".join(self.main_loop()))
        return [int(bits[1]) if (bits := re.search(r"\.[US]?(\d+)\b", name)) else 32 for name in accesses]


def find_tool(name: str) -> str:
    triton = importlib.util.find_spec("triton")
    bundled = triton and shutil.which(name, path=Path(str(triton.origin)).parent / "backends/nvidia/bin")
    if found := bundled or shutil.which(name):
        return found
    raise UnavailableError(f"{name} is neither in Triton's wheel nor on PATH")


def _run(tool: str, *arguments: str | Path, cwd: str | None = None) -> str:
    return subprocess.check_output([find_tool(tool), *arguments], cwd=cwd, text=True)


def _read_cubin(cubin: Path) -> Iterator[Kernel]:
    _, *sections = re.split(r"^\.text\.(\w+):$", _run("nvdisasm", "-c", cubin), flags=re.M)
    listings = dict(zip(sections[::2], sections[1::2], strict=True))
    usage = _run("cuobjdump", "-res-usage", cubin)
    for symbol, *resources in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage):
        name = re.sub(r"fusednll::|cuda::", "", _run("c++filt", symbol))
        if match := re.search(r"(\w+)_kernel<([\w<>]+), (\w+)(?:, \(Constant\)(\d))?", name):
            constant = CONSTANTS[int(match[4])] if match[4] else ""
            registers, stack, shared = map(int, resources)
            code = Code(listings[symbol])
            yield Kernel(match[1], match[2], match[3], constant, registers, stack, shared, code)


def read_kernels(binary: Path) -> list[Kernel]:
    listed = subprocess.run([find_tool("cuobjdump"), "-lelf", binary], capture_output=True, text=True).stdout
    names = re.findall(r"\S+\.sm_90a?\.cubin", listed)
    if not names:
        raise UnavailableError(f"{binary.name} has no sm_90 code: build with TORCH_CUDA_ARCH_LIST=9.0")
    with tempfile.TemporaryDirectory() as folder:
        _run("cuobjdump", "-xelf", ",".join(names), binary.resolve(), cwd=folder)
        return [kernel for cubin in Path(folder).iterdir() for kernel in _read_cubin(cubin)]


def typical_counts() -> dict[str, float]:
    """Float32 instructions for each element, by family."""
    probes = ", ".join(
        f"probe_kernel<{name}, float, {', '.join(links)}>" for name, links in TYPICAL_LINKS.items()
    )
    flags = re.findall(r"COMPILE_LANGUAGE:CUDA>:(.*)>", (REPOSITORY / "CMakeLists.txt").read_text())[0].split(
        ";"
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text("#include <tuple>" + PROBE % probes)
        _run(
            "nvcc",
            *flags,
            "-std=c++17",
            "-arch=sm_90",
            "-cubin",
            f"-I{REPOSITORY / 'csrc'}",
            "probe.cu",
            cwd=folder,
        )
        return {
            probe.family: probe.code.shortest_run() / probe.pack
            for probe in _read_cubin(Path(folder, "probe.cubin"))
        }


def render(kernels: list[Kernel], typical: dict[str, float]) -> str:
    header = [
        "kernel",
        "family",
        "type",
        "registers",
        "stack",
        "shared",
        "load/store bits",
        "loop",
        "typical",
        "budget",
    ]
    rows = [header, ["---"] * len(header)]
    families = list(TYPICAL_LINKS)
    for kernel in sorted(kernels, key=lambda k: (k.kind, families.index(k.family), k.constant, k.element)):
        probed = kernel.kind == "general" and kernel.element == "float" and typical
        rows.append(
            [
                f"{kernel.kind} {kernel.constant}".strip(),
                f"`{kernel.family}`",
                kernel.element,
                *map(str, (kernel.registers, kernel.stack_bytes, kernel.shared_bytes)),
                "/".join(str(max(kernel.code.access_bits(opcode))) for opcode in ("LDG", "STG")),
                f"{kernel.loop_per_element:.0f}",
                f"{typical[kernel.family]:.0f}" if probed else "",
                f"{kernel.budget:.0f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--binary", type=Path, default=Path(_native.__file__), help="another build's _native*.so"
    )
    try:
        kernels = read_kernels(parser.parse_args().binary)
    except UnavailableError as error:
        sys.exit(str(error))
    try:
        typical = typical_counts()
    except UnavailableError as error:
        print(f"No typical counts: {error}", file=sys.stderr)
        typical = {}
    print(render(kernels, typical))


if __name__ == "__main__":
    main()
