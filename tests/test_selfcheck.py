"""The checks of `python -m fusednll check` one by one, so that their kernels can compile side by side."""

import pytest

from fusednll.cli import selfcheck
from tests.support.backends import GPU, needs_gpu

LOSSES = {title: (loss, count) for title, loss, count in selfcheck._losses()}


@needs_gpu
@pytest.mark.parametrize("title", LOSSES)
@pytest.mark.parametrize("name", ["cuda", "triton"], ids="on_{}".format)
def test_gpu_passes_the_check(name, title):
    selfcheck._check(*LOSSES[title], name, GPU)
