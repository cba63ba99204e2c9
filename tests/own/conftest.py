import pytest

from fusednll.backends.cpu import compiler
from tests.support.backends import KERNELS, REFERENCE
from tests.training.conftest import fresh_compiler  # noqa: F401

_BEST_CPU = KERNELS[0]


def _active(backend):
    if backend.name == "cpu" and (reason := compiler.obstacle()):
        pytest.skip(reason)
    with backend.active():
        yield backend


@pytest.fixture(params=KERNELS, ids=str)
def kernel(request):
    yield from _active(request.param)


@pytest.fixture(params=[_BEST_CPU, *[x for x in KERNELS if x.name != "cpu"], REFERENCE], ids=str)
def backend(request):
    """With one instruction set only, since each would compile."""
    yield from _active(request.param)
