"""Writes csrc/math/coefficients.h: `python tools/fit_polynomials.py`.

Each function is interpolated at Chebyshev nodes, which is close to the minimax fit, with the lowest degree
that meets its tolerance. The Triton kernels read the same tables through the native module.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
from numpy.polynomial.chebyshev import poly2cheb

HEADER = Path(__file__).parents[1] / "csrc" / "math" / "coefficients.h"
EPSILON = {"float": 2.0**-23, "double": 2.0**-52}
BESSEL_PIVOT = HAZARD_PIVOT = 4


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    function: Callable[[mp.mpf], mp.mpf]
    interval: tuple[float, float]
    tolerance: float  # Absolute, in machine epsilons.
    chebyshev: bool = False  # Keep that basis, because the powers' coefficients would cancel.


def of_reciprocal(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    """A function of x >= 1 as one of v = 2/x - 1. Centring keeps high-degree coefficients small."""
    return lambda v: function(2 / (v + 1))


def stirling(x: mp.mpf) -> mp.mpf:
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma(x: mp.mpf) -> mp.mpf:
    return x * (mp.digamma(x) - mp.log(x))


def half_step(x: mp.mpf) -> mp.mpf:
    return x * (mp.log(x) / 2 + mp.loggamma(x) - mp.loggamma(x + 0.5))


def half_step_slope(x: mp.mpf) -> mp.mpf:
    return x * x * (0.5 / x + mp.digamma(x) - mp.digamma(x + 0.5))


def bessel_log(x: mp.mpf) -> mp.mpf:
    k = BESSEL_PIVOT * (x - 1)
    return mp.log(mp.besseli(0, k)) - k + mp.log(x) / 2


def bessel_ratio(x: mp.mpf) -> mp.mpf:
    k = BESSEL_PIVOT * (x - 1)
    return x * (1 - mp.besseli(1, k) / mp.besseli(0, k))


def hazard(x: mp.mpf) -> mp.mpf:
    z = HAZARD_PIVOT * (x - 1)
    if z > 1e6:  # The difference would cancel.
        return x * (1 / z - 2 / z**3 + 10 / z**5)
    return x * (mp.npdf(z) / mp.ncdf(-z) - z)


CENTRED = (-1.0, 1.0)
FITS = [
    Fit("Exp", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, (-0.3467, 0.3466), 2),
    Fit("Log", "(f - log(1 + f)) / f^2", lambda f: (f - mp.log1p(f)) / f**2, (-0.25, 0.5), 0.8),
    Fit("Softplus", "log(1 + e) / e", lambda e: mp.log1p(e) / e, (0, 1), 0.8),
    Fit("SinPi", "sin(pi f) / f of f^2", lambda s: mp.sinpi(mp.sqrt(s)) / mp.sqrt(s), (0, 0.25), 0.5),
    Fit("CosPi", "cos(pi f) of f^2", lambda s: mp.cospi(mp.sqrt(s)), (0, 0.25), 0.5),
    Fit("Stirling", "x (lgamma(x) - Stirling's formula) of 2/x - 1", of_reciprocal(stirling), CENTRED, 0.5),
    Fit("Digamma", "x (digamma(x) - log x) of 2/x - 1", of_reciprocal(digamma), CENTRED, 0.5),
    Fit("HalfStep", "x log(sqrt(x) G(x) / G(x + 1/2)) of 2/x - 1", of_reciprocal(half_step), CENTRED, 0.5),
    Fit("HalfStepSlope", "x^2 d/dx of that logarithm", of_reciprocal(half_step_slope), CENTRED, 0.5),
    Fit(
        "BesselLog",
        "log(sqrt(x) I0(k) e^-k) of 2/x - 1, x = 1 + k/4",
        of_reciprocal(bessel_log),
        CENTRED,
        1,
        True,
    ),
    Fit("BesselRatio", "x (1 - I1(k) / I0(k)) of the same", of_reciprocal(bessel_ratio), CENTRED, 1, True),
    Fit(
        "Hazard",
        "x (the normal hazard at z, less z) of 2/x - 1, x = 1 + z/4",
        of_reciprocal(hazard),
        CENTRED,
        0.5,
    ),
    Fit("Erf", "erf(x) / x of x^2", lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s), (0, 1), 0.5),
]


def coefficients(fit: Fit, epsilon: float) -> list[float]:
    """Highest degree first."""
    for count in range(2, 64):
        polynomial, error = mp.chebyfit(inside(fit), fit.interval, count, error=True)
        if error < fit.tolerance * epsilon:
            if fit.chebyshev:
                polynomial = poly2cheb(polynomial[::-1])[::-1]
            return [float(c) for c in polynomial]
    raise ArithmeticError(f"{fit.name} does not converge")


def inside(fit: Fit) -> Callable[[mp.mpf], mp.mpf]:
    """Steps off the removable singularities at 0 and at the interval's ends."""
    middle = sum(fit.interval) / 2 + 0.01
    return lambda x: fit.function(x + (middle - x) * mp.mpf(10) ** -22)


def declaration(fit: Fit) -> str:
    tables = "".join(
        f"static constexpr double k{kind.title()}[] = {{{str(coefficients(fit, epsilon))[1:-1]}}};\n"
        for kind, epsilon in EPSILON.items()
    )
    low, high = fit.interval
    basis = ", in Chebyshev polynomials" if fit.chebyshev else ""
    return f"// {fit.meaning}, on [{low}, {high}]{basis}.\nstruct {fit.name} {{\n{tables}}};\n"


def main() -> None:
    mp.mp.dps = 90
    names = " \\\n  ".join(f"X({fit.name})" for fit in FITS)
    HEADER.write_text(
        "// Written by tools/fit_polynomials.py. Coefficients run from the highest degree down.\n"
        "#pragma once\n\nnamespace fusednll::polynomials {\n\n"
        + "\n".join(map(declaration, FITS))
        # clang-format would break this macro differently each time.
        + f"\n// clang-format off\n#define FUSEDNLL_POLYNOMIALS(X) \\\n  {names}\n// clang-format on\n"
        + "\n}  // namespace fusednll::polynomials\n"
    )
    subprocess.run(["clang-format", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
