"""Survival after a heart transplant, where a third of the patients outlived the study.

For those, the recorded time is only a lower bound. Taking it for the time of death makes survival look
shorter than it is. The data are 69 patients of the Stanford programme, as statsmodels ships them (`heart`).
"""

import math

import torch
from common import minimise, parse_options, save
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.datasets import heart
from torch import Tensor

import fusednll as fn

parse_options(__doc__)
table = heart.load_pandas().data
days, age, has_died = (
    torch.tensor(table[column].to_numpy(float)) for column in ("survival", "age", "censors")
)
has_died = has_died.bool()


def lifetime(coefficients: Tensor, age: Tensor) -> fn.Weibull:
    log_scale, per_decade, log_shape = coefficients
    return fn.Weibull(fn.Exp(log_scale + per_decade * (age - 50) / 10), fn.Exp(log_shape))


def fit(upper: Tensor | None) -> Tensor:
    coefficients = torch.tensor([days.mean().log(), 0, 0], dtype=torch.float64, requires_grad=True)
    minimise(lambda: fn.nll(fn.Censored(lifetime(coefficients, age), upper=upper), days), [coefficients])
    return coefficients.detach()


end_of_study = torch.where(has_died, math.inf, days)
fits = {"censored": fit(end_of_study), "all taken as deaths": fit(None)}

figure = Figure(figsize=(11, 4), layout="constrained")
curves, by_age = figure.subplots(1, 2)
kaplan_meier = stats.ecdf(stats.CensoredData.right_censored(days.numpy(), ~has_died.numpy())).sf
kaplan_meier.plot(curves, color="black", label="Kaplan-Meier")
by_age.plot(age[has_died], days[has_died], "k.", label="died")
by_age.plot(age[~has_died], days[~has_died], "k^", fillstyle="none", label="alive when last seen")

times, ages = torch.linspace(0, 1800, 200), torch.linspace(19, 65, 50)
for name, coefficients in fits.items():
    patients = lifetime(coefficients, age)
    print(
        f"{name}: median at age 50 is {lifetime(coefficients, torch.tensor(50.0)).icdf(0.5):.0f} days, "
        f"calibration error {fn.calibration_error(fn.Censored(patients, upper=end_of_study), days):.3f}"
    )
    curves.plot(times, 1 - patients.cdf(times[:, None]).mean(-1), label=f"Weibull, {name}")
    by_age.plot(ages, lifetime(coefficients, ages).icdf(0.5), label=f"median, {name}")
quartiles = fn.central_interval(lifetime(fits["censored"], ages), 0.5)
by_age.fill_between(ages, *quartiles, color="C0", alpha=0.15, label="quartiles, censored")

curves.set(xlabel="days after the transplant", ylabel="share alive", xlim=(0, 1800), ylim=(0, 1))
curves.set_title("Stanford heart transplants")
by_age.set(xlabel="age at the transplant", ylabel="days", yscale="log", title="Survival by age")
curves.legend()
by_age.set_ylim(0.5, 3e5)
by_age.legend(loc="upper right", ncols=2, fontsize="small")
save(figure, "survival")
