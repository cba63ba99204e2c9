"""Fits two models to real data, then times a single-cell model and the drop-in losses against torch here."""

import single_cell
import torch
from common import doctor_visits, minimise, parse_options
from statsmodels.datasets import engel

import fusednll as fn
from fusednll.bench.dropins import drop_in_case
from fusednll.bench.measure import measure
from fusednll.bench.problem import COMPILE, EAGER
from fusednll.bench.report import render
from fusednll.bench.settings import Settings

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit_poisson() -> None:
    print("Poisson regression of doctor visits on nine covariates (RAND Health Insurance Experiment)")
    covariates, visits = (each.to(DEVICE) for each in doctor_visits())
    coefficients = covariates.new_zeros(covariates.shape[1], requires_grad=True)

    mean_loss = minimise(
        lambda: fn.poisson_nll_loss(covariates @ coefficients, visits, full=True), [coefficients]
    )
    print(f"  intercept {coefficients[0]:.6f}, summed NLL with Stirling {mean_loss * len(visits):.3f}")


def fit_gaussian() -> None:
    """Ernst Engel's household budgets, as statsmodels ships them (public domain)."""
    print("Gaussian regression of food spending on income, with a variance that grows with it (Engel)")
    table = engel.load_pandas().data / 1000
    income, food = (torch.tensor(table[name].to_numpy(), device=DEVICE) for name in ("income", "foodexp"))
    parameters = income.new_zeros(4, requires_grad=True)

    def loss() -> torch.Tensor:
        intercept, slope, log_std, power = parameters
        std = log_std.exp() * income**power
        return fn.gaussian_nll_loss(intercept + slope * income, food, std**2, full=True)

    mean_loss = minimise(loss, [parameters])
    _, slope, _, power = parameters.tolist()
    print(f"  slope {slope:.3f}, standard deviation grows as income^{power:.2f}, mean NLL {mean_loss:.3f}")


def time_losses(small: bool) -> None:
    settings = Settings(DEVICE, peers=(EAGER, COMPILE), seconds=0.05 if small else 0.5)
    # One size that runs from cache, and one at which memory holds back both sides.
    sizes = (1 << 12,) if small else (1 << 16, 1 << (26 if DEVICE.type == "cuda" else 22))
    results = []
    for loss in ("poisson",) if small else ("poisson", "gaussian"):
        print(f"Timing the {loss} drop-in, once torch.compile is ready", flush=True)
        results += [measure(drop_in_case(loss, "float32", (n,), True, settings), settings) for n in sizes]
    print(f"\n{render(results)}")


if __name__ == "__main__":
    options = parse_options(__doc__)
    fit_poisson()
    fit_gaussian()
    print()
    single_cell.compare(options.small, DEVICE)
    print()
    time_losses(options.small)
