"""Formulas that the generator was not written for: torch's own `log_prob`s, and random expressions."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import distributions as D
from torch.distributions import constraints
from torch.nn import functional as F

import fusednll as fn

SIZE = 150  # Two packs and a bit.


@dataclass
class Case:
    name: str
    function: Callable
    draw: Callable  # Gives float64 parameters and a target.
    domains: dict = field(default_factory=dict)

    def __post_init__(self):
        self.family = fn.family(self.function, **self.domains)

    def __str__(self):
        return self.name

    def inputs(self):
        torch.manual_seed(0)
        return [x.double().requires_grad_() for x in self.draw()]


def with_gradients(loss, inputs):
    """Of each element."""
    if not loss.requires_grad:
        return [loss, *map(torch.zeros_like, inputs)]
    return [loss.detach(), *torch.autograd.grad(loss.sum(), inputs, materialize_grads=True)]


def between(low, high):
    return lambda: torch.rand(SIZE, dtype=torch.float64) * (high - low) + low


REAL, POSITIVE, SHARE = between(-3, 3), between(0.1, 6), between(0.02, 0.98)
_DOMAINS = {POSITIVE: constraints.positive, SHARE: constraints.unit_interval}


def of_torch(kind, name=None, **draws):
    def distribution(*parameters):
        return kind(**dict(zip(draws, parameters, strict=True)))

    def draw():
        parameters = [each() for each in draws.values()]
        return [*parameters, distribution(*parameters).sample()]

    function = {
        1: lambda a, y: -distribution(a).log_prob(y),
        2: lambda a, b, y: -distribution(a, b).log_prob(y),
        3: lambda a, b, c, y: -distribution(a, b, c).log_prob(y),
    }[len(draws)]
    domains = {x: _DOMAINS[each] for x, each in zip("abc", draws.values(), strict=False) if each in _DOMAINS}
    return Case(name or kind.__name__, function, draw, domains)


def _beta(a, b, y):
    """Torch's goes through a Dirichlet, which stacks and sums."""
    return a.lgamma() + b.lgamma() - (a + b).lgamma() - torch.xlogy(a - 1, y) - torch.xlogy(b - 1, 1 - y)


class _GeneralizedPareto(D.GeneralizedPareto):
    def log_prob(self, value):
        """Torch's compares the concentration with a 0 of the default dtype, which must be its own."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return super().log_prob(value)
        finally:
            torch.set_default_dtype(before)


def _counts():
    return torch.randint(1, 30, (SIZE,)).double()


OF_TORCH = [
    of_torch(D.Bernoulli, logits=REAL),
    of_torch(D.Bernoulli, "Bernoulli-probs", probs=SHARE),
    of_torch(D.Binomial, total_count=_counts, logits=REAL),
    of_torch(D.Binomial, "Binomial-probs", total_count=_counts, probs=SHARE),
    of_torch(D.Cauchy, loc=REAL, scale=POSITIVE),
    of_torch(D.Chi2, df=POSITIVE),
    of_torch(D.ContinuousBernoulli, probs=SHARE),
    of_torch(D.Exponential, rate=POSITIVE),
    of_torch(D.FisherSnedecor, df1=POSITIVE, df2=between(1, 6)),
    of_torch(D.Gamma, concentration=POSITIVE, rate=POSITIVE),
    of_torch(
        _GeneralizedPareto, "GeneralizedPareto", loc=REAL, scale=POSITIVE, concentration=between(-0.5, 1)
    ),
    of_torch(lambda probs: D.Geometric(probs, validate_args=False), "Geometric", probs=SHARE),
    of_torch(D.Gumbel, loc=REAL, scale=POSITIVE),
    of_torch(D.HalfCauchy, scale=POSITIVE),
    of_torch(D.HalfNormal, scale=POSITIVE),
    of_torch(D.InverseGamma, concentration=between(0.5, 6), rate=POSITIVE),
    of_torch(D.Kumaraswamy, concentration1=between(0.5, 4), concentration0=between(0.7, 4)),
    of_torch(D.Laplace, loc=REAL, scale=POSITIVE),
    of_torch(D.LogNormal, loc=REAL, scale=POSITIVE),
    of_torch(D.NegativeBinomial, total_count=POSITIVE, logits=REAL),
    of_torch(D.Normal, loc=REAL, scale=POSITIVE),
    of_torch(D.Pareto, scale=POSITIVE, alpha=between(0.5, 6)),
    of_torch(D.Poisson, rate=POSITIVE),
    of_torch(D.RelaxedBernoulli, temperature=between(1, 3), logits=REAL),
    of_torch(D.StudentT, df=between(0.5, 6), loc=REAL, scale=POSITIVE),
    of_torch(D.Uniform, low=between(-3, 0), high=POSITIVE),
    of_torch(D.VonMises, loc=REAL, concentration=POSITIVE),
    of_torch(D.Weibull, scale=POSITIVE, concentration=between(0.5, 6)),
    Case("Beta", _beta, lambda: [POSITIVE(), POSITIVE(), SHARE()], dict.fromkeys("ab", constraints.positive)),
]


def _positive(x):
    return x.abs() + 0.25


def _bounded(x):
    return 3 * torch.tanh(x / 3)


def _in_place(x):
    x = x.clone()
    x *= 0.5
    x[x > 1] = 1.5
    return x.add_(1).clamp_(min=0.1).sqrt_()


# Each gives finite values, so autograd is right about them. Between them they use every form and operator.
UNARY = [
    *[torch.neg, torch.abs, abs, torch.sin, torch.cos, torch.tanh, torch.erf, torch.erfc, torch.sigmoid],
    *[F.softplus, F.logsigmoid, F.relu, F.hardtanh, torch.square, torch.special.ndtr, torch.special.log_ndtr],
    _in_place,
    lambda x: -x.cos() + x.sin(),
    lambda x: 2.5 - x,
    lambda x: x / 3 + 1,
    lambda x: x**3 / 9,
    lambda x: 1.7 ** _bounded(x),
    lambda x: _bounded(x).exp(),
    lambda x: torch.expm1(_bounded(x)),
    lambda x: torch.exp2(_bounded(x)) + torch.sinh(_bounded(x)) - torch.cosh(_bounded(x)),
    lambda x: torch.tan(x.tanh()),
    lambda x: torch.log(_positive(x)),
    lambda x: _positive(x).log2() - _positive(x).log10(),
    lambda x: torch.log1p(x.abs() - 0.5),
    lambda x: torch.sqrt(_positive(x)) + _positive(x).rsqrt(),
    lambda x: 2 / _positive(x) + _positive(x).reciprocal(),
    lambda x: _positive(x) ** 0.3 - _positive(x) ** -1.5 + (-_positive(x)) ** -3,
    lambda x: (x.tanh() * 1.1) ** 19,
    lambda x: torch.lgamma(_positive(x)),
    lambda x: torch.special.gammaln(_bounded(x)),
    lambda x: F.softplus(x, beta=2, threshold=3),
    lambda x: torch.logit(x.tanh(), eps=0.1),
    lambda x: x.clamp(-0.5, 1) + x.clamp(max=0.2) + x.clamp_min(0.3) + torch.clip(x, min=-1),
    lambda x: x.sign() * x.detach() + x,
    lambda x: x + torch.tensor(2.0).log() * torch.ones_like(x) - x.new_tensor(math.pi) + x.new_zeros(()),
    lambda x: torch.where(x.isnan() | x.isinf() | ~x.isfinite(), 0.0, x),
]
BINARY = [
    *[torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.max, torch.logaddexp],
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / _positive(b),
    lambda a, b: torch.add(a, b, alpha=-2) + torch.rsub(a, b, alpha=3),
    lambda a, b: torch.addcmul(a, a, b, value=0.5) + torch.addcdiv(b, a, _positive(b)),
    lambda a, b: torch.lerp(a, b, 0.3),
    lambda a, b: _positive(a) ** _bounded(b),
    lambda a, b: torch.xlogy(a, _positive(b)) + torch.special.xlog1py(b, a.abs()),
    lambda a, b: torch.xlogy(a.relu(), _positive(b)),
    lambda a, b: a.clamp(min=b) + torch.clamp(a, b - 1, b + 1),
    lambda a, b: torch.where(a > b, a.sin(), b * 2),
    lambda a, b: torch.where((a <= 0) & (b >= -1), 1.5, a * b),
    lambda a, b: a.where((a < 0) ^ (b != 0.5), b),
    lambda a, b: (a > 0) * b + (b < 1).to(a.dtype) + (a == b).float(),
    lambda a, b: a.masked_fill(torch.logical_or(b > 1, torch.logical_not(a > -1)), -2.0),
    lambda a, b: F.binary_cross_entropy_with_logits(a, b.sigmoid(), reduction="none"),
]


def _of_one(number, rule):
    return Case(f"unary{number}", lambda a, y: rule(a * y), lambda: [REAL(), REAL()])


def _of_two(number, rule):
    return Case(f"binary{number}", lambda a, y: rule(a, y), lambda: [REAL(), REAL()])


def random_expression(seed):
    """Its steps take any earlier ones, so values are shared between the sides of conditions."""
    chance, steps = random.Random(seed), []
    for known in range(4, 4 + chance.randint(4, 9)):
        rules, count = (UNARY, 1) if chance.random() < 0.45 else (BINARY, 2)
        steps.append((chance.choice(rules), [known - 1, chance.randrange(known - 1)][:count]))
        chance.shuffle(steps[-1][1])
    extra = chance.randrange(len(steps) + 3)

    def function(a, b, c, y):
        values = [a, b, y, c]
        for rule, operands in steps:
            values.append(rule(*[values[i] for i in operands]))
        return values[-1] + values[extra]

    return Case(
        f"seed{seed}", function, lambda: [REAL(), REAL(), POSITIVE(), REAL()], {"c": constraints.positive}
    )


OF_OPERATORS = [*[_of_one(*x) for x in enumerate(UNARY)], *[_of_two(*x) for x in enumerate(BINARY)]]
RANDOM = [random_expression(seed) for seed in range(40)]


_EDGES = [-800, -40, -3, -2.5, -1, -0.5, -1e-30, 0, 1e-30, 0.5, 1, 2, 3, 19.5, 40, 800]
_AT_EDGES = {
    "power": lambda a, y: a**y,
    "square_root": lambda a, y: a.sqrt() + y,
    "half_power": lambda a, y: a**1.5 + y**-2,
    "fractional_power": lambda a, y: a**1.3 + y**21,
    "powers_of_numbers": lambda a, y: 0.0**a + (-2.0) ** y,
    "lgamma": lambda a, y: torch.lgamma(a / 4 + y),
    "logarithms": lambda a, y: a.log() + y.log1p(),
    "xlogy": lambda a, y: torch.xlogy(a, y),
    "xlog1py": lambda a, y: torch.special.xlog1py(a, y),
    "logaddexp": lambda a, y: torch.logaddexp(a, y),
    "maximum": lambda a, y: torch.maximum(a.log(), y),
    "minimum": lambda a, y: torch.minimum(a, y),
    "kinks": lambda a, y: a.abs() + y.relu() + F.hardtanh(a * y),
    "saturating": lambda a, y: a.tanh() + y.erf() + torch.sigmoid(a + y),
    "tails": lambda a, y: torch.special.log_ndtr(a / 20) + F.logsigmoid(y) + F.softplus(y),
    "overflowing": lambda a, y: a.exp() + y.expm1(),
    "quotients": lambda a, y: a / y,
    "by_zero": lambda a, y: a / 0.0 + y,
    "infinities": lambda a, y: torch.where(a > 0, -math.inf, torch.where(y > 0, math.nan, a + y)),
}
if torch.__version__ >= "2.14":  # The gradient at a tie has changed between releases.
    _AT_EDGES["clamp"] = lambda a, y: a.clamp(-1, 2) + y.clamp(min=0) + a.clamp(max=y)
# Every pair of those values: poles, kinks, ties, and what lies outside an operation's domain.
AT_EDGES = [
    Case(
        name,
        function,
        lambda: torch.cartesian_prod(*[torch.tensor(_EDGES, dtype=torch.float64)] * 2).unbind(1),
    )
    for name, function in _AT_EDGES.items()
]
