"""Compiles a program's steps as one loop. csrc/python/joined_loops.h says when."""

from collections.abc import Sequence

from fusednll import _native
from fusednll.backends import selection
from fusednll.backends.cpu import compiler
from fusednll.custom.registry import family_header
from fusednll.programs.builder import StepKind


def load(words: Sequence[int], steps: Sequence[tuple[int, int]], instruction_set: str) -> int:
    """The address of its JoinedLoop, or 0. `words` are a JoinedKind, and each step is a kind and a number."""
    if compiler.obstacle():
        return 0  # The steps' own loops give the same bits, and a wheel needs no compiler.
    try:
        return compiler.load(_source(words, steps), instruction_set)
    except compiler.CompileError as error:
        selection.warn_once(f"fusednll runs a wrapped likelihood more slowly on the CPU, because {error}")
        return 0


def _source(words: Sequence[int], steps: Sequence[tuple[int, int]]) -> str:
    families = {number: _native.family_name(number) for kind, number in steps if kind == StepKind.FAMILY}
    codes = [
        f"families::{families[number]}" if kind == StepKind.FAMILY else f"stages::{_native.stages[number]}"
        for kind, number in steps
    ]
    headers = "\n".join(map(family_header, families.values()))
    return f"""#include "cpu/joined_loop.h"
#include "stages/all.h"
{headers}

namespace fusednll {{
constexpr auto kKind = from_integers<cpu::JoinedKind, {", ".join(map(str, words))}>;
extern "C" __attribute__((visibility("default"))) const auto fusednll_loops =
    &FUSEDNLL_ISA::joined_loop<kKind, {", ".join(codes)}>;
}}
"""
