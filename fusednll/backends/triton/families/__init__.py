"""One function for each family, under the family's name. The headers in csrc/families derive them.

Each takes the tuple of parameters, the target, the family's one float option and the `Formula`. It returns
the loss, then its derivative in each parameter's raw value, then in the target. It computes them all, and
the compiler drops those that are not wanted.
"""

from fusednll.backends.triton.families.dropins import (
    gaussian_nll,
    poisson_nll_log_input,
    poisson_nll_rate_input,
)
from fusednll.backends.triton.families.exponential import exponential
from fusednll.backends.triton.families.gamma import gamma
from fusednll.backends.triton.families.given import given
from fusednll.backends.triton.families.laplace import laplace
from fusednll.backends.triton.families.negative_binomial import negative_binomial
from fusednll.backends.triton.families.normal import normal_std, normal_var
from fusednll.backends.triton.families.poisson import poisson
from fusednll.backends.triton.families.student_t import student_t
from fusednll.backends.triton.families.von_mises import von_mises

__all__ = [
    "exponential",
    "gamma",
    "gaussian_nll",
    "given",
    "laplace",
    "negative_binomial",
    "normal_std",
    "normal_var",
    "poisson",
    "poisson_nll_log_input",
    "poisson_nll_rate_input",
    "student_t",
    "von_mises",
]
