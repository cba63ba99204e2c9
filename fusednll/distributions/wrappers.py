"""Distributions that are made of another: what they share, and the two simplest."""

# ruff: noqa: RUF012 (torch declares `arg_constraints` as a plain dict on the class)

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch import distributions as torchs
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from fusednll.core.shapes import fits
from fusednll.distributions.base import Likelihood
from fusednll.distributions.containers import tensors_in_torchs_classes
from fusednll.distributions.copies import copied
from fusednll.distributions.from_torch import fused_form
from fusednll.distributions.fusion import Fusion, Report, for_rows
from fusednll.distributions.wrapper_laws import AffineLaw, MixtureLaw, ZeroInflatedLaw
from fusednll.engine.weighted import Options
from fusednll.parameters import Link, Parameter, Part


@dataclass(init=False, repr=False, eq=False)
class Wrapper(Likelihood, only_a_base=True):
    """Holds `base` as it was given: ours, torch's or any other. `raws` are only the wrapper's own."""

    word: ClassVar[str]  # What it adds to the name of its base's family.
    adds_atoms: ClassVar[bool] = False  # Whether it gives some outcomes a probability of their own.
    _stand_ins: ClassVar[dict[str, float]]  # Its own parameters, and what a dropped element's become.
    _in_torchs_classes: list[Tensor] = tensors_in_torchs_classes(lambda self: [self.base])  # noqa: RUF009

    def __init__(self, base: Distribution, *parameters: Parameter) -> None:
        self.base = base
        self._hold(parameters)

    def _names(self) -> tuple[str, ...]:
        return tuple(self._stand_ins)

    def _own(self, slot: int) -> Tensor:
        """A parameter with its link applied. Not cached: optimisers edit parameters in place."""
        return self._linked()[slot].value

    @property
    def _batch_shape(self) -> torch.Size:  # type: ignore[override]
        return torch.broadcast_shapes(self.base.batch_shape, *self._shapes())

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:
        shape = torch.Size(batch_shape)
        if not fits(self.batch_shape, shape):
            raise ValueError(f"cannot expand {tuple(self.batch_shape)} to a batch_shape of {tuple(shape)}")
        return copied(self, base=self.base.expand(self._base_shape(shape)))

    def _base_shape(self, batch_shape: torch.Size) -> torch.Size:
        return batch_shape

    def own_fusion(self, target: Tensor) -> Fusion:
        """What it adds to its base's."""
        return Fusion(self.word, self.raws, self.links, self.floors, self._softmaxes)

    def target_for_base(self, target: Tensor) -> Tensor:
        """Its shape is what counts."""
        return target

    def fusion(self, target: Tensor) -> Fusion | str:
        base = fused_form(self.base)
        if isinstance(base, str):
            return base
        if not isinstance(base, Likelihood) or (base is not self.base and self.base.event_shape):
            return f"a kernel cannot wrap {type(self.base).__name__}"
        inner = base.fusion(target)
        fusion = inner if isinstance(inner, str) else inner.inside(self.own_fusion(target))
        if isinstance(fusion, str) and (turned := self._inside_mixture()) is not None:
            return turned.fusion(target)
        return fusion

    def _inside_mixture(self) -> "Wrapper | None":
        """Censoring or inflating a mixture is the same as doing so to each component, which is easier."""
        base: Any = fused_form(self.base)
        is_mixture = isinstance(base, MixtureLaw)  # Its own class needs this module.
        if not (self.adds_atoms and is_mixture) or base.has_moved_supports():
            return None
        raws = tuple([for_rows(x, base.dim) for x in self._operands()])
        return copied(base, base=copied(self, base=base.base, raws=raws))

    def compute_loss(
        self, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
    ) -> Tensor:
        fusion = self.fusion(target)
        if isinstance(fusion, Fusion):
            return fusion.loss(target, mask, weight, options)
        from fusednll.distributions import in_parts  # Late, since it needs `nll` and so all the rest.

        return in_parts.loss(self._inside_mixture() or self, target, mask, weight, options)

    def fusion_report(self, target: Tensor) -> Report:
        fusion = self.fusion(target)
        if isinstance(fusion, Fusion):
            return fusion.report(target)
        from fusednll.distributions import in_parts

        return in_parts.report(self._inside_mixture() or self, target, fusion)

    def with_stand_ins(self, used: Tensor, of_base: Callable[[Distribution, Tensor], Distribution]) -> Self:
        """A copy with harmless parameters where not `used`, which broadcasts with the batch.

        `of_base(base, used)` does the same for the base.
        """
        own = self.with_tensors(lambda x: x)
        raws = [
            torch.where(used, x, stand_in) if isinstance(x, Tensor) else x
            for x, stand_in in zip(own.raws, self._stand_ins.values(), strict=True)
        ]
        return copied(own, raws=tuple(raws), base=of_base(self.base, used))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(self.base), *self._described_parameters()])})"


def require_distribution(base: object, name: str) -> None:
    if not isinstance(base, Distribution):
        raise TypeError(f"{name} must be a Distribution, not {type(base).__name__}")


def require_scalar_outcomes(base: Distribution, wrapper: str) -> None:
    require_distribution(base, "base")
    if base.event_shape:
        raise ValueError(
            f"{wrapper} needs a base with scalar outcomes, but its event_shape is {tuple(base.event_shape)}. "
            "Put Independent around the wrapper, not inside it"
        )


def refuse_link(parameter: object, name: str) -> None:
    if isinstance(parameter, Link):
        raise TypeError(f"{name} takes no link, but got {type(parameter).__name__}: pass its raw value")


def has_atoms(distribution: Distribution) -> bool:
    """Whether some outcomes have a probability of their own, where others would have a density."""
    if isinstance(distribution, Wrapper):
        return distribution.adds_atoms or has_atoms(distribution.base)
    if isinstance(distribution, torchs.TransformedDistribution):  # Its support is the last transform's range.
        return has_atoms(distribution.base_dist)
    if isinstance(distribution, torchs.MixtureSameFamily):
        return has_atoms(distribution.component_distribution)
    try:
        support = distribution.support
        return support is not None and support.is_discrete
    except NotImplementedError:
        return False


class ZeroInflated(Wrapper, ZeroInflatedLaw):
    """An extra 0 with probability `sigmoid(logits)`.

    A base of counts may give 0 too. For a continuous one it is a hurdle, and the base never sees a 0.
    """

    word, _stand_ins = "zero_inflated", {"logits": 0.0}
    adds_atoms = True
    arg_constraints = {"logits": constraints.real}

    def __init__(self, base: Distribution, logits: Tensor | Part | float) -> None:
        require_scalar_outcomes(base, "ZeroInflated")
        refuse_link(logits, "logits")
        super().__init__(base, logits)

    @property
    def logits(self) -> Tensor:
        return self._own(0)

    @property
    def probs(self) -> Tensor:
        """Of the extra 0."""
        return self.logits.sigmoid()


class Affine(Wrapper, AffineLaw):
    """The distribution of `loc + scale * Y`, where Y has the continuous `base`. `scale` may be negative."""

    word, _stand_ins = "affine", {"loc": 0.0, "scale": 1.0}
    arg_constraints = {"loc": constraints.real, "scale": constraints.real}

    def __init__(self, base: Distribution, loc: Parameter = 0.0, scale: Parameter = 1.0) -> None:
        require_scalar_outcomes(base, "Affine")
        if has_atoms(base):
            raise ValueError(
                f"Affine needs a continuous base, but some outcomes of {type(base).__name__} have a "
                "probability of their own. Put ZeroInflated and Censored around Affine, not inside it"
            )
        super().__init__(base, loc, scale)
        if type(self.raws[1]) is float and self.raws[1] == 0:
            raise ValueError("scale must not be 0")

    @property
    def loc(self) -> Tensor:
        return self._own(0)

    @property
    def scale(self) -> Tensor:
        return self._own(1)
