"""Distributions with no kernel: torch's, and those that `nll` has never seen."""

import torch
from torch import distributions as torchs
from torch.distributions import constraints

import fusednll as fn

UNCHECKED = {"validate_args": False}


class Rayleigh(torchs.Distribution):
    """A user's class that declares neither its support nor its parameters."""

    def __init__(self, scale):
        self.scale = scale
        super().__init__(scale.shape, **UNCHECKED)

    def sample(self):
        return torch.rand(self.batch_shape) + 0.5

    def log_prob(self, value):
        return (value / self.scale**2).log() - (value / self.scale) ** 2 / 2


class DeclaredRayleigh(Rayleigh):
    arg_constraints = {"scale": constraints.positive}  # noqa: RUF012
    support = constraints.positive


class Survival(torchs.Distribution):
    """A censored Weibull that counts its calls. A time of 0 has a finite loss, and no gradient."""

    def __init__(self, scale, shape, observed, calls):
        self.scale, self.shape, self.observed, self.calls = scale, shape, observed, calls
        super().__init__(scale.shape, **UNCHECKED)

    def log_prob(self, value):
        self.calls.append(None)
        hazard = (value / self.scale) ** self.shape
        return torch.where(self.observed > 0, (hazard * self.shape / value).log(), 0) - hazard


transformed = torchs.TransformedDistribution


# Each takes raw values of shape (batch, 3). Dropped NaN parameters are harmless to the first group.
PROTECTED = {
    "cauchy": lambda x: torchs.Cauchy(x[:, 0], x[:, 1] + 9, **UNCHECKED),
    "beta": lambda x: torchs.Beta(x[:, 0] + 9, x[:, 1] + 9, **UNCHECKED),
    "chi2": lambda x: torchs.Chi2(x[:, 0] + 9, **UNCHECKED),
    "bernoulli": lambda x: torchs.Bernoulli(logits=x[:, 0], **UNCHECKED),
    "binomial": lambda x: torchs.Binomial(5, logits=x[:, 0], **UNCHECKED),
    "uniform": lambda x: torchs.Uniform(x[:, 0] - 9, x[:, 1] + 9, **UNCHECKED),
    "log_normal": lambda x: torchs.LogNormal(x[:, 0], x[:, 1] / 9 + 1, **UNCHECKED),
    "half_normal": lambda x: torchs.HalfNormal(x[:, 0] + 9, **UNCHECKED),
    "wrapper_inside": lambda x: transformed(
        fn.Affine(fn.Mixture(fn.Normal(x, 1), x), x[:, 0], x[:, 1] + 9), torchs.SigmoidTransform()
    ),
    "dirichlet": lambda x: torchs.Dirichlet(x + 9, **UNCHECKED),
    "multivariate": lambda x: torchs.MultivariateNormal(x, scale_tril=(x + 9).diag_embed(), **UNCHECKED),
    "independent": lambda x: torchs.Independent(torchs.Normal(x, x[0] + 9, **UNCHECKED), 1),
    "independent_fused": lambda x: torchs.Independent(fn.Normal(x, std=fn.Exp(x[0])), 1),
    "mixture": lambda x: torchs.MixtureSameFamily(fn.Categorical(logits=x), fn.Gamma(fn.Exp(x, 1), 2.0)),
    "categorical": lambda x: fn.Categorical(logits=x),
    "declared": lambda x: DeclaredRayleigh(x[:, 0] + 9),
    "undeclared": lambda x: Rayleigh(x[:, 0] + 9),
    "categorical_probs": lambda x: fn.Categorical(x + 9),
    "weibull": lambda x: torchs.Weibull(x[:, 0] + 9, x[:, 1] / 9 + 2, **UNCHECKED),
    "kumaraswamy": lambda x: torchs.Kumaraswamy(x[:, 0] / 9 + 2, x[:, 1] / 9 + 2, **UNCHECKED),
    "pareto": lambda x: torchs.Pareto(x[:, 0] + 9, x[:, 1] + 9, **UNCHECKED),
    "gumbel": lambda x: torchs.Gumbel(x[:, 0], x[:, 1] + 9, **UNCHECKED),
    "affine": lambda x: transformed(torchs.Normal(x[0, 0], 1), torchs.AffineTransform(x[:, 0], x[:, 1] + 9)),
    "inverse": lambda x: transformed(
        fn.Laplace(x[0, 0], 1),
        torchs.ComposeTransform([torchs.AffineTransform(x[:, 0], x[:, 1] + 9).inv, torchs.ExpTransform()]),
    ),
    "shifted": lambda x: transformed(
        torchs.Exponential(x[:, 0] + 9, **UNCHECKED), torchs.AffineTransform(5, 1)
    ),
    "affine_event": lambda x: transformed(
        torchs.Normal(x[0], 1), torchs.AffineTransform(x, x[:, :1] + 9, event_dim=1)
    ),
}


# Their constructors normalise the logits, which no loss can protect.
NORMALISING = {
    "torch_categorical": lambda x: torchs.Categorical(logits=x),
    "one_hot": lambda x: torchs.OneHotCategorical(logits=x),
    "multinomial": lambda x: torchs.Multinomial(4, logits=x),
}
UNFUSED = PROTECTED | NORMALISING
