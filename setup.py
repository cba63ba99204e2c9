"""Builds fusednll._native with CMake and ninja. Neither torch nor a GPU is needed to build."""

import os
import re
import shutil
import subprocess
import sys
import zlib
from collections.abc import Collection
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
# sm_80 code also runs on sm_86 and sm_89. For any other GPU, NVRTC compiles the same kernels at first use.
USUAL_ARCHITECTURES = "8.0 9.0"
NAMED_ARCHITECTURES = {
    "Turing": "7.5",
    "Ampere": "8.0",
    "Ada": "8.9",
    "Hopper": "9.0",
    "Blackwell": "10.0 12.0",
}
# What the build puts in the package besides the module, for compiling at first use.
BUILT_FOLDERS = ("backends/cpu/built", "backends/cuda/built")


def find_nvcc() -> str | None:
    """CUDA_HOME, when it is set, is the only place to look, as in torch's own extensions."""
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=Path(home, "bin"))
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def local_architectures() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return " ".join(
        re.findall(r"^\d+\.\d$", subprocess.run(query, capture_output=True, text=True).stdout, re.M)
    )


def architectures(torch_style: str, known: Collection[str]) -> list[str]:
    """Turns "7.0;8.0;9.0a+PTX" into ["80", "90"], without what is not among nvcc's `known` "sm_80", ..."""
    names = " ".join(NAMED_ARCHITECTURES.get(name, name) for name in re.findall(r"[\w.]+", torch_style))
    wanted = {major + minor for major, minor in re.findall(r"(\d+)\.(\d)", names)}
    return sorted(each for each in wanted if f"sm_{each}" in known)


def cuda_options() -> list[str]:
    nvcc = find_nvcc()
    if nvcc is None:
        return ["-DFUSEDNLL_NVCC="]
    wanted = (
        os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip() or local_architectures() or USUAL_ARCHITECTURES
    )
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    return [
        f"-DFUSEDNLL_NVCC={nvcc}",
        f"-DFUSEDNLL_CUDA_ARCHITECTURES={';'.join(architectures(wanted, known))}",
    ]


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # pip offers a new folder each time. One that lasts lets ninja rebuild only what changed.
        owner = zlib.crc32(f"{ROOT} {sys.executable} {os.environ.get('CXX')}".encode())
        folder = ROOT / "build" / f"cmake-{owner:08x}"
        configure = [
            *("cmake", "-S", str(ROOT), "-B", str(folder), "-G", "Ninja"),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={folder / 'products'}",
            f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}",  # pip's build tools move too.
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        subprocess.run(configure + cuda_options(), check=True)
        subprocess.run(["cmake", "--build", folder], check=True)

        package = Path(self.get_ext_fullpath(ext.name)).parent
        for built in BUILT_FOLDERS:
            shutil.rmtree(package / built, ignore_errors=True)
        shutil.copytree(folder / "products", package, dirs_exist_ok=True)

    def copy_extensions_to_source(self) -> None:
        """For an editable install."""
        super().copy_extensions_to_source()
        for built in BUILT_FOLDERS:
            shutil.rmtree(ROOT / "fusednll" / built, ignore_errors=True)
            shutil.copytree(Path(self.build_lib, "fusednll", built), ROOT / "fusednll" / built)


if __name__ == "__main__":
    setup(ext_modules=[Extension("fusednll._native", sources=[])], cmdclass={"build_ext": CMakeBuild})
