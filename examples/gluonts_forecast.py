"""GluonTS's own feed-forward forecaster, with its Student-t output fused. Needs the extra `models`.

It forecasts two days of hourly temperatures, from NREL's TMY3 year for Greensboro, NC.
"""

import copy
import tempfile

import numpy as np
import pandas as pd
import torch
from common import hourly_weather, parse_options, save
from gluonts.torch import SimpleFeedForwardEstimator
from gluonts.torch.distributions import StudentTOutput
from matplotlib.figure import Figure
from steps import compare_steps, quiet_lightning
from torch import Tensor

import fusednll as fn


class FusedStudentTOutput(StudentTOutput):
    """GluonTS takes its loss, its samples and its quantiles from `distribution`."""

    @classmethod
    def domain_map(cls, *raws: Tensor) -> tuple[Tensor, ...]:
        return tuple(raw.squeeze(-1) for raw in raws)  # The kernel applies the links.

    def distribution(
        self, distr_args: tuple[Tensor, ...], loc: Tensor | None = None, scale: Tensor | None = None
    ) -> fn.Affine:
        raw_df, centre, raw_spread = distr_args
        standard = fn.StudentT(fn.Softplus(raw_df, floor=2.0), centre, fn.Softplus(raw_spread))
        return fn.Affine(standard, 0.0 if loc is None else loc, 1.0 if scale is None else scale)


CONTEXT, HORIZON, TRAINED_ON = 168, 48, 300 * 24
options = parse_options(__doc__)
quiet_lightning()
days, celsius = hourly_weather("temp_air")


def up_to(*ends: int) -> list[dict[str, object]]:
    return [{"start": pd.Period("2001-01-01", "h"), "target": celsius[:end].numpy()} for end in ends]


origins = range(TRAINED_ON, len(celsius) - HORIZON, HORIZON)
observed = torch.stack([celsius[origin : origin + HORIZON] for origin in origins])
networks, quantiles = {}, {}
for name, output in (("stock", StudentTOutput()), ("fusednll", FusedStudentTOutput())):
    torch.manual_seed(0)
    np.random.seed(0)  # GluonTS cuts its training windows with it.
    with tempfile.TemporaryDirectory() as checkpoints:
        trainer = {"max_epochs": 1 if options.small else 20, "default_root_dir": checkpoints}
        trainer |= {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
        estimator = SimpleFeedForwardEstimator(HORIZON, CONTEXT, distr_output=output, trainer_kwargs=trainer)
        predictor = estimator.train(up_to(TRAINED_ON)).to("cpu")
    networks[name] = predictor.prediction_net.model
    forecasts = list(predictor.predict(up_to(*origins)))
    quantiles[name] = torch.tensor(
        np.array([[each.quantile(q) for each in forecasts] for q in (0.1, 0.5, 0.9)])
    )
    lower, median, upper = quantiles[name]
    print(
        f"{name}: held-out error of the median {(median - observed).abs().mean():.4f} °C, "
        f"80% intervals cover {((lower <= observed) & (observed <= upper)).float().mean():.1%}"
    )
difference = (quantiles["stock"] - quantiles["fusednll"]).abs().max()
print(f"the two models' quantiles differ by at most {difference:.6f} °C")

windows = celsius[:TRAINED_ON].unfold(0, CONTEXT + HORIZON, 1)
for batch_size in (32, 1024):
    past, future = (
        each.contiguous() for each in windows[torch.randint(len(windows), (batch_size,))].split(CONTEXT, -1)
    )
    is_observed = torch.ones_like(future)
    compare_steps(
        f"GluonTS, {batch_size} windows by {HORIZON} hours",
        copy.deepcopy(networks),
        lambda network: network.loss(past, future, is_observed).mean(),  # noqa: B023
        seconds=0.1 if options.small else 10,
    )

figure = Figure(figsize=(9, 4), layout="constrained")
axes = figure.subplots()
shown, ahead = slice(TRAINED_ON - CONTEXT, TRAINED_ON + HORIZON), days[TRAINED_ON : TRAINED_ON + HORIZON]
axes.plot(days[shown], celsius[shown], "k.", markersize=3, label="observed")
axes.fill_between(ahead, lower[0], upper[0], alpha=0.3, label="fusednll, 80% interval")
axes.plot(ahead, median[0], label="fusednll, median")
axes.plot(ahead, quantiles["stock"][:, 0].T, "--", color="C1", label=["stock quantiles", None, None])
axes.set(xlabel="day of the year", ylabel="°C", title="A GluonTS forecast (Greensboro, NREL TMY3)")
figure.legend(loc="outside lower center", ncols=4)
save(figure, "gluonts_forecast")
