"""A weighted choice among components of one family."""

# ruff: noqa: RUF012 (torch declares `arg_constraints` as a plain dict on the class)

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, TransformedDistribution, constraints
from typing_extensions import Self

from fusednll.backends.reference.rows import log_softmax
from fusednll.core.arguments import as_dim, require_tensor
from fusednll.core.shapes import with_dim, without_dim
from fusednll.distributions.censored import Censored
from fusednll.distributions.from_torch import fused_form
from fusednll.distributions.fusion import Fusion
from fusednll.distributions.poisson_multinomial import PoissonMultinomial
from fusednll.distributions.stand_ins import declared, has_bounds
from fusednll.distributions.wrapper_laws import MixtureLaw
from fusednll.distributions.wrappers import Affine, Wrapper, refuse_link, require_distribution
from fusednll.parameters import Part


class Mixture(Wrapper, MixtureLaw):
    """One of `components`, chosen with the probabilities `softmax(logits, dim)`.

    The components' batch and `logits` broadcast to a shape with a dimension `dim` that the target lacks.
    """

    word, _stand_ins = "mixture", {"logits": 0.0}
    arg_constraints = {"logits": constraints.real}

    def __init__(self, components: Distribution, logits: Tensor | Part, dim: int = -1) -> None:
        require_distribution(components, "components")
        if isinstance(components, PoissonMultinomial) and components.dim != -1:
            raise ValueError("components that are a PoissonMultinomial must have their event last, at dim=-1")
        refuse_link(logits, "logits")
        if type(logits) is not Part:
            require_tensor(logits, "logits")
        super().__init__(components, logits)
        rank = logits.rank if isinstance(logits, Part) else logits.ndim
        if not (type(dim) is int and -rank <= dim < 0):  # A batch's shape takes microseconds to find.
            dim = as_dim(dim, max(rank, len(components.batch_shape)), "the components and logits")
        self.dim, length = dim, logits.shape[dim] if rank >= -dim else 1
        if length == 0 or (length == 1 and self._components_shape()[dim] == 0):
            raise ValueError(f"a Mixture needs at least one component along dim={dim}")

    @property
    def components(self) -> Distribution:
        return self.base

    @property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        return self.log_weights()

    @property
    def probs(self) -> Tensor:
        """The components' weights, which add up to 1 along `dim`."""
        return self.logits.exp()

    def log_weights(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
        """It has an entry for each component, even where the logits were broadcast along `dim`."""
        logits = self._linked(dtype, device)[0].raw
        along = (self._components_shape()[self.dim], *[1] * (-1 - self.dim))
        return log_softmax(logits.expand(torch.broadcast_shapes(logits.shape, along)), self.dim)

    def _components_shape(self) -> torch.Size:
        return torch.broadcast_shapes(self.base.batch_shape, *self._shapes())

    @property
    def _batch_shape(self) -> torch.Size:  # type: ignore[override]
        return without_dim(self._components_shape(), self.dim)

    @property
    def _event_shape(self) -> torch.Size:  # type: ignore[override]
        return self.base.event_shape

    def _base_shape(self, batch_shape: torch.Size) -> torch.Size:
        sizes = list(batch_shape)
        sizes.insert(len(sizes) + self.dim + 1, self._components_shape()[self.dim])
        return torch.Size(sizes)

    def fusion(self, target: Tensor) -> Fusion | str:
        fusion = super().fusion(target)
        if isinstance(fusion, Fusion) and self.has_moved_supports():
            return "each component has a support of its own"
        return fusion

    def has_moved_supports(self) -> bool:
        """Whether an Affine gives each component its own. A kernel would refuse what only some can give."""
        inner: Any = self.base
        is_moved = False
        while isinstance(inner, (Wrapper, TransformedDistribution)):
            inner = fused_form(inner)
            if isinstance(inner, Wrapper):
                is_moved = is_moved or (isinstance(inner, Affine) and _varies(inner, self.dim))
                inner = inner.base
        if not is_moved or isinstance(inner, str):
            return False
        return (support := declared(inner, "support")) is not None and has_bounds(support)

    def own_fusion(self, target: Tensor) -> Fusion:
        _require_common_bounds(self.base, self.dim)
        return Fusion(self.word, self.raws, self.links, self.floors, (), self.dim)

    def target_for_base(self, target: Tensor) -> Tensor:
        return with_dim(target, self.dim - len(self.event_shape))

    def with_stand_ins(self, used: Tensor, of_base: Callable[[Distribution, Tensor], Distribution]) -> Self:
        return super().with_stand_ins(with_dim(used, self.dim), of_base)

    def _described_parameters(self) -> list[str]:
        return [*super()._described_parameters(), f"dim={self.dim}"]


def _require_common_bounds(components: Distribution, dim: int) -> None:
    """The loss would add one component's probability at its bound to another's density there."""
    if type(components) is Independent:
        _require_common_bounds(components.base_dist, dim - components.reinterpreted_batch_ndims)
    elif isinstance(components, Mixture):
        _require_common_bounds(components.base, dim if dim > components.dim else dim - 1)
    elif isinstance(components, Wrapper):
        if isinstance(components, Censored) and _varies(components, dim):
            raise ValueError(
                "a Mixture has a loss only if its components share their lower and upper bounds. "
                "Put Censored around the Mixture, not inside it"
            )
        _require_common_bounds(components.base, dim)


def _varies(wrapper: Wrapper, dim: int) -> bool:
    return any(len(shape) >= -dim and shape[dim] != 1 for shape in wrapper._shapes())
