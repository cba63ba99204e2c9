"""torch's own samples for its two losses."""

import functools

import pytest
import torch

import fusednll as fn
from tests.support.backends import raises_domain_error
from tests.support.compare import loss_and_gradients

pytest.importorskip("expecttest", reason="torch's OpInfo database needs expecttest")


@functools.cache
def opinfo(name):
    # Importing the database freezes torch.backends' flags and reseeds, which other tests must not see.
    with torch.backends.__allow_nonbracketed_mutation(), torch.random.fork_rng([]):
        from torch.testing._internal.common_methods_invocations import op_db

    return next(op for op in op_db if op.name == f"nn.functional.{name}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["poisson_nll_loss", "gaussian_nll_loss"])
def test_samples(backend, name, dtype):
    op = opinfo(name)
    samples = list(op.sample_inputs(backend.device, dtype))
    assert samples
    for sample in samples[:: 7 if backend.emulated else 1]:
        tensors = [sample.input, *sample.args]
        found = loss_and_gradients(functools.partial(getattr(fn, name), **sample.kwargs), *tensors)
        exact = [x.double() if x.is_floating_point() else x for x in tensors]
        expected = loss_and_gradients(functools.partial(op.op, **sample.kwargs), *exact)
        if sample.kwargs.get("full") and name.startswith("poisson") and len(found) > 2:
            # Where the target is not positive, torch's gradient in it is NaN.
            expected[2] = torch.where(expected[2].isnan(), found[2], expected[2])
        # torch's own tolerances, because its float64 Stirling term cancels too.
        torch.testing.assert_close(found, [x.to(dtype) for x in expected])


def test_gaussian_errors(backend):
    cases = list(opinfo("gaussian_nll_loss").error_inputs(backend.device))
    assert cases
    for case in cases:
        sample = case.sample_input
        broadcasting = case.error_type is RuntimeError
        with (
            pytest.raises(RuntimeError, match="broadcast")
            if broadcasting
            else raises_domain_error(case.error_regex)
        ):
            fn.gaussian_nll_loss(sample.input, *sample.args, **sample.kwargs)
