"""Makes a family of a definition's text, for every backend."""

import dataclasses
import functools
from typing import Any

from torch import Tensor

from fusednll import _native
from fusednll.backends.reference.formulas import FORMULAS
from fusednll.core.call import Call
from fusednll.custom.definition import from_text, name_of
from fusednll.custom.derivatives import terms_of
from fusednll.custom.guards import Guards
from fusednll.custom.replay import replay
from fusednll.families import FAMILIES, Family
from fusednll.families.declaration import NON_NEGATIVE, REAL
from fusednll.formulas import Terms
from fusednll.formulas.writers import cpp

_defined: dict[str, Family] = {}
FAMILIES.composers.append(_defined.get)


@functools.cache
def define(text: str) -> str:
    """Returns the name under which `FAMILIES` then has it."""
    domains, counts, loss = from_text(text)
    name, parameters, guards = name_of(text), tuple(domains)[:-1], Guards(loss)

    def formula(**inputs: Any) -> Terms:
        return terms_of(loss, guards, *inputs.values())

    def reference(call: Call, *inputs: Any) -> Tensor:
        return replay(loss, guards, inputs[:-1], inputs[-1])

    bounds = {each: domain for each, domain in domains.items() if domain != REAL} | {"weight": NON_NEGATIVE}
    stand_ins = {each: domain.stand_in for each, domain in domains.items()}
    _native.define_family(name, len(parameters))
    FORMULAS[name] = reference
    # The function decides what an infinity or a NaN gives: it may be a missing bound, on an untaken side.
    _defined[name] = Family(
        name, formula, parameters, bounds, stand_ins, finite_inputs=False, counts=counts, definition=text
    )
    return name


@functools.cache
def header(name: str) -> str:
    """Its C++, in which the parameters have names of our own making."""
    family = FAMILIES[name]
    safe = {each: f"p{slot}" for slot, each in enumerate(family.parameters)}
    renamed = dataclasses.replace(
        family,
        parameters=tuple(safe.values()),
        domains={safe.get(each, each): x for each, x in family.domains.items()},
        stand_ins={safe.get(each, each): x for each, x in family.stand_ins.items()},
    )
    return cpp.family_header(renamed).partition("#pragma once\n")[2]


def family_header(name: str) -> str:
    """The source that declares `fusednll::families::<name>`."""
    return header(name) if FAMILIES[name].definition else f'#include "families/{name}.h"'
