import pytest
import torch

from tests.support.backends import KERNELS, REFERENCE
from tests.training.cases import CASES

_ONE_OF_EACH = [KERNELS[0], *[each for each in KERNELS if each.name != "cpu"], REFERENCE]


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture(params=_ONE_OF_EACH, ids=str)
def each_kind(request):
    """As `backend`, with one CPU instruction set only, for expensive tests that do not depend on it."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=[1, 2], ids=["one_pass", "two_passes"])
def passes(request, backend):
    with backend.passes(request.param):
        yield request.param


@pytest.fixture
def fresh_compiler():
    """No graph of an earlier test, or of an earlier run, stands in for the one under test."""
    torch.compiler.reset()  # Also imports the configurations.
    with (
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(fx_graph_cache=False, compile_threads=1),
    ):
        yield
