"""Distributions with no batch, each beside its distribution function from scipy."""

import torch
from scipy import stats
from torch import distributions as torchs

import fusednll as fn


def double(value):
    return torch.tensor(value, dtype=torch.float64)


def mixed(weights, components):
    return torchs.MixtureSameFamily(fn.Categorical(double(weights)), components)


def rescaled(base, loc, scale):
    return torchs.TransformedDistribution(base, torchs.AffineTransform(loc, scale))


def blend(scipys):
    return lambda x: 0.25 * scipys[0].cdf(x) + 0.75 * scipys[1].cdf(x)


WEIGHTS, ONE = [1.0, 3.0], double(1.0)
REALS = {
    "normal": (fn.Normal(ONE, var=4), stats.norm(1, 2).cdf),
    "laplace": (fn.Laplace(ONE, 2), stats.laplace(1, 2).cdf),
    **{f"student_t_{df}": (fn.StudentT(df, ONE, 2), stats.t(df, 1, 2).cdf) for df in (0.8, 1, 1.000004, 4)},
    "exponential": (fn.Exponential(ONE * 2), stats.expon(scale=0.5).cdf),
    **{f"gamma_{a}": (fn.Gamma(a, ONE * 2), stats.gamma(a, scale=0.5).cdf) for a in (0.3, 7)},
    "log_normal": (fn.LogNormal(ONE, 0.8), stats.lognorm(0.8, scale=torch.e).cdf),
    **{f"weibull_{k}": (fn.Weibull(ONE * 2, k), stats.weibull_min(k, scale=2).cdf) for k in (0.7, 3)},
    "torch_chi2": (torchs.Chi2(ONE * 3), stats.chi2(3).cdf),
    "torch_log_normal": (torchs.LogNormal(ONE, 0.5), stats.lognorm(0.5, scale=torch.e).cdf),
    "torch_weibull": (torchs.Weibull(ONE * 2, 1.5), stats.weibull_min(1.5, scale=2).cdf),
    "torch_gumbel": (torchs.Gumbel(ONE, 2), stats.gumbel_r(1, 2).cdf),
    "torch_half_normal": (torchs.HalfNormal(ONE * 2), stats.halfnorm(scale=2).cdf),
    "rescaled_t": (rescaled(torchs.StudentT(ONE * 4), 1.0, ONE * 3), stats.t(4, 1, 3).cdf),
    "mirrored_gamma": (rescaled(fn.Gamma(ONE * 9, 1), 41.0, -4.0), lambda x: stats.gamma(9).sf((41 - x) / 4)),
    "normal_mixture": (
        mixed(WEIGHTS, fn.Normal(double([-3, 2]), double([2, 0.1]))),
        blend([stats.norm(-3, 2), stats.norm(2, 0.1)]),
    ),
    "rescaled_t_mixture": (
        rescaled(mixed(WEIGHTS, fn.StudentT(3, double([-2, 0.5]), double([1, 0.05]))), 1.0, 2.0),
        blend([stats.t(3, -3, 2), stats.t(3, 2, 0.1)]),
    ),
    "log_normal_mixture": (
        mixed(WEIGHTS, torchs.LogNormal(0, double([1, 0.2]))),
        blend([stats.lognorm(1), stats.lognorm(0.2)]),
    ),
}
COUNTS = {
    **{f"poisson_{mean}": (fn.Poisson(ONE * mean), stats.poisson(mean).cdf) for mean in (0.01, 3, 5000)},
    **{
        f"negative_binomial_{mean}_{r}": (
            fn.NegativeBinomial(ONE * mean, r),
            stats.nbinom(r, r / (r + mean)).cdf,
        )
        for mean, r in ((0.01, 2), (3, 0.01), (3, 1e5), (300, 0.3), (5000, 40))
    },
    "poisson_mixture": (
        mixed(WEIGHTS, fn.Poisson(double([2, 30]))),
        blend([stats.poisson(2), stats.poisson(30)]),
    ),
    "wide_mixture": (
        mixed(WEIGHTS, fn.NegativeBinomial(double([2, 1000]), 2)),
        blend([stats.nbinom(2, 0.5), stats.nbinom(2, 2 / 1002)]),
    ),
}
