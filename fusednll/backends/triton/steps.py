"""Runs a pass's steps over a tuple of registers, each of which is a tile. passes.py describes them."""

import triton.language as tl

from fusednll.backends.triton.element import evaluate_tile
from fusednll.backends.triton.language import device_function, known
from fusednll.backends.triton.passes import NO_REGISTER
from fusednll.backends.triton.words import options_and_floors


@device_function
def _spread(kind: tl.constexpr, of_threads: tl.tensor) -> tl.tensor:
    """From a value for each thread to one for each element, in the order that whole_rows.py gives those."""
    packs = tl.broadcast_to(of_threads[None, :, None], (kind.pack // kind.piece, kind.threads, kind.piece))
    return tl.reshape(packs, (kind.tile,))


@device_function
def _fetch(kind: tl.constexpr, registers: tl.tuple, register: tl.constexpr, like: tl.tensor) -> tl.tensor:
    if register == NO_REGISTER:
        value = tl.full(like.shape, 1, kind.dtype)
    elif registers[register].shape[0] != like.shape[0]:
        value = _spread(kind, registers[register])
    else:
        value = registers[register]
    return value


@device_function
def _run_step(
    words: tl.tuple, kind: tl.constexpr, step: tl.constexpr, registers: tl.tuple, is_inside: tl.tensor
) -> tl.tuple:
    options, all_floors = options_and_floors(words, kind)
    floors: tl.tuple = ()
    for parameter in tl.static_range(len(step.floors)):
        floors += (all_floors[step.floors[parameter]],)
    values: tl.tuple = ()
    for slot in tl.static_range(len(step.sources)):
        values += (_fetch(kind, registers, known(step.sources[slot]), is_inside),)

    if step.rules is None:
        results = step.terms(values, options, floors)
    else:
        results = evaluate_tile(
            words, known(step.rules), known(step.terms), values, options, floors, is_inside
        )

    wanted: tl.tuple = ()
    for index in tl.static_range(len(step.wanted)):
        wanted += (results[step.wanted[index]],)
    return wanted


@device_function
def run_steps(
    words: tl.tuple, kind: tl.constexpr, steps: tl.constexpr, registers: tl.tuple, is_inside: tl.tensor
) -> tl.tuple:
    """Returns the registers with the results behind them, in the shape of `is_inside`."""
    for index in tl.static_range(len(steps.each)):
        registers += _run_step(words, kind, known(steps.each[index]), registers, is_inside)
    return registers


@device_function
def outputs_of(kind: tl.constexpr, own: tl.constexpr, registers: tl.tuple, is_inside: tl.tensor) -> tl.tuple:
    """A tile for each of the launch's outputs. Only those that the pass `own` yields mean anything."""
    outputs: tl.tuple = ()
    for output in tl.static_range(len(own.outputs)):
        outputs += (_fetch(kind, registers, known(own.outputs[output]), is_inside),)
    return outputs
