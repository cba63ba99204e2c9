"""The ways a tensor's values may lie in memory."""

import math
import random
from collections.abc import Callable

import torch
from torch import Tensor

_SHORT_SIZES = (2, 3, 5, 8, 17)


def _permuted(values: Tensor) -> Tensor:
    return values.transpose(0, -1).contiguous().transpose(0, -1)


def _sliced(values: Tensor) -> Tensor:
    """The leading half of each row of a wider tensor."""
    return torch.cat([values, values], dim=-1)[..., : values.shape[-1]]


def _strided(values: Tensor) -> Tensor:
    return torch.stack([values, values], dim=-1)[..., 0]


def _misaligned(values: Tensor) -> Tensor:
    return values.new_empty(values.numel() + 1)[1:].view(values.shape).copy_(values)


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": Tensor.contiguous,
    "permuted": _permuted,
    "channels-last": lambda values: values.contiguous(memory_format=torch.channels_last),
    "sliced": _sliced,
    "short-rows": _sliced,
    "strided": _strided,
    "misaligned": _misaligned,
}


def draw_shape(rng: random.Random, elements: int, layout: str, spare_dims: int = 0) -> tuple[int, ...]:
    """A shape of at most `elements` elements, which suits the layout once it gains `spare_dims`."""
    rank = (4 if layout == "channels-last" else rng.choice((2, 3))) - spare_dims
    sizes = [min(rng.choice(_SHORT_SIZES), elements)] if layout == "short-rows" else []
    while len(sizes) < rank - 1:
        even_share = (elements // math.prod(sizes)) ** (1 / (rank - len(sizes)))
        sizes.append(int(even_share ** rng.uniform(0.6, 1.4)))
    return (elements // math.prod(sizes), *reversed(sizes))


def draw_rows(rng: random.Random, elements: int, layout: str, longest: int) -> tuple[tuple[int, ...], int]:
    """Such a shape, and a dimension of it to normalise along, counted from the end."""
    length = round(2 * (max(2, min(longest, elements // 4)) / 2) ** rng.random())
    others = draw_shape(rng, max(1, elements // length), layout, spare_dims=1)
    position = rng.choice((len(others), len(others), 1, rng.randrange(len(others))))
    return (*others[:position], length, *others[position:]), position - len(others) - 1
