"""Other block sizes for Triton's interpreter, whose own are so large that most tests fit into one."""

import contextlib
from unittest import mock

from fusednll.backends import selection


@contextlib.contextmanager
def interpreted_blocks(threads, steps):
    from fusednll.backends.triton.kernels import InterpretedKernels

    with mock.patch.multiple(InterpretedKernels, threads=threads, steps=steps):
        selection.forget()
        try:
            yield
        finally:
            selection.forget()
