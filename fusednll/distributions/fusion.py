"""A distribution and its wrappers, laid out as the one call that computes their loss."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fusednll import programs
from fusednll.backends.reference.rows import log_softmax
from fusednll.core.call import Operands, Packing
from fusednll.core.internals import assume_constant_result
from fusednll.core.shapes import is_covered, with_dim
from fusednll.distributions.heads import Part, pack
from fusednll.engine.operands import dense
from fusednll.engine.weighted import Options, weighted_loss


class Report(NamedTuple):
    """What `nll` does with a distribution of ours."""

    family: str  # Of the last kernel call, which also masks and reduces.
    reasons: tuple[str, ...] = ()  # Why each part that is computed before it is not in that call.


@dataclass(slots=True)  # Quicker to make than a NamedTuple, and torch.compile needs no guards to make one.
class Fusion:
    family: str
    raws: tuple[Any, ...]
    links: tuple[str, ...]
    floors: tuple[float, ...]
    softmaxes: tuple[tuple[int, int], ...] = ()  # The slot and dimension of each that is not in `family` yet.
    along: int | None = None

    def operands_for_loss(self) -> tuple[Operands, Packing | None]:
        return pack(self.raws)

    def inside(self, own: "Fusion") -> "Fusion | str":
        """Under a wrapper, given as its word and its own parameters. Or else why that has no kernel."""
        family = f"{own.family}.{self.family}"
        if reason := obstacle(family):
            return reason
        raws, softmaxes, along = own.raws, own.softmaxes, self.along
        if along is not None:  # The wrapper's parameters have one value for each row.
            raws = tuple([for_rows(x.as_operand() if type(x) is Part else x, along) for x in raws])
            softmaxes = tuple([(slot, dim if dim > along else dim - 1) for slot, dim in softmaxes])
        if softmaxes:
            softmaxes = tuple([(slot + len(self.raws), dim) for slot, dim in softmaxes])
        return Fusion(
            family,
            self.raws + raws,
            self.links + own.links,
            self.floors + own.floors,
            self.softmaxes + softmaxes,
            own.along or along,
        )

    def loss(self, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options) -> Tensor:
        along = self.along
        if along is not None:
            if mask is not None or weight is not None:
                mask, weight = for_rows(mask, along), for_rows(weight, along)
            if self.family != "poisson_multinomial":
                target = for_rows(target, along)
        fusion = self._with_softmaxes_placed(target, weight) if self.softmaxes else self
        return weighted_loss(fusion, target, mask, weight, options)

    def report(self, target: Tensor) -> Report:
        fused, reasons = self._choose_softmax(target)
        family = self.family if fused is None else f"softmax{fused[0]}.{self.family}"
        return Report(family, tuple([f"a Softmax is computed by torch, because {x}" for x in reasons]))

    def _choose_softmax(self, target: Tensor) -> tuple[tuple[int, int] | None, list[str]]:
        """The one that the kernel takes, and why it does not take each of the others."""
        fused, reasons = None, []
        for slot, dim in self.softmaxes:
            reason = obstacle(f"softmax{slot}.{self.family}")
            if not reason and not _spans(self.raws[slot].shape, (*self.raws, target)):
                reason = "its raw value is broadcast, and so costs less to normalise before that"
            if not reason and fused is not None:
                reason = "the kernel has one already"
            if reason:
                reasons.append(reason)
            else:
                fused = slot, dim
        return fused, reasons

    def _with_softmaxes_placed(self, target: Tensor, weight: Tensor | None) -> "Fusion":
        fused, reasons = self._choose_softmax(target)
        raws, links = self.raws, self.links
        if reasons:
            in_double = any(is_double(x) for x in (*raws, target, weight))
            others = [each for each in self.softmaxes if each != fused]
            raws, links = normalised(raws, links, others, torch.float64 if in_double else torch.float32)
        if fused is None:
            return Fusion(self.family, raws, links, self.floors, (), self.along)
        slot, dim = fused
        links = (*links[:slot], "identity", *links[slot + 1 :])
        return Fusion(f"softmax{slot}.{self.family}", raws, links, self.floors, (), dim)


@assume_constant_result  # A compiler would not get through composing, nor through the cache.
def obstacle(family: str) -> str | None:
    return _cached_obstacle(family)


_cached_obstacle = functools.cache(programs.obstacle)


def for_rows(x: Any, along: int) -> Any:
    """What has one value for each row, as the engine takes it. Anything else is left to its checks."""
    return with_dim(dense(x), along) if isinstance(x, Tensor) else x


def normalised(
    raws: Sequence[Any], links: Sequence[str], softmaxes: Sequence[tuple[int, int]], dtype: torch.dtype
) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """The raw values and links, with each Softmax computed by torch, in at least `dtype`, as an Exp."""
    raws, links = list(raws), list(links)
    for slot, dim in softmaxes:
        x = dense(raws[slot].as_operand() if type(raws[slot]) is Part else raws[slot])
        raws[slot], links[slot] = log_softmax(x.to(torch.promote_types(x.dtype, dtype)), dim), "exp"
    return tuple(raws), tuple(links)


def _spans(shape: torch.Size, operands: Sequence[Any]) -> bool:
    """Whether a tensor of that shape has an entry of its own for each element."""
    for x in operands:  # noqa: SIM110 (a generator costs a microsecond)
        if isinstance(x, (Tensor, Part)) and not is_covered(x.shape, shape):
            return False
    return True


def is_double(x: Any) -> bool:
    x = x.head.tensor if type(x) is Part else x
    return isinstance(x, Tensor) and x.dtype is torch.float64
