"""The families that have kernels. Each has a header in csrc/families, a Triton formula and a reference formula."""

from typing import NamedTuple


class Family(NamedTuple):
    parameters: tuple[str, ...]
    non_negative: tuple[str, ...]  # The inputs whose domain that is.
    drop_in: bool = False  # Follows torch on infinities and empty means, and has no links, mask or weight.
    finite_inputs: bool = True  # An infinite input makes the loss and its gradients NaN.
    traceable: bool = True  # The reference is cheap and does not cancel, so a compiler may use it instead.

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.parameters, "target")


FAMILIES = {
    "poisson_nll_log_input": Family(("input",), (), drop_in=True, finite_inputs=False),
    "poisson_nll_rate_input": Family(("input",), (), drop_in=True, finite_inputs=False),
    "gaussian_nll": Family(("input", "var"), ("var",), drop_in=True, finite_inputs=False),
    "given": Family(("loss",), (), finite_inputs=False),
    "poisson": Family(("rate", "exposure"), ("rate", "exposure", "target")),
    "normal_std": Family(("loc", "std"), ("std",)),
    "normal_var": Family(("loc", "var"), ("var",)),
    "laplace": Family(("loc", "scale"), ("scale",)),
    "exponential": Family(("rate",), ("rate", "target")),
    "gamma": Family(("concentration", "rate"), ("concentration", "rate", "target"), traceable=False),
    "von_mises": Family(("loc", "concentration"), ("concentration",), traceable=False),
    "student_t": Family(("df", "loc", "scale"), ("df", "scale"), traceable=False),
    "negative_binomial": Family(
        ("mean", "concentration", "exposure"),
        ("mean", "concentration", "exposure", "target"),
        traceable=False,
    ),
}
