"""The operators of torch's dispatcher that a user's function may use, in terms of the graph's operations.

Functions, methods, Python's operators and their in-place forms all arrive as one of these. Each takes the
arguments of its schema, with conditions as the numbers 0 and 1. Whatever chooses between values is written as
a `where`, with torch's gradient at ties, so that its untaken side cannot reach a gradient either.
"""

import math
from collections.abc import Callable
from functools import partial

from fusednll.custom.graph import Node, Term, apply, is_condition

add, sub, mul, div, neg = (partial(apply, name) for name in ("add", "sub", "mul", "div", "neg"))
lt, le, eq, both, either = (partial(apply, name) for name in ("lt", "le", "eq", "and", "or"))
exp, log, softplus, opposite = (partial(apply, name) for name in ("exp", "log", "softplus", "not"))


class Unsupported(Exception):
    """Its text says what the function used."""


def as_number(term: Term) -> Term:
    return apply("where", term, 1.0, 0.0) if is_condition(term) else term


def as_condition(term: Term) -> Term:
    if isinstance(term, Node) and term.operation == "where" and term.operands[1:] == (1.0, 0.0):
        return term.operands[0]
    return term if is_condition(term) else opposite(eq(term, 0.0))


def _where(condition: Term, if_true: Term, if_false: Term) -> Term:
    return apply("where", as_condition(condition), if_true, if_false)


def _is_nan(x: Term) -> Term:
    return opposite(eq(x, x))


def _is_infinite(x: Term) -> Term:
    return eq(apply("abs", x), math.inf)


def _logical(combine: Callable[..., Term]) -> Callable[..., Term]:
    return lambda *operands: combine(*map(as_condition, operands))


def _differ(a: Term, b: Term) -> Term:
    return both(either(a, b), opposite(both(a, b)))


def _divide(a: Term, b: Term, rounding_mode: str | None = None) -> Term:
    if rounding_mode is not None:
        raise Unsupported(f"div with rounding_mode={rounding_mode!r}")
    # As torch's own kernels do, unless float32 could not hold the reciprocal.
    return mul(a, 1 / b) if isinstance(b, float) and 1e-30 < abs(b) < 1e30 else div(a, b)


def _maximum(a: Term, b: Term) -> Term:
    return _sharing_ties(a, b, _where(either(lt(a, b), _is_nan(b)), b, a))


def _minimum(a: Term, b: Term) -> Term:
    return _sharing_ties(a, b, _where(either(lt(b, a), _is_nan(b)), b, a))


def _sharing_ties(a: Term, b: Term, otherwise: Term) -> Term:
    return _where(eq(a, b), add(mul(a, 0.5), mul(b, 0.5)), otherwise)


def _clamp(x: Term, min: Term | None = None, max: Term | None = None) -> Term:
    """As in torch 2.14, x has no gradient where it equals a bound that is a number."""
    if min is not None:
        x = _maximum(x, min) if isinstance(min, Node) else _where(either(le(x, min), _is_nan(min)), min, x)
    if max is not None:
        x = _minimum(x, max) if isinstance(max, Node) else _where(either(le(max, x), _is_nan(max)), max, x)
    return x


def _softplus(x: Term, beta: Term = 1.0, threshold: Term = 20.0) -> Term:
    scaled = mul(x, beta)
    return _where(lt(threshold, scaled), x, _divide(softplus(scaled), beta))


def _logaddexp(a: Term, b: Term) -> Term:
    larger, smaller = _where(lt(a, b), b, a), _where(lt(a, b), a, b)
    return add(larger, softplus(_where(both(eq(a, b), _is_infinite(a)), 0.0, sub(smaller, larger))))


def _times_logarithm(x: Term, y: Term, logarithm: Term) -> Term:
    """0 where x is, unless y is NaN. Where the logarithm is finite, x still gets it as its gradient."""
    is_finite = lt(apply("abs", logarithm), math.inf)
    return _where(both(both(eq(x, 0.0), opposite(is_finite)), eq(y, y)), 0.0, mul(x, logarithm))


def _logit(p: Term, eps: float | None = None) -> Term:
    p = p if eps is None else _clamp(p, eps, 1 - eps)
    return sub(log(p), apply("log1p", neg(p)))


def _bernoulli(
    logits: Term, y: Term, weight: Term | None = None, pos_weight: Term | None = None, reduction: Term = 1.0
) -> Term:
    if reduction != 0:
        raise Unsupported("binary_cross_entropy_with_logits without reduction='none'")
    share = 1.0 if pos_weight is None else add(mul(sub(pos_weight, 1.0), y), 1.0)
    loss = add(mul(sub(1.0, y), logits), mul(share, softplus(neg(logits))))
    return loss if weight is None else mul(loss, weight)


def _assign(x: Term, indices: list[Term], value: Term, accumulate: Term = 0.0) -> Term:
    """`x[condition] = value`. The tracer has made sure of the index."""
    return _where(indices[0], add(x, value) if accumulate else value, x)


_AS_THEY_ARE = (
    "neg",
    "abs",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sigmoid",
    "lgamma",
    "erf",
    "tanh",
    "sin",
    "cos",
)
OPERATORS: dict[str, Callable[..., Term]] = {
    **{name: partial(apply, name) for name in (*_AS_THEY_ARE, "mul", "pow", "lt", "le", "eq")},
    "add": lambda a, b, alpha=1.0: add(a, mul(b, alpha)),
    "sub": lambda a, b, alpha=1.0: sub(a, mul(b, alpha)),
    "rsub": lambda a, b, alpha=1.0: sub(b, mul(a, alpha)),
    "div": _divide,
    "addcmul": lambda x, a, b, value=1.0: add(x, mul(mul(a, b), value)),
    "addcdiv": lambda x, a, b, value=1.0: add(x, mul(div(a, b), value)),
    "lerp": lambda a, b, weight: add(a, mul(weight, sub(b, a))),
    "reciprocal": lambda x: div(1.0, x),
    "sqrt": lambda x: apply("pow", x, 0.5),
    "rsqrt": lambda x: apply("pow", x, -0.5),
    "exp2": lambda x: exp(mul(x, math.log(2))),
    "log2": lambda x: mul(log(x), 1 / math.log(2)),
    "log10": lambda x: mul(log(x), 1 / math.log(10)),
    "sinh": lambda x: mul(sub(apply("expm1", x), apply("expm1", neg(x))), 0.5),
    "cosh": lambda x: mul(add(exp(x), exp(neg(x))), 0.5),
    "tan": lambda x: div(apply("sin", x), apply("cos", x)),
    "softplus": _softplus,
    "log_sigmoid_forward": lambda x: neg(softplus(neg(x))),
    "logit": _logit,
    "logaddexp": _logaddexp,
    "xlogy": lambda x, y: _times_logarithm(x, y, log(y)),
    "special_xlog1py": lambda x, y: _times_logarithm(x, y, apply("log1p", y)),
    "special_log_ndtr": partial(apply, "log_ndtr"),
    "erfc": lambda x: mul(exp(apply("log_ndtr", mul(x, -math.sqrt(2)))), 2.0),
    "binary_cross_entropy_with_logits": _bernoulli,
    "gt": lambda a, b: lt(b, a),
    "ge": lambda a, b: le(b, a),
    "ne": lambda a, b: opposite(eq(a, b)),
    "isnan": _is_nan,
    "isinf": _is_infinite,
    **{f"{kind}_and": _logical(both) for kind in ("logical", "bitwise")},
    **{f"{kind}_or": _logical(either) for kind in ("logical", "bitwise")},
    **{f"{kind}_xor": _logical(_differ) for kind in ("logical", "bitwise")},
    **{f"{kind}_not": _logical(opposite) for kind in ("logical", "bitwise")},
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "index_put": _assign,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "maximum": _maximum,
    "minimum": _minimum,
    "relu": partial(_clamp, min=0.0),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: _clamp(x, min_val, max_val),
    **dict.fromkeys(("sign", "sgn"), lambda x: sub(as_number(lt(0.0, x)), as_number(lt(x, 0.0)))),
    "detach": partial(apply, "detach"),
    "fill": lambda x, value: value,
    "copy": lambda x, source, non_blocking=0.0: source,
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **layout: x),
}
