"""`python -m fusednll check`: parity and gradcheck of every family on this machine's backends."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import fusednll as fn
from fusednll.backends import selection
from fusednll.cli.info import devices
from fusednll.distributions.base import FusedDistribution
from fusednll.families import FAMILIES, LIKELIHOODS
from fusednll.families.declaration import UNIT

Loss = Callable[..., Tensor]
SIZES = (1, 1000, 2**20 + 3)  # The last takes one pass on every backend.


def _likelihood(family: str, *inputs: Tensor) -> Tensor:
    *raw, target = inputs
    *are_shares, has_shares = [FAMILIES[family].domains.get(name) == UNIT for name in FAMILIES[family].inputs]
    parameters = [
        fn.Sigmoid(x) if is_share else fn.Softplus(x) for x, is_share in zip(raw, are_shares, strict=True)
    ]
    mask = target.detach() < 21.4
    return fn.nll(FusedDistribution(family, *parameters), target / 32 if has_shares else target, mask=mask)


def _losses() -> Iterator[tuple[str, Loss, int]]:
    """Each loss with its number of inputs, the target last."""
    for log_input in (True, False):
        for full in (False, True):
            loss = functools.partial(fn.poisson_nll_loss, log_input=log_input, full=full)
            yield f"poisson_nll_loss(log_input={log_input}, full={full})", loss, 2
    yield "gaussian_nll_loss", lambda x, var, y: fn.gaussian_nll_loss(x, y, var), 3
    for name in LIKELIHOODS:
        yield f"nll of {name}", functools.partial(_likelihood, name), len(FAMILIES[name].inputs)


def _inputs(count: int, size: int, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    values = torch.rand(count, size, generator=torch.Generator().manual_seed(size)) + 0.5
    values[-1] += 20
    return [row.to(device, dtype, copy=True).requires_grad_() for row in values]


def _check(loss: Loss, count: int, backend: str, device: torch.device) -> None:
    for dtype in (torch.float32, torch.bfloat16):
        for size in SIZES:
            inputs, results = _inputs(count, size, dtype, device), []
            for name in (backend, "reference"):
                with fn.backend(name):
                    value = loss(*inputs)
                results.append([value, *[gradient * size for gradient in torch.autograd.grad(value, inputs)]])
            torch.testing.assert_close(*results)
    with fn.backend(backend):
        torch.autograd.gradcheck(loss, _inputs(count, 4, torch.float64, device))


def run() -> int:
    """Prints a line for each check, and returns the number that failed."""
    passed = failed = 0
    for device in devices():
        for backend in selection.NAMES:
            if backend == "reference" or selection.obstacle(backend, device):
                continue
            for title, loss, count in _losses():
                try:
                    _check(loss, count, backend, device)
                except (AssertionError, RuntimeError) as error:
                    failed += 1
                    print(f"FAILED {backend} on {device}: {title}\n{error}")
                else:
                    passed += 1
                    print(f"ok     {backend} on {device}: {title}")
    print(f"{passed} passed, {failed} failed")
    return failed
