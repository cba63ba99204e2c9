"""Stands in for libcuda: the functions that the backend calls, for one simulated H100."""

import contextlib
import ctypes
import functools
import gc
import itertools
import threading
import weakref
from collections import Counter
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass

import torch

from tests.simulator.machine import Kernel

_CONTEXT = 0xC0
_CAPABILITY = {75: 9, 76: 0}
_FAILED = 999
_INT, _HANDLE, _POINTER = POINTER(c_int), POINTER(c_uint64), POINTER(c_void_p)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int
    instructions: int  # Executed by the whole grid, counting 32 for each warp instruction.
    opcodes: Counter
    profile: list[int]


def _exported(*argument_types):
    """Marks a method as a driver function, whose exceptions become an error status and its text."""

    def mark(method):
        method.argument_types = argument_types
        return method

    return mark


def _tensors():
    return [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]


_earlier_tensors = []  # Weak references to those that `_tensors` no longer finds.


def _set_aside_the_heap():
    """Going through all of a test run's objects takes a quarter of a second, so each is looked at once."""
    gc.collect()
    _earlier_tensors[:] = [each for each in _earlier_tensors if each() is not None]
    _earlier_tensors.extend(map(weakref.ref, _tensors()))
    gc.freeze()


def _memory_of(tensors):
    ranges = set()
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            if tensor is not None and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
                with contextlib.suppress(RuntimeError):  # It may have no storage.
                    storage = tensor.untyped_storage()
                    ranges.add((storage.data_ptr(), storage.nbytes()))
    return [(address, size) for address, size in ranges if address and size]


def _elf_size(image):
    """The driver gets no length. A cubin ends with its table of program headers, or else that of sections."""
    programs, sections = (c_uint64 * 2).from_address(image + 0x20)
    program_size, program_count, section_size, section_count = (ctypes.c_uint16 * 4).from_address(
        image + 0x36
    )
    return max(programs + program_size * program_count, sections + section_size * section_count)


class SimulatedLibrary:
    """A kernel may touch only the memory of live tensors, and what the driver allocated."""

    def __init__(self, sample):
        _set_aside_the_heap()
        self.launches = []
        self._sample = sample
        self._modules, self._kernels, self._allocations = [None], [None], []
        self._contexts = threading.local()
        self._stream_order = threading.Lock()
        self._graph, self._capture_ids = None, itertools.count(1)
        self._error = ctypes.create_string_buffer(4096)
        for name, method in vars(SimulatedLibrary).items():
            if hasattr(method, "argument_types"):
                setattr(self, name, CFUNCTYPE(c_int, *method.argument_types)(self._with_status(method)))

    def defer(self, load):
        """A handle for the function that `load` returns, which is called at the first launch."""
        self._kernels.append(functools.cache(load))
        return len(self._kernels) - 1

    @contextlib.contextmanager
    def capturing(self):
        """Records launches without running them, as a graph does. Yields a function that replays them."""
        self._graph, self._capture_id = (graph := []), next(self._capture_ids)
        try:
            yield lambda: [self._run(*launch) for launch, _ in graph]
        finally:
            self._graph = None

    def _with_status(self, method):
        def function(*arguments):
            try:
                method(self, *arguments)
            except Exception as error:
                self._error.value = f"{type(error).__name__}: {error}".encode()[:4000]
                return _FAILED
            return 0

        return function

    def _context_stack(self):
        return vars(self._contexts).setdefault("stack", [])

    def _require_context(self):
        assert self._context_stack()[-1:] == [_CONTEXT], "no context is current"

    def _require_no_capture(self):
        self._require_context()
        assert self._graph is None, "not permitted while a graph is captured"

    def _run(self, kernel, blocks, threads, parameters):
        memory = _memory_of([*(each() for each in _earlier_tensors), *_tensors()])
        memory += [(ctypes.addressof(each), len(each)) for each in self._allocations]
        with self._stream_order:
            result = kernel.run(blocks, threads, parameters, memory, self._sample)
            self.launches.append(Launch(kernel, blocks, result.instructions, result.opcodes, result.profile))

    @_exported(c_uint)
    def cuInit(self, flags):
        assert flags == 0

    @_exported(c_int, _POINTER)
    def cuGetErrorString(self, status, text):
        text[0] = ctypes.addressof(self._error)

    @_exported(_INT, c_int)
    def cuDeviceGet(self, device, index):
        device[0] = index

    @_exported(_INT, c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = _CAPABILITY[attribute]

    @_exported(_POINTER, c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = _CONTEXT

    @_exported(_HANDLE)
    def cuCtxGetCurrent(self, context):
        context[0] = [0, *self._context_stack()][-1]

    @_exported(c_uint64)
    def cuCtxPushCurrent_v2(self, context):
        self._context_stack().append(context)

    @_exported(_HANDLE)
    def cuCtxPopCurrent_v2(self, context):
        context[0] = self._context_stack().pop()

    @_exported(_POINTER, c_void_p)
    def cuModuleLoadData(self, module, image):
        self._require_no_capture()
        self._modules.append(ctypes.string_at(image, _elf_size(image)))
        module[0] = len(self._modules) - 1

    @_exported(_POINTER, c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        self._require_no_capture()
        self._kernels.append(Kernel(self._modules[module], name.decode()))
        function[0] = len(self._kernels) - 1

    @_exported(c_uint64, _INT, _HANDLE, c_void_p, c_void_p, c_void_p)
    def cuStreamGetCaptureInfo_v2(self, stream, status, capture_id, *_):
        self._require_context()
        status[0] = self._graph is not None
        if status[0]:
            capture_id[0] = self._capture_id

    @_exported(c_uint64, _HANDLE)
    def cuStreamGetId(self, stream, stream_id):
        self._require_context()
        stream_id[0] = stream

    @_exported(_HANDLE, c_size_t)
    def cuMemAlloc_v2(self, address, size):
        self._require_no_capture()
        self._allocations.append(ctypes.create_string_buffer(b"\xff" * size, size))
        address[0] = ctypes.addressof(self._allocations[-1])

    @_exported(c_uint64, c_uint, c_size_t, c_uint64)
    def cuMemsetD32Async(self, address, value, count, stream):
        self._require_context()
        (c_uint * count).from_address(address)[:] = [value] * count

    @_exported(c_uint64, *[c_uint] * 7, c_uint64, _POINTER, c_void_p)
    def cuLaunchKernel(self, function, *arguments):
        blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, _, parameters, extra = arguments
        self._require_context()
        assert (grid_y, grid_z, block_y, block_z, shared_bytes, extra) == (1, 1, 1, 1, 0, None)
        kernel = self._kernels[function]
        if callable(kernel):
            kernel = self._kernels[kernel()]
        launch = kernel, blocks, threads, ctypes.string_at(parameters[0], kernel.parameter_bytes)
        if self._graph is None:
            self._run(*launch)
        else:  # A graph's memory pool keeps what its launches use.
            self._graph.append((launch, _tensors()))
