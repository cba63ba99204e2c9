"""Wind direction (von Mises) and speed (gamma), trained jointly on NREL's TMY3 year for Greensboro, NC.

A calm hour has no direction, and its speed of 0 has no gamma density, so both outputs mask it.
"""

import torch
from common import calendar_features, hourly_weather, parse_options, save
from matplotlib.figure import Figure

import fusednll as fn

options = parse_options(__doc__)
steps = 60 if options.small else 200
torch.manual_seed(0)

days, degrees, speed, *readings = hourly_weather(
    "wind_direction", "wind_speed", "temp_air", "temp_dew", "pressure"
)
weather = torch.stack(readings, dim=-1)
changes = weather - weather[(torch.arange(len(weather)) - 6).clamp(min=0)]  # Over the last six hours.
features = torch.cat([calendar_features(days), weather, changes], dim=-1)
features = (features - features.mean(0)) / features.std(0)
targets = {"direction": degrees.deg2rad(), "speed": speed}
every_fourth_week = days.long() // 7 % 4 == 0
training, held_out = (speed > 0) & ~every_fourth_week, (speed > 0) & every_fourth_week

network = torch.nn.Sequential(torch.nn.Linear(features.shape[1], 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))


def predict() -> fn.Joint:
    east, north, log_shape, log_mean = network(features).unbind(-1)
    return fn.Joint(
        # A vector's angle and length: unlike a raw angle, it can turn through north without a jump.
        direction=fn.VonMises(torch.atan2(east, north), torch.hypot(east, north)),
        speed=fn.Gamma(fn.Exp(log_shape), fn.Exp(log_shape - log_mean)),
    )


optimiser = torch.optim.AdamW(network.parameters(), lr=0.03, weight_decay=0.1)
history = []
for _ in range(steps):
    losses = fn.nll_by_output(predict(), targets, mask=training)
    optimiser.zero_grad()
    (losses["direction"] + losses["speed"]).backward()
    optimiser.step()
    history.append([loss.item() for loss in losses.values()])

with torch.no_grad():
    fitted = predict()
for name, loss in fn.nll_by_output(fitted, targets, mask=held_out).items():
    covered = fn.coverage(fitted[name], targets[name], 0.8, mask=held_out)
    print(f"{name}: held-out NLL {loss:.3f}, 80% intervals cover {covered:.0%}")

figure = Figure(figsize=(13, 4), layout="constrained")
curves, directions, speeds = figure.subplots(1, 3)
curves.plot(history, label=list(targets))
curves.set(xlabel="step", ylabel="training NLL", title="Wind (Greensboro, NREL TMY3)")
curves.legend()

week, mode = (days >= 56) & (days < 63), fitted.mode
directions.plot(days[week], mode["direction"][week].rad2deg() % 360, ".", label="mode")
directions.plot(days[week & held_out], degrees[week & held_out], "k.", label="observed")
directions.set(xlabel="day of the year", ylabel="degrees from north", title="Direction in a held-out week")
directions.set_ylim(-10, 430)
directions.legend(loc="upper center", ncols=2)

lower, upper = fn.central_interval(fitted["speed"], 0.8)
speeds.plot(days[week], mode["speed"][week], label="mode")
speeds.fill_between(days[week], lower[week], upper[week], alpha=0.3, label="80% interval")
speeds.plot(days[week & held_out], speed[week & held_out], "k.", label="observed")
speeds.set(xlabel="day of the year", ylabel="m/s", title="Speed in the same week")
speeds.legend(loc="upper right")
save(figure, "wind")
