"""NVIDIA's driver library, on one GPU. csrc/gpu/driver.cpp makes the calls that each launch needs."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


class DriverError(RuntimeError):
    pass


class Driver:
    def __init__(self, index: int, library: Any = None) -> None:
        """The tests pass a `library` of their own."""
        self._library = library or ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)
        device = self._get(c_int, "cuDeviceGet", index)
        major, minor = (
            self._get(c_int, "cuDeviceGetAttribute", each, device)
            for each in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        self.architecture = 10 * major + minor
        self.context = self._get(c_void_p, "cuDevicePrimaryCtxRetain", device)

    def address(self, name: str) -> int | None:
        return ctypes.cast(getattr(self._library, name), c_void_p).value

    def load_module(self, cubin: bytes) -> int:
        """The device's context is current, as it is for `function`."""
        return self._get(c_void_p, "cuModuleLoadData", cubin)

    def function(self, module: int, name: str) -> int:
        """Also puts its code on the GPU, which a lazy driver would otherwise leave until the first launch."""
        return self._get(c_void_p, "cuModuleGetFunction", c_void_p(module), name.encode())

    def _get(self, kind: Any, name: str, *arguments: Any) -> int:
        result = kind()
        self._call(name, byref(result), *arguments)
        return result.value

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p(b"")
            self._library.cuGetErrorString(status, byref(text))
            raise DriverError(f"{name} failed with error {status}: {(text.value or b'').decode()}")
