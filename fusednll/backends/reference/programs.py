"""Wrapped and row-normalising likelihoods, by their definitions. Nothing here reads a program's steps.

A name's first word picks a function, which asks for the losses of the rest of the name. A loss that belongs
to a whole row keeps the row's dimension, with a size of 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from fusednll.backends.reference import idle, rows
from fusednll.backends.reference.formulas import FORMULAS
from fusednll.backends.reference.parameter import Parameter, product
from fusednll.backends.reference.report import report_outsiders
from fusednll.core.call import Call, Operands, event_dim, fill_slots
from fusednll.families import FAMILIES


class Composer(NamedTuple):
    """`kept` is None for all. A dropped element's loss is some finite number."""

    call: Call
    evaluate: Callable[[Call, Operands, torch.dtype], Tensor]  # For a plain family.

    @property
    def along(self) -> int:
        assert self.call.along is not None
        return self.call.along

    def losses(self, name: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None) -> Tensor:
        word, _, inner = name.partition(".")
        if word not in _DEFINITIONS:
            return self.of_family(name, parameters, y, kept)

        def compute(*inputs: Tensor) -> Tensor:
            linked = [Parameter(raw, x.link, x.floor) for raw, x in zip(inputs, parameters, strict=False)]
            return _DEFINITIONS[word](self, inner, linked, inputs[-1], kept)

        event = event_dim(name, self.call.along)
        return idle.guarded(compute, [*[x.raw for x in parameters], y], event)

    def tails(
        self, name: str, parameters: Sequence[Parameter], side: Tensor, y: Tensor, kept: Tensor
    ) -> Tensor:
        """-log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1."""
        word, _, inner = name.partition(".")
        if word != "affine":
            return self.of_family(f"{name}_tail", [*parameters, _unlinked(side)], y, kept)
        z, scale = standardised(parameters[-2], parameters[-1], y, kept)
        return self.tails(inner, parameters[:-2], torch.where(scale.value < 0, -side, side), z, kept)

    def of_family(self, name: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None) -> Tensor:
        operands = fill_slots(name, (*[x.raw for x in parameters], y), mask=kept)
        return self.evaluate(self.call_of(name, parameters, y.dtype), operands, y.dtype)

    def call_of(self, name: str, parameters: Sequence[Parameter], dtype: torch.dtype) -> Call:
        return Call(
            name,
            dtype,
            "none",
            self.call.constant,
            options=(0.0,) * len(FAMILIES[name].options),
            links=tuple([x.link for x in parameters]),
            floors=tuple([x.floor for x in parameters]),
            reports=self.call.reports,
        )


def _validity(family: str, reports: bool, **values: Tensor) -> Tensor:
    """1, or NaN and an error where a value is outside the domain that a part of a program declares."""
    factor = torch.ones_like(next(iter(values.values())))
    for name, value in values.items():
        factor = torch.where(FAMILIES[family].domains[name].excludes(value), math.nan, factor)
    return factor + report_outsiders(family, values) if reports else factor


def _unlinked(x: Tensor) -> Parameter:
    return Parameter(x, "identity", 0.0)


def _or(x: Tensor, stand_in: float, kept: Tensor | None) -> Tensor:
    return x if kept is None else torch.where(kept, x, stand_in)


def _harmless(x: Parameter, stand_in: float, kept: Tensor | None) -> Parameter:
    return Parameter(_or(x.raw, stand_in, kept), x.link, x.floor)


def within(kept: Tensor | None, condition: Tensor) -> Tensor:
    return condition if kept is None else kept & condition


def _zero_inflated(
    composer: Composer, base: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None
) -> Tensor:
    is_possible = possible(y, _may_give_zero(base, parameters[:-1]))
    base_loss = composer.losses(base, parameters[:-1], y, within(kept, is_possible))
    return gated(_or(parameters[-1].raw, 0.0, kept), torch.where(is_possible, base_loss, math.inf), y == 0)


def possible(y: Tensor, may_give_zero: Tensor | bool) -> Tensor:
    """Where a base may have given y."""
    if isinstance(may_give_zero, Tensor):
        return (y != 0) | may_give_zero
    return torch.ones_like(y, dtype=torch.bool) if may_give_zero else y != 0


def gated(logits: Tensor, base_loss: Tensor, has_zero: Tensor) -> Tensor:
    """-log(gate + (1 - gate) p) of an event that `has_zero` in it, and -log((1 - gate) p) of any other."""
    by_base, by_gate = -softplus(logits, threshold=40) - base_loss, -softplus(-logits, threshold=40)
    either = rows.log_sum_exp(torch.stack(torch.broadcast_tensors(by_base, by_gate), -1), -1).squeeze(-1)
    return logits.detach() * 0 - torch.where(has_zero, either, by_base)


def _may_give_zero(name: str, parameters: Sequence[Parameter]) -> Tensor | bool:
    """Where 0 has a probability of its own."""
    word, _, inner = name.partition(".")
    if word == "censored":
        return (parameters[-2].raw == 0) | (parameters[-1].raw == 0)
    if word == "mixture":
        return _may_give_zero(inner, parameters[:-1])
    return word in ("zero_inflated", "given") or (not inner and FAMILIES[name].counts)


def standardised(
    loc: Parameter, scale: Parameter, y: Tensor, kept: Tensor | None
) -> tuple[Tensor, Parameter]:
    loc, scale = _harmless(loc, 0.0, kept), _harmless(scale, 1.0, kept)
    z = scale.dividing(_or(y, 1.0, kept) - loc.value)
    return z + loc.raw.detach() * 0 + scale.raw.detach() * 0, scale


def _affine(
    composer: Composer, base: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None
) -> Tensor:
    """-log(p((y - loc) / scale) / |scale|)"""
    z, scale = standardised(parameters[-2], parameters[-1], y, kept)
    return composer.losses(base, parameters[:-2], z, kept) + log_size(scale)


def log_size(scale: Parameter) -> Tensor:
    return scale.raw.abs().log() if scale.link == "identity" else scale.log()


def censoring(
    lower: Tensor, upper: Tensor, y: Tensor, kept: Tensor | None, reports: bool
) -> tuple[Tensor, ...]:
    """Where y is at or below `lower`, where it is not between the bounds, the bound there, and 1 or NaN."""
    lower, upper = _or(lower, -math.inf, kept), _or(upper, math.inf, kept)
    is_low, width = y <= lower, (upper - lower).detach()
    validity = torch.where(width == width, _validity("censored", reports, width=width), math.nan)
    return is_low, is_low | (y >= upper), torch.where(is_low, lower, upper), validity


def _censored(
    composer: Composer, base: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None
) -> Tensor:
    lower, upper = [x.raw for x in parameters[-2:]]
    is_low, is_hidden, bound, validity = censoring(lower, upper, y, kept, composer.call.reports)
    side = 1 - 2 * is_low.to(y.dtype)
    density = composer.losses(base, parameters[:-2], y, within(kept, ~is_hidden))
    tail = composer.tails(base, parameters[:-2], side, bound, within(kept, is_hidden))
    return torch.where(is_hidden, tail, density) * validity


def _mixture(
    composer: Composer, base: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None
) -> Tensor:
    components = composer.losses(base, parameters[:-1], y, kept)
    return mixed(_or(parameters[-1].raw, 0.0, kept), components, composer.along)


def mixed(logits: Tensor, losses: Tensor, dim: int) -> Tensor:
    """-log sum(softmax(logits) p)"""
    return -rows.log_sum_exp(rows.log_softmax(rows.along(logits, dim, [losses]), dim) - losses, dim)


def _categorical(
    composer: Composer, _: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None
) -> Tensor:
    dim, y = composer.along, _or(y, 0.0, kept)
    log_shares = rows.log_softmax(_or(parameters[0].raw, 0.0, kept), dim)
    classes = torch.arange(log_shares.shape[dim], device=y.device).view(-1, *[1] * (-1 - dim))
    is_chosen = classes == y
    is_beyond = (y.detach().floor() > classes).all(dim, keepdim=True)
    room = y.detach() * 0 - is_beyond.to(y.dtype)
    validity = _validity("class_index", composer.call.reports, room=room, target=y.detach())
    has_loss = (is_chosen & ~log_shares.isnan()).any(dim, keepdim=True)
    validity = torch.where(has_loss, validity + y * 0, math.nan)
    return -torch.where(is_chosen, log_shares, 0).sum(dim, keepdim=True) * validity


def _poisson_multinomial(
    composer: Composer, _: str, parameters: Sequence[Parameter], y: Tensor, kept: Tensor | None
) -> Tensor:
    """A multinomial is independent Poissons, given their total. That holds at any common factor of the rates.

    The factor here makes them add up to the count, so that nothing overflows and nothing large cancels.
    """
    dim, total_weight = composer.along, parameters[1].value
    rate, y = _harmless(parameters[0], 1.0, kept), _or(y, 1.0, kept)
    count = y.sum(dim, keepdim=True)
    log_total = rows.log_sum_exp(rate.log().detach(), dim)
    log_factor = torch.where(log_total == -math.inf, 0, count.detach().clamp(min=1).log() - log_total)
    factor = Parameter(log_factor, "exp", 0.0)
    total = _unlinked(product(rate, factor).sum(dim, keepdim=True))

    def poissons(exposure: Parameter) -> Tensor:
        return composer.of_family("poisson", [rate, exposure], y, kept).sum(dim, keepdim=True)

    no_exposure = _unlinked(torch.ones_like(count))
    of_total = FORMULAS["poisson"](composer.call_of("poisson", (), y.dtype), total, no_exposure, count)
    # Rates that have no weight may overflow.
    independent = poissons(Parameter(torch.where(total_weight == 0, log_factor, 0), "exp", 0.0))
    loss = (1 - total_weight) * (poissons(factor) - of_total) + total_weight * independent
    # A count at a rate of 0 makes several of those terms infinite.
    return torch.where(loss.isnan() & (independent == math.inf), independent, loss)


_DEFINITIONS = {
    "zero_inflated": _zero_inflated,
    "affine": _affine,
    "censored": _censored,
    "mixture": _mixture,
    "categorical": _categorical,
    "poisson_multinomial": _poisson_multinomial,
}
