"""The wrappers' own terms, over the loss of any base. The gradient in that loss is the base's share."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import Parameter, Terms, Value, at_least, branch, fma, log, rarely, select
from fusednll.formulas.mathematics.logarithms import softplus
from fusednll.formulas.mathematics.ranges import out_of_range, xmul
from fusednll.formulas.mathematics.wide import narrow, wide


@family(is_part=True, from_steps=("base_loss",), finite_inputs=False)
def zero_inflated(base_loss: Parameter, logits: Parameter, y: Value) -> Terms:
    """With gate = sigmoid(logits), the base's way to y costs base_loss - log(1 - gate).

    A 0 has a second way, which costs -log(gate). The base's share of the two is sigmoid(lead), where
    lead = -logits - base_loss. The base's loss may be infinite, as it is behind a hurdle.
    """
    logit, is_zero = logits.value, y == 0
    gate = softplus(-abs(logit))
    lead = -logit - base_loss.raw
    odds = softplus(-abs(select(is_zero, lead, 0)))
    base_leads = (y != 0) | (lead > 0)
    cheaper = select(base_leads, at_least(logit, 0) + base_loss.raw, at_least(-logit, 0)) + gate.value
    loss = cheaper - select(is_zero, odds.value, 0)

    # The gradient in the logit is gate - (1 - share). The small ends are subtracted, whichever they are.
    lesser_share = select(is_zero, odds.slope, 0)
    share = select(base_leads, 1 - lesser_share, lesser_share)
    rest = select(base_leads, lesser_share, 1 - lesser_share)
    logit_gradient = select(logit < 0, gate.slope - rest, share - gate.slope)
    return Terms(fma(logits.raw, 0, loss), (share, logit_gradient * logits.slope, 0))


@family(
    is_part=True, from_steps=("base_loss", "base_slope", "z", "side"), finite_inputs=False, optional=("side",)
)
def affine(
    base_loss: Parameter,
    base_slope: Parameter,
    z: Parameter,
    loc: Parameter,
    scale: Parameter,
    side: Parameter,
    y: Value,
) -> Terms:
    """The base's loss at z = (y - loc) / scale, plus log |scale| unless it is a tail's, with a `side`."""
    log_scale = branch(scale.is_linked, scale.log, log(abs(scale.value)))
    loss = branch(side.is_present, base_loss.raw, base_loss.raw + log_scale)
    stretch = branch(side.is_present, 0, 1) - xmul(z.raw, base_slope.raw)
    pull = base_slope.raw * scale.inverse
    wide_pull = wide(base_slope.raw) / scale.wide.value
    loc_gradient, scale_gradient, y_gradient = rarely(
        out_of_range(abs(scale.value)) | out_of_range(abs(loc.slope)),
        (
            -narrow(wide_pull * loc.wide.slope),
            narrow(wide(stretch) * scale.wide.log_slope),
            narrow(wide_pull),
        ),
        (-pull * loc.slope, stretch * scale.log_slope, pull),
    )
    return Terms(loss, (1, 0, 0, loc_gradient, scale_gradient, 0, y_gradient))


@family(
    {"width": NON_NEGATIVE},
    is_part=True,
    from_steps=("density_loss", "tail_loss", "width"),
    finite_inputs=False,
    complaints={"width": "lower has entry/entries above upper"},
)
def censored(density_loss: Parameter, tail_loss: Parameter, width: Parameter, y: Value) -> Terms:
    """One of the two losses is 0. The width is upper - lower, and passes a NaN in either on."""
    loss = select(width.raw == width.raw, density_loss.raw + tail_loss.raw, width.raw)
    return Terms(loss, (1, 1, 0, 0))
