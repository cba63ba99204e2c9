"""The checks of `python -m fusednll check` one by one, so that their kernels can compile side by side."""

import pytest

from fusednll.cli import selfcheck
from tests.support.backends import CPU, GPU, needs_gpu

LOSSES = {title: (loss, count) for title, loss, count in selfcheck._losses()}


@needs_gpu
@pytest.mark.parametrize("title", LOSSES)
@pytest.mark.parametrize("name", ["cuda", "triton"], ids="on_{}".format)
def test_gpu_passes_the_check(name, title):
    selfcheck._check(*LOSSES[title], name, GPU)


def test_the_cpu_passes_it_at_full_size():
    selfcheck._check(*LOSSES["nll of normal_std"], "cpu", CPU)
