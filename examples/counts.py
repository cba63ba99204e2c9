"""Poisson against negative binomial, on doctor visits from the RAND Health Insurance Experiment.

The counts vary far more than a Poisson allows. Both models predict like means, but only one gets the spread.
"""

import torch
from common import doctor_visits, minimise, parse_options, save
from matplotlib.figure import Figure

import fusednll as fn

options = parse_options(__doc__)
covariates, visits = doctor_visits()
if options.small:
    covariates, visits = covariates[::10], visits[::10]

coefficients = torch.zeros(covariates.shape[1], dtype=torch.float64, requires_grad=True)
log_concentration = torch.zeros((), dtype=torch.float64, requires_grad=True)
models = {
    "Poisson": lambda: fn.Poisson(fn.Exp(covariates @ coefficients)),
    "negative binomial": lambda: fn.NegativeBinomial(
        fn.Exp(covariates @ coefficients), fn.Exp(log_concentration)
    ),
}

figure = Figure(figsize=(10, 4), layout="constrained")
frequencies, calibration = figure.subplots(1, 2)
shown, probabilities = torch.arange(16), torch.linspace(0.01, 0.99, 50).tolist()
frequencies.bar(shown, visits.bincount()[shown] / len(visits), color="lightgrey", label="observed")
calibration.plot([0, 1], [0, 1], color="lightgrey", label="ideal")

for name, model in models.items():
    loss = minimise(lambda: fn.nll(model(), visits), [coefficients, log_concentration])  # noqa: B023
    with torch.no_grad():
        fitted = model()
    print(
        f"{name}: mean NLL {loss:.3f}, 90% intervals cover {fn.coverage(fitted, visits, 0.9):.1%}, "
        f"calibration error {fn.calibration_error(fitted, visits):.3f}"
    )
    frequencies.plot(shown, fitted.log_prob(shown[:, None]).detach().exp().mean(-1), "o-", label=name)
    calibration.plot(probabilities, fn.calibration_curve(fitted, visits, probabilities), label=name)

frequencies.set(xlabel="visits in a year", ylabel="share of people", title="Doctor visits (RAND HIE)")
calibration.set(xlabel="predicted quantile", ylabel="share of targets below it", title="Calibration")
frequencies.legend()
calibration.legend()
save(figure, "counts")
