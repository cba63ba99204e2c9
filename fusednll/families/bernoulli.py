"""The Bernoulli distribution, by its log odds or by its probability. A target may be anywhere in [0, 1]."""

from fusednll.families.declaration import UNIT, family
from fusednll.formulas import HUGE, Parameter, Terms, Value, branch, fma, rarely, select
from fusednll.formulas.mathematics.logarithms import log1p, softplus
from fusednll.formulas.mathematics.ranges import xmul
from fusednll.formulas.mathematics.wide import narrow, wide


@family({"target": UNIT}, counts=True, is_short=True)
def bernoulli(logits: Parameter, y: Value) -> Terms:
    """y softplus(-x) + (1 - y) softplus(x), with x = logits.

    Both softpluses exceed softplus(-|x|) by 0 or |x|, so no term is negative and nothing cancels.
    """
    x = logits.value
    is_low, unlikely = x < 0, softplus(-abs(x))
    miss = select(is_low, y, 1 - y)  # The target's share in the less likely outcome.
    pull = select(is_low, unlikely.slope - miss, miss - unlikely.slope)
    usual = fma(miss, abs(x), unlikely.value), pull * logits.slope
    careful = narrow(wide(miss) * logits.wide.value), narrow(wide(miss) * logits.wide.slope)
    loss, gradient = branch(logits.is_linked, rarely(x > HUGE, careful, usual), usual)
    return Terms(loss, (gradient, -x))


@family({"probs": UNIT, "target": UNIT}, counts=True)
def bernoulli_probs(probs: Parameter, y: Value) -> Terms:
    """-y log p - (1 - y) log(1 - p). An outcome with no share in the target adds 0, even if it is impossible.

    A link that takes p above 1 gives NaN.
    """
    p, q, other = probs.value, 0 - probs.less_one, 1 - y  # Negating would give -0, and -inf below.
    log_p, log_q = probs.log, log1p(-p, q).value
    is_certain = (q == 0) & (other == 0)
    loss = -xmul(y, log_p) - select(is_certain, 0, other * log_q)
    push = select(is_certain, 0, other / q)
    # A probability that is given as it is may be 0, or so small that its reciprocal overflows.
    gradient = branch(
        probs.is_linked, fma(push, probs.slope, -y * probs.log_slope), push - select(y == 0, 0, y / p)
    )
    return Terms(loss, (gradient, log_q - log_p))
