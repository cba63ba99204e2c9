"""The drop-in losses from small to large, against eager torch and both ways of compiling it."""

from dataclasses import replace

import torch

from benchmarks.suite import Options, Rerun, Suite
from fusednll.bench.contest import Case
from fusednll.bench.dropins import DROP_INS, drop_in_case
from fusednll.bench.problem import TRAINING

_DTYPES = ("float32", "bfloat16")
_PLAIN_LOSSES = ("poisson", "gaussian")
_SIZES = (1 << 10, 10_007, 1 << 16, 1_000_003, 1 << 22, 1 << 24)
_GPU_SIZES = (1 << 10, 1 << 16, 1_000_003, 1 << 24, 1 << 26, 100_000_007, 1 << 28)


def _sizes(options: Options) -> tuple[int, ...]:
    if options.quick:
        return (1 << 10, 1_000_003, 1 << 26 if options.on_gpu else 1 << 24)
    return _GPU_SIZES if options.on_gpu else _SIZES


def _losses(options: Options) -> tuple[str, ...]:
    return _PLAIN_LOSSES if options.quick else tuple(DROP_INS)


def _cases(options: Options) -> list[Case]:
    settings, sizes = options.settings, _sizes(options)
    if options.on_gpu and not settings.backends:
        settings = replace(settings, backends=("triton",) if torch.version.hip else ("cuda", "triton"))
    # Compiling the peers takes most of a run, so a quick one times forward alone at one size.
    forward_sizes = sizes[-1:] if options.quick else sizes
    return [
        drop_in_case(loss, dtype, options.perturbed((size,)), backward, settings)
        for backward in (True, False)
        for loss in _losses(options)
        for dtype in _DTYPES
        for size in (sizes if backward else forward_sizes)
    ]


def _huge_page_cases(options: Options) -> list[Case]:
    """fusednll asks for huge pages for its large outputs. Here torch gives them to the peers too."""
    if options.on_gpu:
        return []
    shape = options.perturbed(_sizes(options)[-1:])
    return [
        replace(drop_in_case(loss, dtype, shape, True, options.settings), group=f"{TRAINING}, huge pages")
        for loss in _losses(options)
        for dtype in _DTYPES
    ]


SUITE = Suite(
    "The drop-in losses against eager and compiled torch",
    _cases,
    reruns=[Rerun(_huge_page_cases, {"THP_MEM_ALLOC_ENABLE": "1"})],
)
