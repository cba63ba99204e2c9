"""Gives CPU tensors the GPU backends' real way to the driver, which is a stub that runs nothing.

It lasts for the life of the process, which must not have loaded the real driver, nor interpret Triton.
"""

import ctypes
import subprocess
from pathlib import Path

import torch

from fusednll import _native
from fusednll.backends import cuda
from fusednll.backends import triton as triton_backend
from fusednll.backends.cuda.kernels import CudaKernels
from fusednll.backends.gpu.driver import Driver

_CPU = torch.device("cpu")


def install(directory: str | Path) -> ctypes.CDLL:
    """Builds the stub in `directory`. Returns the library, whose variables stub_driver.cpp describes."""
    import triton
    from triton.backends.nvidia.driver import CudaDriver

    from fusednll.backends.triton.kernels import TritonKernels

    path = Path(directory) / "libcuda.so.1"
    source = Path(__file__).with_suffix(".cpp")
    subprocess.run(
        ["c++", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", source, "-o", path], check=True
    )
    library = ctypes.CDLL(str(path))  # From now on, its name means this one.

    triton.knobs.nvidia.libcuda_path = str(directory)
    driver = CudaDriver()
    driver.get_current_device = lambda: 0  # It would ask torch for both.
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)

    cuda.obstacle = triton_backend.obstacle = lambda device: ""
    cuda.open = lambda device: _native.GpuBackend(CudaKernels(_CPU, Driver(0)))
    triton_backend.open = lambda device: _native.GpuBackend(TritonKernels(_CPU, Driver(0)))
    return library
