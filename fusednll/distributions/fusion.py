"""A distribution and its wrappers, laid out as the one call that computes their loss."""

from collections.abc import Sequence
from typing import Any

import torch

from fusednll.backends.reference.rows import log_softmax


def normalised(
    raws: Sequence[Any], links: Sequence[str], softmaxes: Sequence[tuple[int, int]], dtype: torch.dtype
) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """The raw values and links, with each Softmax computed by torch, in at least `dtype`, as an Exp."""
    raws, links = list(raws), list(links)
    for slot, dim in softmaxes:
        x = raws[slot]
        raws[slot], links[slot] = log_softmax(x.to(torch.promote_types(x.dtype, dtype)), dim), "exp"
    return tuple(raws), tuple(links)
