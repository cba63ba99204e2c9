"""Exact losses and gradients from mpmath, and the accuracy that the kernels promise against them."""

import functools
import math

import mpmath as mp
import torch

LINKS = {
    None: lambda h: h,
    "Exp": mp.exp,
    "Softplus": lambda h: mp.log1p(mp.exp(h)),
    "Sigmoid": lambda h: 1 / (1 + mp.exp(-h)),
}


def xlogy(x, y):
    return x * mp.log(y) if x else 0


def stirling(y):
    return y * mp.log(y) - y + mp.log(2 * mp.pi * y) / 2 if y > 1 else 0


def normal(loc, var, y):
    return (mp.log(2 * mp.pi * var) + (y - loc) ** 2 / var) / 2


def poisson(mean, y):
    return mean - xlogy(y, mean) + mp.loggamma(y + 1)


def gamma(a, rate, y):
    return mp.loggamma(a) - a * mp.log(rate) - xlogy(a - 1, y) + rate * y


def von_mises(loc, k, y):
    return mp.log(2 * mp.pi * mp.besseli(0, k)) - k * mp.cos(y - loc)


def student_t(n, loc, scale, y):
    normaliser = mp.log(scale * mp.sqrt(n * mp.pi)) + mp.loggamma(n / 2) - mp.loggamma((n + 1) / 2)
    return normaliser + (n + 1) / 2 * mp.log1p(((y - loc) / scale) ** 2 / n)


def negative_binomial(m, r, y):
    lgammas = mp.loggamma(r) + mp.loggamma(y + 1) - mp.loggamma(y + r)
    return lgammas + r * mp.log1p(m / r) + xlogy(y, 1 + r / m)


def log_normal(loc, scale, y):
    return normal(loc, scale**2, mp.log(y)) + mp.log(y)


def weibull(scale, k, y):
    return cumulative_hazard(k * mp.log(y / scale)) - (k - 1) * mp.log(y / scale) + mp.log(scale / k)


def cumulative_hazard(logarithm):
    """Beyond these bounds it is 0 or infinite to every dtype, and mpmath would take very long."""
    return mp.exp(max(min(logarithm, 5000), -5000))


def beta(a, b, y):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b) - xlogy(a - 1, y) - xlogy(b - 1, 1 - y)


def bernoulli(x, y):
    return mp.log1p(mp.exp(-abs(x)) if abs(x) < 5000 else 0) + max(x, 0) - y * x


def bernoulli_probs(p, y):
    return -xlogy(y, p) - xlogy(1 - y, 1 - p)


class Oracle:
    """One formula at one point. Output 0 is the loss, and output 1 + i the gradient in input i."""

    def __init__(self, formula, point):
        self.formula, self.point = formula, point

    def exact(self, output, moved=None, by=0.0):
        # Enough digits that nothing cancels, and that a difference quotient's step is far below every input.
        # An input may also be an exponent.
        decades = max([abs(math.log10(abs(x))) for x in self.point if x] + [0])
        exponent = max([abs(x) / math.log(10) for x in self.point if abs(x) < 750] + [0])
        with mp.workdps(60 + int(3.5 * decades + 2.5 * exponent)):
            point = [mp.mpf(x) * (1 + (mp.mpf(by) if i == moved else 0)) for i, x in enumerate(self.point)]
            if output == 0:
                return self.formula(*point)
            at = point[output - 1]
            step = mp.mpf(10) ** (-25 - int(1.5 * decades + exponent))
            shifted = [*point[: output - 1], at + step, *point[output:]]
            return (self.formula(*shifted) - self.formula(*point)) / step

    @functools.cache  # noqa: B019 (oracles live as long as the test run)
    def value(self, output):
        return self.exact(output)

    @functools.cache  # noqa: B019
    def sensitivity(self, output, by):
        """How far the exact value moves when each input moves by that share of its size."""
        moves = [[self.exact(output, i, sign * by) for sign in (-1, 1)] for i in range(len(self.point))]
        return sum(max(abs(moved - self.value(output)) for moved in pair) for pair in moves)

    def overflows_nearby(self, output, dtype):
        """Whether `dtype` cannot hold the exact value at inputs that are moved as far as the bound allows."""
        limits = torch.finfo(dtype)
        return abs(self.value(output)) + self.sensitivity(output, 16 * limits.eps) > limits.max

    def excess(self, output, got, dtype):
        """The error as a multiple of the promised bound. Results that `dtype` cannot hold count as 0."""
        stored, epsilon = torch.finfo(dtype), torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        exact = self.value(output)
        if max(abs(exact), abs(self.value(0))) > stored.max / 4:
            return 0.0
        if not math.isfinite(got):
            return math.inf
        unit = 1 if output == 0 else 1 / max(1, abs(self.point[output - 1]))
        bound = 16 * epsilon * (unit + abs(exact)) + stored.eps * (abs(exact) / 2 + stored.tiny)
        if abs(got - exact) > bound:
            bound += self.sensitivity(output, 16 * epsilon)
        return float(abs(got - exact) / bound)
