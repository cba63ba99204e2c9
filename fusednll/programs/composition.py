"""From a program's name to its declaration, and to its steps in the native module."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from fusednll import _native
from fusednll.families import FAMILIES, Family
from fusednll.programs import layers, row_layers
from fusednll.programs.builder import Builder, Register
from fusednll.programs.layers import Layer, Unfusable
from fusednll.programs.stages import rows

_WRAPPERS: dict[str, Callable[[Layer], Layer]] = {
    "zero_inflated": layers.ZeroInflated,
    "affine": layers.Affine,
    "censored": layers.Censored,
    "mixture": row_layers.Mixture,
}
_STAND_ALONE: dict[str, Callable[[], Layer]] = {
    "categorical": row_layers.Categorical,
    "poisson_multinomial": row_layers.PoissonMultinomial,
}


@dataclass(frozen=True, eq=False)
class Program(Family):
    """`domains` has only what holds for the call's own operands."""

    has_rows: bool = False  # A call must say `along` which dimension they lie.
    has_event: bool = False  # A row is one outcome, with one loss.


def obstacle(name: str) -> str | None:
    """Why that nesting has no program, if it has none."""
    try:
        FAMILIES[name]
    except Unfusable as error:
        return str(error)
    return None


def _layer(name: str) -> Layer:
    word, _, inner = name.partition(".")
    if word in _STAND_ALONE:
        raise Unfusable(f"{word}'s kernel takes no wrapper")
    if not inner:
        return layers.Plain(word)
    if softmax := re.fullmatch(r"softmax(\d)", word):
        return row_layers.Softmax(_layer(inner), int(softmax[1]))
    return _WRAPPERS[word](_layer(inner))


def _compose(name: str) -> Program | None:
    if "." not in name and name not in _STAND_ALONE:
        return None
    layer = _STAND_ALONE[name]() if name in _STAND_ALONE else _layer(name)
    count, has_event = len(layer.parameters), layer.event_inputs is not None
    if count > _native.MAX_PARAMETERS:
        raise Unfusable(f"a kernel takes at most {_native.MAX_PARAMETERS} parameters")

    varying = count + 1 if layer.event_inputs is None else layer.event_inputs
    inputs = [Register(slot, link=slot, is_per_row=slot >= varying) for slot in range(count)]
    build = Builder(count, has_event)
    loss, gradients = layer.loss(build, [*inputs, Register(count, is_per_row=count >= varying)], None)
    # The engine sums the loss, and the gradients of what is broadcast, along the row.
    outputs = [build.stage(rows.once, build.position, x) if x.is_per_row else x for x in (loss, *gradients)]
    if not _native.define_program(name, count, has_event, build.steps, [x.number for x in outputs]):
        raise Unfusable("the wrappers are nested too deeply for one kernel")
    return Program(
        name,
        _no_formula,
        layer.parameters,
        layer.domains,
        layer.stand_ins,
        layer.options,
        layer.optional,
        counts=layer.counts,
        has_rows=layer.has_rows,
        has_event=has_event,
    )


def _no_formula() -> NoReturn:
    raise TypeError("a program has steps, and no formula of its own")


FAMILIES.composers.append(_compose)
