"""What the built CUDA kernels' sm_90 machine code must look like. No GPU is needed."""

from pathlib import Path

import pytest

from fusednll import _native
from tools import kernel_report


@pytest.fixture(scope="module")
def kernels():
    try:
        return kernel_report.read_kernels(Path(_native.__file__))
    except kernel_report.UnavailableError as error:
        pytest.skip(str(error))


def test_the_report_covers_every_family(kernels):
    families = {kernel.family for kernel in kernels}
    assert families == set(kernel_report.TYPICAL_LINKS)
    assert len(families) == len(_native.families)


def test_no_kernel_spills(kernels):
    assert [kernel for kernel in kernels if kernel.stack_bytes] == []


@pytest.mark.parametrize("opcode", ["LDG", "STG"])
def test_accesses_are_128_bits_wide(kernels, opcode):
    for kernel in kernels:
        widths = kernel.code.access_bits(opcode)
        assert (min if kernel.kind == "dense" else max)(widths) == 128, kernel


def test_plain_drop_ins_are_bound_by_memory(kernels):
    plain = [kernel for kernel in kernels if kernel.kind == "dense" and kernel.constant != "stirling"]
    assert {kernel.element for kernel in plain} == {"float", "BFloat16", "Half"}
    for kernel in plain:
        assert kernel.loop_per_element <= kernel.budget, kernel


def test_typical_links_follow_the_declarations():
    as_is, positive = "Link::kIdentity", "Link::kSoftplus"
    assert kernel_report.TYPICAL_LINKS["ClampedGaussian"] == [as_is, as_is]
    assert kernel_report.TYPICAL_LINKS["Normal<2>"] == [as_is, positive]
    assert kernel_report.TYPICAL_LINKS["StudentT"] == [positive, as_is, positive]
    assert kernel_report.TYPICAL_LINKS["NegativeBinomial"] == [positive, positive]
