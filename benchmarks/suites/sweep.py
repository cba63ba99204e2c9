"""Seeded random cases, ranked from the worst ratio to the best peer: a search for slow corners."""

import math
import random
from collections.abc import Sequence
from functools import partial

from benchmarks.random_problems import build_problem
from benchmarks.random_recipes import Recipe, draw_recipe
from benchmarks.suite import Options, Suite
from fusednll.bench.contest import Case, Contest
from fusednll.bench.measure import Result
from fusednll.bench.problem import COMPILE, EAGER, FORWARD, TRAINING
from fusednll.bench.report import markdown_table, our_names
from fusednll.bench.settings import Settings

_CASES, _QUICK_CASES = 40, 8
_MAX_ELEMENTS, _QUICK_MAX_ELEMENTS = 10**8, 10**6
_COMPILED = "inside a compiled step"
# Compiling takes most of a sweep's time, and below this size a compiled peer shows only its fixed cost.
# So one such case in four gets that peer, unless `--peers` names it.
_FIXED_COST_ELEMENTS = 1000

# Where fusednll may be slower than its best peer, and by how much.
_SMALL_FORWARD_ELEMENTS, _SMALL_FORWARD_SECONDS = 1 << 12, 10e-6
_COMPILED_FACTOR = 1.1


def _contest(recipe: Recipe, settings: Settings) -> Contest:
    return build_problem(recipe, settings.device).contest(settings.backends)


def _case(index: int, options: Options) -> Case:
    max_elements = options.max_elements or (_QUICK_MAX_ELEMENTS if options.quick else _MAX_ELEMENTS)
    recipe = draw_recipe(random.Random(f"{options.seed}/{index}"), max_elements)
    group = _COMPILED if recipe.compiled else TRAINING if recipe.backward else FORWARD
    is_spared = math.prod(recipe.shape) < _FIXED_COST_ELEMENTS and index % 4 != 0
    peers = (COMPILE,) if recipe.compiled else (EAGER,) if is_spared else (EAGER, COMPILE)
    return Case(group, f"#{index} {recipe}", recipe.shape, partial(_contest, recipe, options.settings), peers)


def _cases(options: Options) -> list[Case]:
    count = options.cases or (_QUICK_CASES if options.quick else _CASES)
    return [_case(index, options) for index in options.indices or range(count)]


def _verdict(result: Result, ours: str) -> str:
    if result.speedup(ours) >= 1:
        return ""
    limits = {name: score.timing.median for name, score in result.peers.items()}
    if result.group == _COMPILED and COMPILE in limits:
        limits[COMPILE] *= _COMPILED_FACTOR
    if result.group == FORWARD and result.elements < _SMALL_FORWARD_ELEMENTS and EAGER in limits:
        limits[EAGER] += _SMALL_FORWARD_SECONDS
    return "within allowance" if result.ours[ours].timing.median <= min(limits.values()) else "SLOWER"


def _ranking(results: Sequence[Result]) -> str:
    ours = our_names(results)[0]
    ranked = sorted((result for result in results if result.peers), key=lambda result: result.speedup(ours))
    rows = [[row.title, row.group, f"{row.speedup(ours):.2f}x", _verdict(row, ours)] for row in ranked]
    return markdown_table(["worst first", "group", "over the best peer", "verdict"], rows) if rows else ""


SUITE = Suite("Random cases, ranked by their ratio to the best peer", _cases, _ranking)
