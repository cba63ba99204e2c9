"""Builds fusednll._native with CMake and ninja. Neither torch nor a GPU is needed to build."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# sm_80 code also runs on sm_86 and sm_89. The driver compiles the PTX for anything newer than sm_90.
PORTABLE_ARCHITECTURES = "7.5 8.0 9.0+PTX"
NAMED_ARCHITECTURES = {
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}


def find_nvcc() -> str | None:
    """CUDA_HOME, when it is set, is the only place to look, as in torch's own extensions."""
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=Path(home, "bin"))
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def local_architectures(nvcc: str) -> str:
    """Those of this machine's GPUs, or nothing if there are none or this nvcc predates one of them."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    found = set(re.findall(r"^\d+\.\d$", subprocess.run(query, capture_output=True, text=True).stdout, re.M))
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    return " ".join(sorted(found)) if all(f"sm_{gpu.replace('.', '')}" in known for gpu in found) else ""


def cmake_architectures(torch_style: str) -> list[str]:
    """Turns "8.0;9.0+PTX" into ["80-real", "90"]."""
    names = " ".join(NAMED_ARCHITECTURES.get(name, name) for name in re.split(r"[;\s]+", torch_style))
    architectures = []
    for name in names.split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", name)
        if not match:
            raise ValueError(f"TORCH_CUDA_ARCH_LIST has {name!r}; expected entries such as 8.0 or 9.0+PTX")
        architectures.append(match[1] + match[2] + ("" if match[3] else "-real"))
    return architectures


def cuda_options() -> list[str]:
    nvcc = find_nvcc()
    if nvcc is None:
        return ["-DFUSEDNLL_CUDA_ARCHITECTURES="]
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip() or local_architectures(nvcc)
    architectures = ";".join(cmake_architectures(wanted or PORTABLE_ARCHITECTURES))
    return [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DFUSEDNLL_CUDA_ARCHITECTURES={architectures}"]


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # pip's build tools live in a new folder each time, so a cached configuration would point nowhere.
        configure = [
            *("cmake", "--fresh", "-S", str(Path(__file__).parent), "-B", self.build_temp, "-G", "Ninja"),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={Path(self.get_ext_fullpath(ext.name)).resolve().parent}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


if __name__ == "__main__":
    setup(ext_modules=[Extension("fusednll._native", sources=[])], cmdclass={"build_ext": CMakeBuild})
