"""Not a likelihood: a loss that was computed elsewhere."""

from fusednll.families.declaration import family
from fusednll.formulas import Parameter, Terms, Value


@family(finite_inputs=False, is_short=True)
def given(loss: Parameter, y: Value) -> Terms:
    """The loss is the parameter itself.

    It lends masks, weights and reductions to other losses, and with a constant parameter it gives a mean's
    denominator.
    """
    return Terms(loss.value, (1, 0))
