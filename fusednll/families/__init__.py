"""The families that have kernels."""

from typing import Any

from fusednll.families.declaration import FAMILIES, NON_NEGATIVE, REAL, Family, Interval

__all__ = ["FAMILIES", "LIKELIHOODS", "Family", "Interval"]


def _declare(name: str, parameters: tuple[str, ...], bounded: tuple[str, ...], **traits: Any) -> None:
    domains = dict.fromkeys((*bounded, "weight"), NON_NEGATIVE)
    stand_ins = {each: domains.get(each, REAL).stand_in for each in (*parameters, "target")}
    FAMILIES[name] = Family(name, parameters, domains, stand_ins, **traits)


_DROP_IN: dict[str, Any] = {"drop_in": True, "finite_inputs": False, "traceable": True}
_declare("poisson_nll_log_input", ("input",), (), **_DROP_IN)
_declare("poisson_nll_rate_input", ("input",), (), options=("eps",), **_DROP_IN)
_declare("gaussian_nll", ("input", "var"), ("var",), options=("eps",), **_DROP_IN)
_declare("given", ("loss",), (), finite_inputs=False, traceable=True)
_declare(
    "poisson", ("rate", "exposure"), ("rate", "exposure", "target"), optional=("exposure",), traceable=True
)
_declare("normal_std", ("loc", "std"), ("std",), options=("beta",), traceable=True)
_declare("normal_var", ("loc", "var"), ("var",), options=("beta",), traceable=True)
_declare("laplace", ("loc", "scale"), ("scale",), traceable=True)
_declare("exponential", ("rate",), ("rate", "target"), traceable=True)
_declare("gamma", ("concentration", "rate"), ("concentration", "rate", "target"))
_declare("von_mises", ("loc", "concentration"), ("concentration",))
_declare("student_t", ("df", "loc", "scale"), ("df", "scale"))
_declare(
    "negative_binomial",
    ("mean", "concentration", "exposure"),
    ("mean", "concentration", "exposure", "target"),
    optional=("exposure",),
)

# Those that are a distribution's own. "given" only masks and reduces a loss that was computed elsewhere.
LIKELIHOODS = [name for name, family in FAMILIES.items() if not family.drop_in and name != "given"]
