"""Fused negative log-likelihood losses for PyTorch."""

from fusednll.backends.errors import check_errors
from fusednll.backends.selection import backend
from fusednll.core import threads  # noqa: F401  # Unfused losses use them too, and open no backend.
from fusednll.custom.distribution import family
from fusednll.distributions.categorical import Categorical
from fusednll.distributions.censored import Censored
from fusednll.distributions.fused import (
    Bernoulli,
    Beta,
    Exponential,
    Gamma,
    Laplace,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    VonMises,
    Weibull,
)
from fusednll.distributions.joint import Joint
from fusednll.distributions.mixture import Mixture
from fusednll.distributions.poisson_multinomial import PoissonMultinomial
from fusednll.distributions.wrappers import Affine, ZeroInflated
from fusednll.dropins import gaussian_nll_loss, poisson_nll_loss
from fusednll.evaluation.calibration import calibration_curve, calibration_error, central_interval, coverage
from fusednll.evaluation.scores import crps
from fusednll.explanation import explain
from fusednll.loss import nll, nll_by_output
from fusednll.modules import GaussianNLLLoss, LikelihoodLoss, PoissonNLLLoss
from fusednll.parameters import Exp, Sigmoid, Softmax, Softplus, chunk, unbind

__all__ = [
    "Affine",
    "Bernoulli",
    "Beta",
    "Categorical",
    "Censored",
    "Exp",
    "Exponential",
    "Gamma",
    "GaussianNLLLoss",
    "Joint",
    "Laplace",
    "LikelihoodLoss",
    "LogNormal",
    "Mixture",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "PoissonMultinomial",
    "PoissonNLLLoss",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "StudentT",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "backend",
    "calibration_curve",
    "calibration_error",
    "central_interval",
    "check_errors",
    "chunk",
    "coverage",
    "crps",
    "explain",
    "family",
    "gaussian_nll_loss",
    "nll",
    "nll_by_output",
    "poisson_nll_loss",
    "unbind",
]
