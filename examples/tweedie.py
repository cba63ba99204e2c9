"""A likelihood of your own: Tweedie regression of daily rainfall, checked against scikit-learn.

Most days are dry, and the wet ones are skewed. A Tweedie with a power between 1 and 2 has both. The first run
compiles its kernel, which takes a few seconds.
"""

import torch
from common import hourly_weather, minimise, parse_options, save
from matplotlib.figure import Figure
from sklearn.linear_model import TweedieRegressor
from torch import Tensor
from torch.distributions import constraints

import fusednll as fn

POWER = 1.5


@fn.family(mean=constraints.positive, y=constraints.nonnegative)
def Tweedie(mean: Tensor, y: Tensor) -> Tensor:
    """Without the terms in y alone, which have no closed form and no effect on the fit."""
    return mean ** (2 - POWER) / (2 - POWER) - y * mean ** (1 - POWER) / (1 - POWER)


parse_options(__doc__)
_, *hourly = hourly_weather(
    "Lprecip depth (mm)", "relative_humidity", "TotCld (tenths)", "pressure", "temp_air"
)
hourly_rain, *weather = (x.double().view(-1, 24) for x in hourly)
rain = hourly_rain.sum(1)
features = torch.stack([x.mean(1) for x in weather], dim=1)
features = (features - features.mean(0)) / features.std(0)

model = torch.nn.Linear(features.shape[1], 1, dtype=torch.float64)
minimise(lambda: fn.nll(Tweedie(fn.Exp(model(features).squeeze(1))), rain), model.parameters())
ours = torch.cat([model.bias, model.weight[0]]).detach()

peer = TweedieRegressor(power=POWER, alpha=0, link="log", solver="newton-cholesky", tol=1e-12)
peer.fit(features.numpy(), rain.numpy())
theirs = torch.tensor([peer.intercept_, *peer.coef_])

print(f"{len(rain)} days, of which {(rain == 0).double().mean():.0%} are dry")
for name, coefficients in (("fusednll", ours), ("scikit-learn", theirs)):
    print(f"{name:>12}:", *[f"{x:10.6f}" for x in coefficients])
print(f"largest difference {(ours - theirs).abs().max():.10f}")

predicted = model(features).squeeze(1).exp().detach()
groups = predicted.argsort().tensor_split(10)
figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
axes.bar(range(1, 11), [rain[days].mean() for days in groups], color="lightgrey", label="observed")
axes.plot(range(1, 11), [predicted[days].mean() for days in groups], "o-", label="Tweedie")
axes.set(xlabel="tenth of the days, by forecast", ylabel="mean daily rain", title="Rain in Greensboro, NC")
axes.legend()
save(figure, "tweedie")
