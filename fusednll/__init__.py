"""Fused negative log-likelihood losses for PyTorch."""

import torch  # noqa: F401  # First, so that the native module shares torch's OpenMP runtime.

from fusednll.backends.errors import check_errors
from fusednll.backends.selection import backend
from fusednll.distributions.fused import (
    Exponential,
    Gamma,
    Laplace,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    VonMises,
)
from fusednll.dropins import gaussian_nll_loss, poisson_nll_loss
from fusednll.loss import nll
from fusednll.modules import GaussianNLLLoss, LikelihoodLoss, PoissonNLLLoss
from fusednll.parameters import Exp, Softplus, chunk, unbind

__all__ = [
    "Exp",
    "Exponential",
    "Gamma",
    "GaussianNLLLoss",
    "Laplace",
    "LikelihoodLoss",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "PoissonNLLLoss",
    "Softplus",
    "StudentT",
    "VonMises",
    "backend",
    "check_errors",
    "chunk",
    "gaussian_nll_loss",
    "nll",
    "poisson_nll_loss",
    "unbind",
]
