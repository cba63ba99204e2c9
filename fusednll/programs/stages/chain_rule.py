"""From the gradients of an inner family's loss to those of the whole."""

from fusednll.formulas import Value
from fusednll.formulas.mathematics.ranges import xmul
from fusednll.formulas.stages import stage


@stage("gradient")
def chained(share: Value, inner: Value) -> Value:
    """`share` is the gradient in the inner loss. Where it is 0, so is the result, whatever `inner` is."""
    return xmul(share, inner)


@stage("gradient")
def both_chained(share: Value, first: Value, second: Value) -> Value:
    return xmul(share, first + second)


@stage("total")
def added(first: Value, second: Value) -> Value:
    return first + second
