"""The law of a class's index."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusednll.laws.law import Law


class Categorical(Law):
    """The classes lie along the last dimension of `probs`, and count as 0, 1, 2 and so on."""

    has_atoms = is_count = True

    def __init__(self, probs: Tensor) -> None:
        super().__init__(probs.select(-1, 0))
        self.probs, self.classes = probs / probs.sum(-1, keepdim=True), probs.shape[-1]
        self._indices = torch.arange(self.classes, dtype=self.dtype, device=self.device)
        # Entry k + 1 of each is the tail at k, from -1 on. Each ends at exactly 1.
        lower, upper = _sums_before(probs), _sums_from(probs)
        self._tails = lower / lower[..., -1:], upper / upper[..., :1]

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.constant(0.0), self.constant(self.classes - 1)

    def _entry(self, table: Tensor, k: Tensor) -> Tensor:
        """Beyond either end of the table, that end's."""
        shape = torch.broadcast_shapes(k.shape, self.shape)
        index = k.detach().nan_to_num().clamp(0, table.shape[-1] - 1).long()
        entry = table.expand(*shape, -1).gather(-1, index.expand(shape).unsqueeze(-1)).squeeze(-1)
        return torch.where(k.isnan(), math.nan, entry)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._entry(self._tails[upper], y.floor() + 1)

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        return self.bounds()

    def crps(self, y: Tensor) -> Tensor:
        """The ranked probability score: whole steps from running totals, and then the one that y lies on."""
        lower, upper = (each[..., 1:] ** 2 for each in self._tails)
        inside = y.clamp(*self.bounds())
        k = inside.floor()
        whole = self._entry(_sums_before(lower), k) + self._entry(_sums_from(upper), k + 1)
        return whole + self._entry(upper, k).lerp(self._entry(lower, k), inside - k) + (y - inside).abs()

    def mean(self) -> Tensor:
        return (self.probs * self._indices).sum(-1)

    def mode(self) -> Tensor:
        largest, index = self.probs.max(-1)
        return torch.where(largest.isnan(), largest, index)

    def variance(self) -> Tensor:
        return (self.probs * (self._indices - self.mean().unsqueeze(-1)) ** 2).sum(-1)

    def stddev(self) -> Tensor:
        return self.variance().sqrt()

    def entropy(self) -> Tensor:
        return -(self.probs * torch.where(self.probs == 0, 1, self.probs).log()).sum(-1)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return self.quantile(1 - torch.rand(shape, dtype=self.dtype, device=self.device))


def _sums_before(x: Tensor) -> Tensor:
    """Entry k is the sum of those before k. There is one more than in x."""
    return pad(x.cumsum(-1), (1, 0))


def _sums_from(x: Tensor) -> Tensor:
    return _sums_before(x.flip(-1)).flip(-1)
