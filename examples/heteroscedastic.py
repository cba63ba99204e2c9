"""A learned variance against plain MSE, on a year of hourly temperatures (NREL's TMY3, Greensboro, NC).

Winter varies far more than summer. MSE assumes one variance, so its intervals are wrong in both seasons.
"""

import torch
from common import calendar_features, hourly_weather, minimise, parse_options, save
from matplotlib.figure import Figure

import fusednll as fn

options = parse_options(__doc__)
iterations = 60 if options.small else 500
torch.manual_seed(0)

days, temperature = hourly_weather("temp_air")
features = calendar_features(days)
held_out = days.long() // 3 % 3 == 0  # Three days at a time, since neighbouring hours are much alike.
training = ~held_out

plain = torch.nn.Linear(features.shape[1], 1)
mse = minimise(
    lambda: (plain(features)[:, 0] - temperature)[training].square().mean(), plain.parameters(), iterations
)

network = torch.nn.Linear(features.shape[1], 2)


def predict() -> fn.Normal:
    loc, raw_std = fn.unbind(network(features))
    return fn.Normal(loc, std=fn.Softplus(raw_std, floor=0.1))


minimise(lambda: fn.nll(predict(), temperature, mask=training), network.parameters(), iterations)
with torch.no_grad():
    models = {"MSE": fn.Normal(plain(features)[:, 0], var=mse), "learned variance": predict()}

figure = Figure(figsize=(14, 4), layout="constrained")
intervals, by_season, calibration = figure.subplots(1, 3, width_ratios=(2, 1, 1))
noon, probabilities = slice(11, None, 24), torch.linspace(0.01, 0.99, 50).tolist()
season = (days.long() + 31) % 365 * 4 // 365
seasons = {
    name: held_out & (season == index) for index, name in enumerate(("winter", "spring", "summer", "autumn"))
}
intervals.plot(days[noon][held_out[noon]], temperature[noon][held_out[noon]], "k.", label="held out")
by_season.axhline(0.9, color="lightgrey")
calibration.plot([0, 1], [0, 1], color="lightgrey")

for (name, model), colour in zip(models.items(), ("C0", "C1"), strict=True):
    covered = [fn.coverage(model, temperature, 0.9, mask=mask).item() for mask in seasons.values()]
    # Season by season, since over the whole year too wide and too narrow would cancel.
    error = sum(fn.calibration_error(model, temperature, mask=mask).item() for mask in seasons.values()) / 4
    print(
        f"{name}: held-out NLL {fn.nll(model, temperature, mask=held_out):.3f}, "
        f"calibration error {error:.3f}, "
        f"90% intervals cover {covered[0]:.0%} in winter and {covered[2]:.0%} in summer"
    )
    lower, upper = fn.central_interval(model, 0.9)
    intervals.fill_between(days[noon], lower[noon], upper[noon], color=colour, alpha=0.3, label=name)
    by_season.plot(list(seasons), covered, "o-", color=colour)
    curve = fn.calibration_curve(model, temperature, probabilities, mask=seasons["summer"])
    calibration.plot(probabilities, curve, color=colour)

intervals.set(xlabel="day of the year", ylabel="°C at noon", title="90% intervals (Greensboro, NREL TMY3)")
by_season.set(ylabel="share inside the 90% interval", title="Held-out coverage")
calibration.set(xlabel="predicted quantile", ylabel="share below it", title="Held-out calibration in summer")
intervals.legend()
save(figure, "heteroscedastic")
