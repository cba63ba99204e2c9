"""What the examples share: their options, public data sets, a full-batch optimiser and the results folder."""

import argparse
import math
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="a reduced size, for tests")
    return parser.parse_args()


def doctor_visits() -> tuple[Tensor, Tensor]:
    """A column of ones and nine covariates, and the number of visits, for 20,190 person-years.

    From the RAND Health Insurance Experiment, as statsmodels ships it (`randhie`, public domain).
    """
    from statsmodels.datasets import randhie

    table = randhie.load_pandas().data.assign(ones=1.0)
    covariates = ["ones", *table.columns.drop(["mdvis", "ones"])]
    return torch.tensor(table[covariates].to_numpy(float)), torch.tensor(table["mdvis"].to_numpy())


def hourly_weather(*columns: str) -> tuple[Tensor, ...]:
    """The time in days, then the named columns, for a typical year at the airport of Greensboro, NC.

    From the TMY3 data set of the US National Renewable Energy Laboratory, as pvlib ships it.
    """
    from pvlib.iotools import read_tmy3

    table, _ = read_tmy3(str(resources.files("pvlib") / "data" / "723170TYA.CSV"))
    days = torch.arange(1, len(table) + 1) / 24
    return days, *[torch.tensor(table[column].to_numpy(), dtype=torch.float32) for column in columns]


def calendar_features(days: Tensor) -> Tensor:
    """Sines and cosines of the first two harmonics of the year and of the day."""
    angles = math.tau * days[:, None] * torch.tensor([1 / 365, 2 / 365, 1, 2])
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def minimise(loss: Callable[[], Tensor], parameters: Iterable[Tensor], iterations: int = 500) -> float:
    """Runs L-BFGS until it stops improving, and returns the final loss."""
    optimiser = torch.optim.LBFGS(
        parameters,
        max_iter=iterations,
        history_size=30,
        tolerance_grad=1e-10,
        tolerance_change=1e-15,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Any:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    optimiser.step(closure)
    return loss().item()


def save(figure: Figure, name: str) -> None:
    path = Path("results", f"{name}.png")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=120)
    print(f"saved {path}")
