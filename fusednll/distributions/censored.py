"""Outcomes that are only known to lie beyond a bound."""

# ruff: noqa: RUF012 (torch declares `arg_constraints` as a plain dict on the class)

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from fusednll.core.arguments import rounded
from fusednll.distributions.fused import VonMises
from fusednll.distributions.fusion import Fusion
from fusednll.distributions.wrapper_laws import CensoredLaw
from fusednll.distributions.wrappers import Wrapper, refuse_link, require_scalar_outcomes
from fusednll.parameters import Part


class Censored(Wrapper, CensoredLaw):
    """The distribution of `Y.clamp(lower, upper)`, where Y has the distribution `base`.

    A target at or below `lower` costs -log P(Y <= lower), and one at or above `upper` -log P(Y >= upper).
    The bounds may be infinite: survival data has `upper=torch.where(event, math.inf, time)`.
    """

    word, _stand_ins = "censored", {"lower": -math.inf, "upper": math.inf}
    adds_atoms = True
    arg_constraints = {"lower": constraints.real, "upper": constraints.real}

    def __init__(
        self,
        base: Distribution,
        lower: Tensor | Part | float | None = None,
        upper: Tensor | Part | float | None = None,
    ) -> None:
        require_scalar_outcomes(base, "Censored")
        if _is_circular(base):
            raise ValueError("Censored needs a base with ordered outcomes, but angles lie on a circle")
        refuse_link(lower, "lower")
        refuse_link(upper, "upper")
        super().__init__(base, -math.inf if lower is None else lower, math.inf if upper is None else upper)
        low, high = self.raws
        if type(low) is float and type(high) is float and low > high:
            raise ValueError(f"lower must not exceed upper, but they are {low} and {high}")

    @property
    def lower(self) -> Tensor:
        return self._own(0)

    @property
    def upper(self) -> Tensor:
        return self._own(1)

    def own_fusion(self, target: Tensor) -> Fusion:
        """A number is rounded to the target's type, or a target that was clamped to it could miss it."""
        raws = self.raws
        if isinstance(target, Tensor):
            raws = tuple([rounded(x, target.dtype) if type(x) is float else x for x in raws])
        return Fusion(self.word, raws, self.links, self.floors)


def _is_circular(base: Distribution) -> bool:
    while isinstance(base, Wrapper):
        base = base.base
    return isinstance(base, (VonMises, torch.distributions.VonMises))
