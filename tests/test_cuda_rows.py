"""Row programs in the CUDA kernel: each way that threads share a row, and each way through the launches.

On a GPU, compute-sanitizer watches these too.
"""

import math

import pytest
import torch

import fusednll as fn
from tests.support.backends import KERNELS, raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference


@pytest.fixture(params=[each for each in KERNELS if each.name == "cuda"], ids=str)
def cuda(request):
    with request.param.active():
        yield request.param


def real(cuda, *shape, dtype=torch.float32):
    return torch.randn(shape, device=cuda.device).to(dtype)


def counts(cuda, *shape):
    return torch.randint(4, shape, device=cuda.device)


def assert_matches_reference(loss, *inputs):
    assert_near(loss_and_gradients(loss, *inputs), on_reference(loss, *inputs))


def categorical(along, **options):
    return lambda logits, y: fn.nll(fn.Categorical(logits=logits.movedim(along, -1)), y, **options)


def profile(along, link=fn.Exp, **options):
    return lambda h, y: fn.nll(fn.PoissonMultinomial(link(h), along, total_weight=0.2), y, **options)


def shares(along, **options):
    def loss(h, log_exposure, y, mask=None):
        return fn.nll(fn.Poisson(fn.Softmax(h, along), fn.Exp(log_exposure)), y, mask=mask, **options)

    return loss


def mixture(**options):
    def loss(logits, loc, log_std, y, weight=None):
        return fn.nll(fn.Mixture(fn.Laplace(loc, fn.Exp(log_std)), logits), y, weight=weight, **options)

    return loss


@pytest.mark.parametrize(
    ("shape", "along", "dtype"),
    [
        # A thread holds each row, then several do, with a last piece that only some have.
        ((300, 1), -1, torch.float32),
        ((300, 2), -1, torch.bfloat16),
        ((131, 13), -1, torch.float16),
        ((70, 21), -1, torch.float32),
        ((70, 21), -1, torch.float64),
        ((19, 100), -1, torch.bfloat16),
        ((5, 520), -1, torch.bfloat16),
        ((3, 2047), -1, torch.float32),
        # Too long to hold, with ragged ends.
        ((5, 2049), -1, torch.bfloat16),
        ((3, 1030), -1, torch.float64),
        ((1, 4096), -1, torch.float32),
        # Across: held by one thread, within a warp and over all the warps, and then too long to hold.
        ((2, 3, 77), 1, torch.float32),
        ((21, 67), 0, torch.bfloat16),
        ((2, 101, 9), 1, torch.float32),
        ((150, 19), 0, torch.float32),
        ((3, 40, 2), 1, torch.float32),
        # In passes.
        ((1, 20_001), -1, torch.float32),
        ((3, 9001), -1, torch.bfloat16),
        ((700, 12), 0, torch.float32),
    ],
    ids=str,
)
def test_rows_of_any_length_along_any_dimension(cuda, shape, along, dtype):
    logits = real(cuda, *shape, dtype=dtype) * 3 - 200  # A maximum must not start from 0.
    y = torch.randint(shape[along], logits.select(along, 0).shape, device=cuda.device)
    assert_matches_reference(categorical(along, reduction="none" if shape[0] % 2 else "mean"), logits, y)


def test_long_rows_of_classes_in_blocks_of_512_threads_and_their_recheck(cuda):
    inputs = real(cuda, 133, 16_387) * 3 - 200, torch.randint(16_387, (133,), device=cuda.device)
    loss, upstream = categorical(-1), 0.5
    with cuda.passes(1):
        found = loss_and_gradients(loss, *inputs, upstream=upstream)
    assert_near(found, on_reference(loss, *inputs, upstream=upstream))


def test_long_profiles_in_blocks_of_256_threads(cuda):
    assert_matches_reference(profile(-1, fn.Softplus), real(cuda, 129, 8203), counts(cuda, 129, 8203))


@pytest.mark.parametrize(
    ("shape", "exposure_shape", "along", "dim"),
    [
        ((40, 12), (40, 1), -1, -1),
        ((40, 12), (), -1, None),
        ((3, 1100), (3, 1), -1, None),
        # One launch finds the statistics, and an ordinary one sums what whole rows cannot.
        ((40, 12), (12,), -1, -1),
        ((3, 1100), (1100,), -1, -1),
        ((4, 10, 6), (4, 10, 6), -1, (1, 2)),
        ((12, 40), (12, 1), 0, 1),
        ((2, 5000), (5000,), -1, -1),
    ],
    ids=str,
)
def test_sums_beside_the_statistics_and_their_recheck(cuda, shape, exposure_shape, along, dim):
    loss, h = shares(along, dim=dim), real(cuda, *shape)
    inputs = h, real(cuda, *exposure_shape), counts(cuda, *shape), real(cuda, *shape) < 1
    missed = torch.ones_like(h.sum(dim))
    missed.view(-1)[-1] = 0.5
    for upstream in (1.0, missed):
        with cuda.passes(1):
            found = loss_and_gradients(loss, *inputs, upstream=upstream)
        with cuda.passes(2):
            assert_same_bits(found, loss_and_gradients(loss, *inputs, upstream=upstream))
    assert_near(found, on_reference(loss, *inputs, upstream=missed))


def test_a_recheck_redoes_the_statistics_of_every_block_if_one_row_differs(cuda):
    inputs = real(cuda, 2000, 6), real(cuda, 6), counts(cuda, 2000, 6)
    upstream = torch.ones(2000)
    upstream[-1] = 0.5
    with cuda.passes(1):
        found = loss_and_gradients(shares(-1, dim=-1), *inputs, upstream=upstream)
    assert_near(found, on_reference(shares(-1, dim=-1), *inputs, upstream=upstream))


@pytest.mark.parametrize(("shape", "along", "dim"), [((3000, 12), 0, -1), ((12, 3000), -1, 0)], ids=str)
def test_a_recheck_redoes_a_whole_softmax_if_the_upstream_gradient_differs_along_it(cuda, shape, along, dim):
    def loss(h, y):
        return fn.nll(fn.Poisson(fn.Softmax(h, along)), y, dim=dim, reduction="sum")

    inputs = real(cuda, *shape), counts(cuda, *shape)
    upstream = torch.ones(shape[along])
    upstream[-1] = 100
    with cuda.passes(1):
        found = loss_and_gradients(loss, *inputs, upstream=upstream)
    assert_near(found, on_reference(loss, *inputs, upstream=upstream))


@pytest.mark.parametrize("components", [5, 12])
@pytest.mark.parametrize("head", ["chunked", "interleaved", "shared"])
def test_mixtures_from_heads(cuda, head, components):
    def loss(head_tensor, y):
        parts = fn.chunk(head_tensor, 3) if head == "chunked" else fn.unbind(head_tensor)
        return mixture()(*parts, y, weight)

    shape = {"chunked": (50, 3 * components), "interleaved": (50, components, 3), "shared": (components, 3)}[
        head
    ]
    weight = real(cuda, 50).relu()
    assert_matches_reference(loss, real(cuda, *shape), real(cuda, 50))


@pytest.mark.parametrize(("shape", "along"), [((9, 24), -1), ((4, 2100), -1), ((600, 12), 0)], ids=str)
def test_rows_that_need_care_among_rows_that_do_not(cuda, shape, along):
    h, y = real(cuda, *shape), counts(cuda, *shape)
    rows = h.movedim(along, -1)
    rows[1] -= 150  # Every rate underflows,
    rows[2, 5] = -150  # or one does.
    loss = profile(along, reduction="none")
    found, expected = loss_and_gradients(loss, h, y), on_reference(loss, h, y)
    assert_near([found[0] / expected[0], found[1]], [torch.ones_like(expected[0]), expected[1]])


def test_an_odd_number_of_tracks_last(cuda):
    h, y = real(cuda, 1, 515, 531), counts(cuda, 1, 515, 531)
    h[0, 7, 30] = -150  # The short strip before its own reads this too, and must write nothing of it.
    assert_matches_reference(profile(1, fn.Softplus, reduction="sum"), h, y)


@pytest.mark.parametrize(("rows", "classes"), [(40, 7), (3, 2100), (2, 9000)])
def test_a_bad_row_spoils_only_itself(cuda, rows, classes):
    logits, y = real(cuda, rows, classes), counts(cuda, rows)
    loss = categorical(-1, reduction="none")
    expected = on_reference(loss, logits, y)
    logits[1, 6] = expected[0][1] = expected[1][1] = math.nan
    assert_near(loss_and_gradients(loss, logits, y), expected)
    y[0] = classes
    with raises_domain_error("beyond the last class"):
        loss(logits, y)
