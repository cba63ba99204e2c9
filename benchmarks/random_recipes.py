"""Draws the description of a random case. No tensor is made here."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.compositions import ROWS, compose
from benchmarks.layouts import LAYOUTS, draw_rows, draw_shape
from benchmarks.likelihoods import FAMILIES, LINKS, Family
from benchmarks.own_families import OWN_FAMILIES
from fusednll.bench.dropins import DROP_INS

_MIN_ELEMENTS = 10
_CHANGING_SHAPES_ELEMENTS = range(100, 10**6)  # Enough for many shapes, too few to hide the planning.
_DTYPES = ("float32", "float32", "float32", "bfloat16", "bfloat16", "float16", "float64")
_FLOAT64_MAX_ELEMENTS = 2 * 10**7  # Eager torch's temporaries must fit in memory.
_LONGEST_ROW, _MOST_COMPONENTS = 50_000, 20

# Each kind's percentage of the draws, the losses to choose from, and their wrappers, innermost first.
_COUNTS = ("poisson", "negative-binomial")
_KINDS: tuple[tuple[int, tuple[str, ...], tuple[str, ...]], ...] = (
    (16, tuple(DROP_INS), ()),
    (8, ("poisson", "normal"), ()),
    (40, tuple(FAMILIES), ()),
    (3, ("bernoulli-of-sigmoid", "tobit"), ()),
    (3, _COUNTS, ("softmax",)),
    (2, _COUNTS, ("softmax", "zero-inflated")),
    (4, (*_COUNTS, "log-normal", "gamma"), ("zero-inflated",)),
    (4, ("normal", "laplace", "student-t"), ("affine",)),
    (4, ("normal", "log-normal", "laplace", "exponential", "weibull"), ("censored",)),
    (4, (*_COUNTS, "normal", "laplace", "log-normal", "student-t"), ("mixture",)),
    (8, tuple(ROWS), ()),
    (4, tuple(OWN_FAMILIES), ()),
)


@dataclass(frozen=True)
class Recipe:
    loss: str
    """A key of `DROP_INS` where there is no link, and otherwise a family that `compose` knows."""
    link: str | None
    interface: str
    """function, module, nll or log_prob."""
    options: dict[str, Any]
    """Keyword arguments of the loss."""
    operands: tuple[str, ...]
    """Which of mask and weight are passed."""
    dtype: str
    target_dtype: str
    layout: str
    """Of the parameters, and for channels-last of every operand."""
    shape: tuple[int, ...]
    backward: bool
    compiled: bool
    wrappers: tuple[str, ...] = ()
    row_dim: int | None = None
    """The dimension that is normalised along."""
    broadcast_shape: tuple[int, ...] | None = None
    """Of one parameter, which is then a learned float32 one."""
    broadcast_parameter: int = -1
    packed: bool = False
    """Whether the parameters are chunks of one head."""
    changing_shapes: bool = False

    @property
    def family(self) -> Family:
        return compose(self.loss, self.wrappers, self.row_dim or -1)

    def __str__(self) -> str:
        words = [
            self.interface,
            *reversed(self.wrappers),
            self.loss,
            f"along={self.row_dim}" if self.row_dim else None,
        ]
        words += [self.link if self.link and any(self.family.is_positive) else None]
        words += [f"{self.dtype}/{self.target_dtype}", self.layout]
        words += [*self.operands, *(f"{key}={value}" for key, value in self.options.items())]
        words += [
            f"parameter[{self.broadcast_parameter}]={self.broadcast_shape}" if self.broadcast_shape else None,
            "packed" if self.packed else None,
            "changing-shapes" if self.changing_shapes else None,
            "forward" if self.compiled and not self.backward else None,
        ]
        return " ".join(filter(None, words))


def draw_recipe(rng: random.Random, max_elements: int) -> Recipe:
    elements = int(math.exp(rng.uniform(math.log(min(_MIN_ELEMENTS, max_elements)), math.log(max_elements))))
    dtype = rng.choice([name for name in _DTYPES if name != "float64" or elements <= _FLOAT64_MAX_ELEMENTS])
    layout = "contiguous" if rng.random() < 0.3 else rng.choice(list(LAYOUTS))
    ((_, losses, wrappers),) = rng.choices(_KINDS, [kind[0] for kind in _KINDS])
    loss, is_drop_in = rng.choice(losses), losses == tuple(DROP_INS)
    interface = rng.choice(("function", "module") if is_drop_in else ("nll", "nll", "module", "log_prob"))
    takes_options = not is_drop_in and interface != "log_prob"
    row_dim = None
    if loss in ROWS or {"softmax", "mixture"} & set(wrappers):
        longest = _MOST_COMPONENTS if "mixture" in wrappers else _LONGEST_ROW
        shape, row_dim = draw_rows(rng, elements, layout, longest)
    else:
        shape = draw_shape(rng, elements, layout)
    recipe = Recipe(
        loss=loss,
        link=None if is_drop_in else rng.choice(list(LINKS)),
        interface=interface,
        options=_drop_in_options(rng, dtype)
        if is_drop_in
        else _nll_options(rng, loss, wrappers)
        if takes_options
        else {},
        operands=tuple(name for name in ("mask", "weight") if takes_options and rng.random() < 0.3),
        dtype=dtype,
        target_dtype=dtype,
        layout=layout,
        shape=shape,
        backward=rng.random() < 0.7,
        compiled=rng.random() < 0.15,
        wrappers=wrappers,
        row_dim=row_dim,
    )
    return _with_a_twist(rng, replace(recipe, target_dtype=rng.choice(_target_dtypes(recipe))))


def _target_dtypes(recipe: Recipe) -> tuple[str, ...]:
    if recipe.loss == "categorical":
        return ("int64",)
    are_counts = recipe.family.are_counts if recipe.link else recipe.loss.startswith("poisson")
    return (recipe.dtype, "float32", "int64", "uint8") if are_counts else (recipe.dtype, "float32")


def _drop_in_options(rng: random.Random, dtype: str) -> dict[str, Any]:
    # A drop-in returns its input's dtype, and a long float16 sum overflows it.
    reductions = ("mean", "mean", "none") if dtype == "float16" else ("mean", "mean", "none", "sum")
    return {"reduction": rng.choice(reductions)}


def _nll_options(rng: random.Random, family: str, wrappers: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {"reduction": rng.choice(("mean", "mean", "sum", "none"))}
    if options["reduction"] != "none" and rng.random() < 0.3:
        options["dim"] = rng.choice((0, -1, -1))
    if family not in ROWS and rng.random() < 0.15:
        options["ignore_nan"] = True
    if wrappers:
        return options
    if family == "poisson-multinomial":
        options["constant"] = rng.choice(("exact", "drop"))
    if family == "poisson":
        options["constant"] = rng.choice(("exact", "drop", "stirling"))
    if family == "normal":
        options["constant"] = rng.choice(("exact", "drop"))
        if rng.random() < 0.25:
            options["beta"] = 0.5
    return options


def _with_a_twist(rng: random.Random, recipe: Recipe) -> Recipe:
    """At most one of a broadcast parameter, a packed head and ever-changing shapes."""
    twist, shape = rng.random(), recipe.shape
    family = recipe.family if recipe.link else None
    count = len(family.is_positive) if family else 1
    shareable = count - (family.unshared if family else 0)
    if twist < 0.2 and shareable:
        per_row, per_column, scalar = (
            (*shape[:-1], 1),
            (*[1] * (len(shape) - 1), shape[-1]),
            (1,) * len(shape),
        )
        # Torch's Gaussian loss lets the variance broadcast along one dimension only.
        choices = [per_row] if recipe.loss == "gaussian" else [per_row, per_column, scalar]
        return replace(
            recipe, broadcast_shape=rng.choice(choices), broadcast_parameter=-1 - rng.randrange(shareable)
        )
    if twist < 0.35 and count > 1:
        return replace(recipe, packed=True)
    is_elementwise = not (recipe.row_dim or "affine" in recipe.wrappers or "dim" in recipe.options)
    if twist > 0.88 and is_elementwise and math.prod(shape) in _CHANGING_SHAPES_ELEMENTS:
        return replace(recipe, changing_shapes=True, layout="contiguous", compiled=False)
    return recipe
