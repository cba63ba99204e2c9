"""A step allocates its gradients and little else."""

from unittest import mock

import pytest
import torch

from fusednll.bench.memory import peak_bytes
from tests.training.cases import COLUMNS, GAUSSIAN, REDUCED, gradients

MIB = 1 << 20


def test_a_gpu_allocators_rounding_is_not_counted():
    def statistics(requested):
        sizes = {"requested_bytes": requested, "allocated_bytes": -(-requested // MIB) * MIB}
        return {f"{name}.all.{when}": size for name, size in sizes.items() for when in ("current", "peak")}

    readings = mock.Mock(side_effect=[statistics(MIB), statistics(MIB + 100)])
    with mock.patch.multiple(torch.cuda, memory_stats=readings, reset_peak_memory_stats=mock.Mock()):
        assert peak_bytes(lambda: None, torch.device("cuda", 0)) == 100


@pytest.fixture
def real_kernel(each_kind):
    if each_kind.emulated or each_kind.name == "reference":
        pytest.skip("needs kernels that run at full speed")
    return each_kind


@pytest.mark.parametrize(
    ("count", "upstream"), [(1, 1.0), (1, 0.3), (2, 1.0)], ids=["hit", "miss", "two_passes"]
)
@pytest.mark.parametrize("case", REDUCED, ids=str)
def test_peak_extra_memory_is_the_gradients(real_kernel, case, count, upstream):
    # A value for each row stays within the allowance, and a float32 for each element would not.
    inputs = case.inputs(real_kernel.device, rows=3 * MIB // 2 // 4 // COLUMNS, dtype=torch.bfloat16)
    with real_kernel.passes(count), torch.autocast(real_kernel.device.type, torch.bfloat16):
        peak = peak_bytes(lambda: gradients(case.fused(*inputs), inputs, upstream), real_kernel.device)
    assert 0 <= peak - sum(x.nbytes for x in inputs[: case.learned]) <= MIB


def test_autograd_adopts_the_early_gradients_without_a_copy(real_kernel):
    inputs = GAUSSIAN.inputs(real_kernel.device, rows=MIB // COLUMNS)
    with real_kernel.passes(1):
        loss = GAUSSIAN.fused(*inputs)
    assert peak_bytes(loss.backward, real_kernel.device) <= MIB


def test_a_forward_without_gradients_holds_none(real_kernel):
    inputs = GAUSSIAN.inputs(real_kernel.device, rows=MIB // COLUMNS)
    with real_kernel.passes(1), torch.no_grad():
        assert peak_bytes(lambda: GAUSSIAN.fused(*inputs), real_kernel.device) <= MIB
