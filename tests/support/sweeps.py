"""Seeded hard points for each family, with their exact results, and the check against the accuracy bound."""

import functools
import itertools
import math
import os
import random
from dataclasses import dataclass, replace

import mpmath as mp
import torch

import fusednll as fn
from fusednll.families import FAMILIES
from tests.support import oracle

POINTS = int(os.environ.get("FUSEDNLL_TEST_SWEEP_POINTS", "60"))


class Draw:
    """Magnitudes that are ordinary, large or anywhere in a dtype's range, a third of the points each."""

    def __init__(self, rng, decades):
        self.rng, self.decades = rng, rng.choice([(-2, 2), (-6, 10), decades])
        self.low, self.high = max(self.decades[0], decades[0]), min(self.decades[1], decades[1])

    def positive(self):
        return 10 ** self.rng.uniform(self.low, self.high)

    def real(self):
        return self.rng.choice([-1, 1]) * self.positive()

    def near(self, value, spread):
        """Half the time a good fit, which is where formulas cancel."""
        return value + spread * self.rng.gauss(0, 1) * self.rng.choice([0, 1e-3, 1, 1, 5])

    def location(self, loc, spread):
        return self.near(loc, spread) if self.rng.random() < 0.5 else self.real()

    def share(self):
        """Between 0 and 1, and near either end as often as not."""
        odds = self.positive()
        return min(odds / (1 + odds), 1 - 10 ** self.rng.uniform(-7, -3))

    def count(self, mean):
        y = abs(self.near(mean, math.sqrt(mean))) if self.rng.random() < 0.5 else self.positive()
        return self.rng.choice([y, float(round(y)), float(round(y)), 0.0, 1.0, y])


def counted(draw):
    rate = draw.positive()
    return rate, draw.count(rate)


def exposed(draw):
    mean, exposure = draw.positive(), 10 ** draw.rng.uniform(-3, 3)
    return mean / exposure, exposure, draw.count(mean)


def located(draw, power=1):
    loc, scale = draw.real(), draw.positive()
    return loc, scale, draw.location(loc, scale ** (1 / power))


def directed(draw):
    """Far larger angles are moved by whole turns within the bound, which then says nothing."""
    k, loc = draw.positive(), draw.rng.uniform(-1, 1) * draw.rng.choice([1e-3, 3, 3, 1000])
    return loc, k, draw.near(loc, min(k**-0.5, 2)) if draw.rng.random() < 0.5 else draw.rng.uniform(-7, 7)


def gamma_distributed(draw):
    a, rate = draw.positive(), draw.positive()
    return a, rate, abs(draw.location(a / rate, math.sqrt(a) / rate))


def overdispersed(draw):
    mean, y = counted(draw)
    return mean, draw.positive(), y


def log_located(draw):
    loc, scale = draw.rng.choice([math.log(draw.positive()), draw.real()]), draw.positive()
    return (
        loc,
        scale,
        math.exp(min(draw.near(loc, scale), 700)) if draw.rng.random() < 0.5 else draw.positive(),
    )


def aged(draw):
    """A concentration near 1 is where the logarithms of the target cancel."""
    scale, k = draw.positive(), draw.rng.choice([draw.positive(), draw.positive(), abs(draw.near(1, 0.3))])
    fitting = scale * math.exp(min(draw.near(0, 1) / k, 700))
    return scale, k, fitting if draw.rng.random() < 0.5 else draw.positive()


def beta_distributed(draw):
    a, b = (draw.rng.choice([draw.positive(), draw.positive(), abs(draw.near(1, 0.3))]) for _ in range(2))
    n = a + b
    y = draw.near(a / n, math.sqrt(a / n * b / n / (n + 1)))
    return a, b, y if 0 < y < 1 and draw.rng.random() < 0.5 else draw.share()


def labelled(draw, parameter, mean):
    return parameter, draw.rng.choice([0.0, 1.0, draw.share(), mean])


def by_logit(draw):
    x = draw.rng.choice([draw.real(), math.log(draw.positive())])
    return labelled(draw, x, (1 + math.tanh(x / 2)) / 2)


@dataclass(frozen=True)
class Sweep:
    family: str
    loss: object  # Of the inputs, elementwise.
    exact: object
    point: object
    linked: tuple = ()  # The inputs that go through the link.
    smooth_at_zero: bool = True
    targets: tuple = (0.0, 0.5, 3.0)  # For the tests that draw none. Where 0 is missing, none may be 0.


POSITIVE, SHARES = (0.5, 3.0), (0.25, 0.875)


def elementwise(build, **options):
    return lambda *inputs: fn.nll(build(*inputs[:-1]), inputs[-1], reduction="none", **options)


def poisson_drop_in(**options):
    return functools.partial(fn.poisson_nll_loss, reduction="none", **options)


def log_counted(draw):
    rate, y = counted(draw)
    return (math.log(rate) if draw.rng.random() < 0.8 else -draw.positive()), y


DROP_INS = {
    "log_input": Sweep(
        "poisson_nll_log_input", poisson_drop_in(), lambda x, y: mp.exp(x) - y * x, log_counted
    ),
    "log_input_full": Sweep(
        "poisson_nll_log_input",
        poisson_drop_in(full=True),
        lambda x, y: mp.exp(x) - y * x + oracle.stirling(y),
        log_counted,
    ),
    "rate_input": Sweep(
        "poisson_nll_rate_input",
        poisson_drop_in(log_input=False),
        lambda x, y: x - y * mp.log(x + 1e-8),
        counted,
    ),
    "rate_input_full": Sweep(
        "poisson_nll_rate_input",
        poisson_drop_in(log_input=False, full=True, eps=0.0),
        lambda x, y: x - y * mp.log(x) + oracle.stirling(y),
        counted,
    ),
    "gaussian_clamped": Sweep(
        "gaussian_nll",
        lambda x, var, y: fn.gaussian_nll_loss(x, y, var, full=True, eps=2e-38, reduction="none"),
        oracle.normal,
        lambda draw: next(point for point in iter(lambda: located(draw, power=2), None) if point[1] > 1e-37),
    ),
    "gaussian": Sweep(
        "gaussian_nll",
        lambda x, var, y: fn.gaussian_nll_loss(x, y, var, full=True, eps=0.0, reduction="none"),
        oracle.normal,
        functools.partial(located, power=2),
    ),
}
LIKELIHOODS = {
    "poisson_stirling": Sweep(
        "poisson",
        elementwise(fn.Poisson, constant="stirling"),
        lambda rate, y: rate - y * mp.log(rate) + oracle.stirling(y),
        counted,
        (0,),
    ),
    "poisson": Sweep("poisson", elementwise(fn.Poisson), oracle.poisson, counted, (0,)),
    "poisson_exposure": Sweep(
        "poisson", elementwise(fn.Poisson), lambda r, e, y: oracle.poisson(r * e, y), exposed, (0,)
    ),
    "poisson_drop": Sweep(
        "poisson",
        elementwise(fn.Poisson, constant="drop"),
        lambda r, e, y: r * e - y * mp.log(r * e),
        exposed,
        (0,),
    ),
    "normal_std": Sweep(
        "normal_std",
        elementwise(lambda loc, std: fn.Normal(loc, std=std)),
        lambda loc, std, y: oracle.normal(loc, std**2, y),
        located,
        (1,),
    ),
    "normal_var": Sweep(
        "normal_var",
        elementwise(lambda loc, var: fn.Normal(loc, var=var)),
        oracle.normal,
        functools.partial(located, power=2),
        (1,),
    ),
    "laplace": Sweep(
        "laplace",
        elementwise(fn.Laplace),
        lambda loc, b, y: mp.log(2 * b) + abs(y - loc) / b,
        located,
        (1,),
        False,
    ),
    "exponential": Sweep(
        "exponential", elementwise(fn.Exponential), lambda r, y: r * y - mp.log(r), counted, (0,)
    ),
    "gamma": Sweep("gamma", elementwise(fn.Gamma), oracle.gamma, gamma_distributed, (0, 1), targets=POSITIVE),
    "von_mises": Sweep("von_mises", elementwise(fn.VonMises), oracle.von_mises, directed, (1,)),
    "student_t": Sweep(
        "student_t", elementwise(fn.StudentT), oracle.student_t, lambda d: (d.positive(), *located(d)), (0, 2)
    ),
    "negative_binomial": Sweep(
        "negative_binomial", elementwise(fn.NegativeBinomial), oracle.negative_binomial, overdispersed, (0, 1)
    ),
    "log_normal": Sweep(
        "log_normal", elementwise(fn.LogNormal), oracle.log_normal, log_located, (1,), targets=POSITIVE
    ),
    "weibull": Sweep("weibull", elementwise(fn.Weibull), oracle.weibull, aged, (0, 1), targets=POSITIVE),
    "beta": Sweep("beta", elementwise(fn.Beta), oracle.beta, beta_distributed, (0, 1), targets=SHARES),
}


BERNOULLIS = {
    "logits": Sweep("bernoulli", elementwise(lambda x: fn.Bernoulli(logits=x)), oracle.bernoulli, by_logit),
    "probs": Sweep(
        "bernoulli_probs",
        elementwise(fn.Bernoulli),
        oracle.bernoulli_probs,
        lambda draw: labelled(draw, p := draw.share(), p),
        (0,),
    ),
}


def raw_value(value, link):
    """A sigmoid takes the value as its odds, so that a large one saturates it."""
    if link in ("Exp", "Sigmoid"):
        return math.log(value)
    return value if link is None or value > 40 else math.log(math.expm1(value))


@functools.cache
def oracles(sweep, dtype, link):
    """Drop-ins cover every finite value. Likelihoods cover the normal numbers, up to 10^±60 in float64."""
    info = torch.finfo(dtype)
    decades = (math.log10(info.tiny * info.eps), math.log10(info.max) - 0.01)
    if not FAMILIES[sweep.family].drop_in:
        decades = (max(math.log10(info.tiny), -60), min(decades[1] - 0.6, 60))

    rng, found = random.Random(f"{sweep.family} {dtype} {link}"), []
    while len(found) < POINTS:
        point = sweep.point(Draw(rng, decades))
        if not all(x == 0 or 10 ** decades[0] <= abs(x) <= 10 ** decades[1] for x in point):
            continue
        point = [raw_value(x, link) if i in sweep.linked else x for i, x in enumerate(point)]
        point = torch.tensor(point, dtype=torch.float64).to(dtype).tolist()
        if is_smooth(sweep, point):
            found.append(oracle.Oracle(linked_formula(sweep, link), point))
    return found


# These round a function of y, and can be so sharp that a move of an ulp overflows a result.
SHARP = ("log_normal", "log_normal_tail", "beta", "weibull", "weibull_tail")


def assert_within_bound(kernel, sweep, points, dtype, link, prepare=lambda loss: loss):
    columns = zip(*[each.point for each in points], strict=True)
    raw = [torch.tensor(column, dtype=dtype, device=kernel.device, requires_grad=True) for column in columns]
    links = [getattr(fn, link) if link and i in sweep.linked else None for i in range(len(raw))]
    loss = prepare(lambda *xs: sweep.loss(*[f(x) if f else x for f, x in zip(links, xs, strict=True)]))(*raw)
    found = []
    for output, got in enumerate([loss, *torch.autograd.grad(loss.sum(), raw)]):
        for each, value in zip(points, got.tolist(), strict=True):
            at_stirlings_step = (
                output == len(raw) and each.point[-1] == 1 and sweep.family.startswith("poisson")
            )
            if sweep.family in SHARP and math.isinf(value) and each.overflows_nearby(output, dtype):
                continue
            if not at_stirlings_step and (excess := each.excess(output, value, dtype)) > 1:
                found.append(
                    f"output {output} at {each.point}: {value} is {excess:.2g} bounds from the exact value"
                )
    assert not found, "\n".join(found)


@functools.cache
def underflowing(sweep):
    """Each linked input, and then all of them, far below where its softplus is 0 in float32."""
    template = oracles(sweep, torch.float32, "Softplus")[0]
    arity = len(template.point)
    points = []
    for low in [*[(i,) for i in sweep.linked], sweep.linked]:
        for y in sweep.targets:
            for raw in (-88.0, -95.0, -110.0, -300.0):
                inputs = [raw - i if i in low else 0.5 for i in range(arity - 1)]
                points.append([*inputs, y])
    return [oracle.Oracle(template.formula, p) for p in points if sweep.smooth_at_zero or p[0] != p[-1]]


def linked_formula(sweep, link, floor=0.0):
    def formula(*raw):
        return sweep.exact(
            *[oracle.LINKS[link](x) + floor if i in sweep.linked else x for i, x in enumerate(raw)]
        )

    return formula


def is_smooth(sweep, point):
    is_inside = (0 in sweep.targets or point[-1] > 0) and (sweep.targets != SHARES or point[-1] < 1)
    return is_inside and (sweep.smooth_at_zero or point[0] != point[-1])


@functools.cache
def drawn_beyond_float32(sweep, link):
    """Points whose raw values fit float32, while at least one linked parameter does not."""
    rng, found = random.Random(f"beyond {sweep.family} {link}"), []
    highest = 70 if link == "Exp" else 37
    while len(found) < POINTS:
        point = sweep.point(Draw(rng, rng.choice([(-70, highest), (-46, 0), (0, min(41, highest))])))
        beyond = {i for i, x in enumerate(point) if x != 0 and not 1.2e-38 < abs(x) < 8e37}
        if beyond and beyond.issubset(sweep.linked) and max(point) < 10.0**highest:
            raw = torch.tensor(
                [raw_value(x, link) if i in sweep.linked else x for i, x in enumerate(point)]
            ).tolist()
            found += [oracle.Oracle(linked_formula(sweep, link), raw)] * is_smooth(sweep, raw)
    return found


# A location or an exposure may have a link too.
ALL_LINKED = LIKELIHOODS | {
    **{
        name: replace(LIKELIHOODS[name], linked=(0, 1))
        for name in ("normal_std", "normal_var", "laplace", "log_normal")
    },
    **{name: replace(LIKELIHOODS[name], linked=(0, 1)) for name in ("poisson_exposure", "poisson_drop")},
    "student_t": replace(LIKELIHOODS["student_t"], linked=(0, 1, 2)),
    "bernoulli": replace(BERNOULLIS["logits"], linked=(0,), targets=(0.0, 0.5, 1.0)),
    "negative_binomial_exposure": Sweep(
        "negative_binomial",
        elementwise(fn.NegativeBinomial),
        lambda m, r, e, y: oracle.negative_binomial(m * e, r, y),
        lambda draw: (*overdispersed(draw), 1.0),
        (0, 1, 2),
    ),
}


@functools.cache
def corners(sweep, dtype, link="Exp"):
    """Seeded combinations of raw values whose exp underflows, is ordinary, or overflows."""
    far = (-120.0, -95.0, 89.0, 100.0, 180.0) if dtype == torch.float32 else (-748.0, -720.0, 711.0, 740.0)
    rng = random.Random(sweep.family)
    arity = len(sweep.point(Draw(rng, (-2, 2))))
    choices = [(*far, 0.5) if i in sweep.linked else (0.0,) for i in range(arity - 1)]
    targets = sorted({*sweep.targets, 2.0**-70, *[2.0**65] * (max(sweep.targets) > 1)})
    points = [point for point in itertools.product(*choices, targets) if is_smooth(sweep, point)]
    chosen = rng.sample(points, min(len(points), POINTS if dtype == torch.float32 else POINTS // 6))
    return [oracle.Oracle(linked_formula(sweep, link), list(point)) for point in chosen]
