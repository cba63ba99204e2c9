"""The von Mises distribution."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import (
    HUGE,
    LOG_2PI,
    Constant,
    Parameter,
    Terms,
    Value,
    branch,
    fma,
    rarely,
)
from fusednll.formulas.mathematics.circular import (
    HalfAngle,
    bessel_argument,
    bessel_ratio_shortfall,
    half_angle,
    log_scaled_i0,
)
from fusednll.formulas.mathematics.wide import HALF, narrow, select_wide, wide


@family({"concentration": NON_NEGATIVE})
def von_mises(loc: Parameter, concentration: Parameter, y: Value, constant: Constant) -> Terms:
    """log(2 pi I0(k)) - k cos(y - loc), with concentration k.

    Both terms grow like k, so k is taken out of each: k (1 - cos) = 2 k sin^2 of the half angle.
    """
    k = concentration.value
    half = half_angle(y - loc.value)
    twice_sine = 2 * half.sine
    versine, pull = twice_sine * half.sine, k * (twice_sine * half.cosine)
    u = bessel_argument(k)
    log_normaliser, mean_versine = log_scaled_i0(u), bessel_ratio_shortfall(u)
    usual = (
        fma(k, versine, log_normaliser),
        -pull * loc.slope,
        (versine - mean_versine) * concentration.slope,
        pull,
    )
    extreme = k > HUGE
    plain, *gradients = rarely(extreme, _overflowed(loc, concentration, y, half), usual)
    return Terms(branch(constant.is_exact, plain + LOG_2PI, plain), tuple(gradients))


def _overflowed(loc: Parameter, concentration: Parameter, y: Value, half: HalfAngle) -> tuple[Value, ...]:
    """The same in wide numbers. At such a k, I0(k) = exp(k) / sqrt(2 pi k)."""
    angle = wide(y) - loc.wide.value
    chord = select_wide(abs(y - loc.value) < 1e-9, angle, wide(2 * half.sine))
    pull = chord * concentration.wide.value * wide(half.cosine)
    misfit = narrow(HALF * chord * chord * concentration.wide.value)
    return (
        fma(-0.5, concentration.log + LOG_2PI, misfit),
        -narrow(pull * loc.wide.slope),
        (misfit - 0.5) * concentration.log_slope,
        narrow(pull),
    )
