"""The CPU kernel takes rows whole, in one of a few layouts, or else in passes. All must agree."""

import pytest
import torch

import fusednll as fn
from fusednll.bench.memory import peak_bytes
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.programs import without

pytestmark = pytest.mark.usefixtures("cpu_kernel")


def resized(shape, dim, size):
    return [size if each == dim % len(shape) else own for each, own in enumerate(shape)]


def classes(shape, dim, **options):
    def loss(logits, y):
        return fn.nll(fn.Categorical(logits=logits.movedim(dim, -1)), y, **options)

    return loss, torch.randn(shape), torch.randint(shape[dim], without(shape, dim))


def cells(shape, dim, **options):
    """With a parameter for each column, and one for each row."""

    def loss(head, gate, log_theta, library, y):
        counts = fn.NegativeBinomial(fn.Softmax(head, dim), fn.Exp(log_theta), exposure=library)
        return fn.nll(fn.ZeroInflated(counts, gate), y, **options)

    log_theta = torch.randn(resized([1] * len(shape), dim, shape[dim]))
    library = (torch.rand(resized(shape, dim, 1)) + 2) * shape[dim]
    return loss, torch.randn(shape), torch.randn(shape), log_theta, library, torch.poisson(torch.ones(shape))


def mixture(shape, dim, **options):
    """From a packed head, with a mask."""

    def loss(head, y, mask):
        logits, loc, log_std = fn.chunk(head, 3, dim)
        return fn.nll(fn.Mixture(fn.Normal(loc, std=fn.Exp(log_std)), logits, dim), y, mask, **options)

    rows = without(shape, dim)
    return (
        loss,
        torch.randn(resized(shape, dim, 3 * shape[dim])) / 2,
        torch.randn(rows),
        torch.rand(rows) < 0.9,
    )


def profiles(shape, dim, **options):
    def loss(head, y):
        return fn.nll(fn.PoissonMultinomial(fn.Softplus(head), dim, 0.2), y, **options)

    return loss, torch.randn(shape), torch.poisson(torch.ones(shape))


def check(loss, *tensors):
    exact = [x.double() if x.is_floating_point() else x for x in tensors]
    compute = torch.promote_types(tensors[0].dtype, torch.float32)
    assert_near(loss_and_gradients(loss, *tensors), on_reference(loss, *exact), compute)


def as_dtype(dtype, loss, first, *others):
    return loss, first.to(dtype), *others


PROGRAMS = [classes, cells, mixture, profiles]
# Each leaves a last batch that is not full.
LAYOUTS = {
    "one element": ((70, 1), -1),
    "pairs": ((600, 2), -1),
    "triples": ((300, 3), -1),
    "short": ((300, 5), -1),
    "a few short": ((3, 10), -1),
    "one short": ((1, 10), -1),
    "medium": ((37, 101), -1),
    "whole packs": ((19, 320), -1),
    "ragged": ((19, 301), -1),
    "several tiles": ((3, 3333), -1),
    "planes": ((2, 21, 150), 1),
    "small planes": ((9, 7, 5), 1),
    "a few tracks": ((3, 700, 3), 1),
    "many tracks": ((1, 130, 70), 1),
    "large planes": ((2, 5, 4200), 1),
    "a slab of a few tracks": ((3, 11001, 3), 1),
    "a slab wider than a tile": ((1, 128, 1030), 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_layouts(program, layout):
    check(*program(*LAYOUTS[layout], reduction="none" if program is profiles else "mean"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize(
    "layout",
    ["triples", "short", "whole packs", "several tiles", "planes", "large planes", "a slab of a few tracks"],
)
def test_dtypes(layout, dtype):
    check(*as_dtype(dtype, *mixture(*LAYOUTS[layout])))


@pytest.mark.parametrize("length", [7, 320, 1100])
@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x[:, :5, 1:],
        lambda x: x[..., 1::2],
        lambda x: x[:1].expand(3, -1, -1),
        lambda x: x.mT.contiguous().mT,
    ],
    ids=["sliced", "strided", "expanded", "transposed"],
)
def test_views(cut, length):
    def loss(head, y):
        return fn.nll(fn.Poisson(fn.Softmax(cut(head)), 2.0 * length), y)

    head = torch.randn(3, 7, length + 1)
    check(loss, head, torch.poisson(torch.ones(cut(head).shape)))


@pytest.mark.parametrize("length", [4, 300])
@pytest.mark.parametrize("scales", [(), (-1,), (6, 1, 1), (6, 11, 1), (6, 1, -1)], ids=str)
@pytest.mark.parametrize("dim", [None, 0, 1])
def test_sums_over_some_of_the_rows(dim, scales, length):
    def loss(logits, loc, log_std, y):
        return fn.nll(fn.Mixture(fn.Normal(loc, std=fn.Exp(log_std)), logits), y, dim=dim)

    log_std = torch.randn([length if size < 0 else size for size in scales]) / 4
    check(loss, torch.randn(length), torch.randn(6, 11, length), log_std, torch.randn(6, 11) + 2)


@pytest.mark.parametrize("power", [12, 15, 18, 20])
def test_long_rows_keep_their_accuracy(power):
    """Equal terms round the same way at every addition. Many rows are taken whole, and a few in passes."""
    logits = torch.full((min(9, 2 ** (22 - power)), 2**power), -0.1)
    logits[:, 0] = 0
    loss, gradient = loss_and_gradients(
        lambda x: fn.nll(fn.Categorical(logits=x), torch.zeros(len(x), dtype=torch.long)), logits, upstream=1
    )
    total = 1 + (2**power - 1) * logits[0, 1].double().exp()
    share = logits[0, 1].double().exp() / total / len(logits)
    assert_near([loss, gradient[:, 1:].amin(), gradient[:, 1:].amax()], [total.log(), share, share])


@pytest.mark.parametrize("shape", [(1, 2**19, 2), (1, 4096, 250), (2, 64, 4096)], ids=str)
def test_long_rows_across_memory_keep_their_accuracy(shape):
    logits = torch.full(shape, -0.1)
    logits[:, 0] = 0
    first = torch.zeros(without(shape, 1), dtype=torch.long)
    losses = fn.nll(fn.Categorical(logits=logits.movedim(1, -1)), first, reduction="none")
    exact = (1 + (shape[1] - 1) * logits[0, 1, 0].double().exp()).log()
    assert_near([losses.amin(), losses.amax()], [exact, exact])


@pytest.mark.parametrize("extreme", [-200.0, 60.0])
def test_a_slab_has_rows_that_need_care_among_rows_that_do_not(extreme):
    """Its operands are not all read in place: one is packed, one has 64 bits, and one is broadcast."""

    def loss(head, y):
        rates = fn.Exp(head[..., 1::2])
        return fn.nll(fn.PoissonMultinomial(rates, 1, 0.0), y, weight=weight, dim=-1)

    head, weight = torch.randn(3, 1001, 2 * 37), torch.rand(37)
    head[1, :, 11] += extreme
    check(loss, head, torch.poisson(torch.ones(3, 1001, 37)).long())


def test_a_slab_of_softmax_means_drops_what_its_mask_says():
    """The last elements are dropped and hold bad values, and copies of them fill the last pack."""

    def loss(head, y, mask):
        return fn.nll(fn.Poisson(fn.Softmax(head, 1), 900.0), y, mask)

    mask = torch.rand(2, 901, 1) < 0.8
    mask[:, -1] = False
    check(loss, torch.randn(2, 901, 41), torch.poisson(torch.ones(2, 901, 41)).where(mask, -1), mask)


@pytest.mark.parametrize(
    "layout",
    ["short", "medium", "ragged", "planes", "a few tracks", "large planes", "a slab of a few tracks"],
)
def test_what_fills_a_batch_raises_no_error(layout):
    """The last rows are dropped and hold bad values, and copies of them fill the batch."""
    shape, dim = LAYOUTS[layout]
    logits, std, y = torch.randn(shape), torch.rand(shape) + 0.5, torch.randn(without(shape, dim))
    mask = torch.ones_like(y, dtype=torch.bool)
    mask.view(-1)[-2:] = False

    def loss(logits, std):
        return fn.nll(fn.Mixture(fn.Normal(0.0, std=std), logits, dim), y, mask)

    spoilt = [x.where(mask.unsqueeze(dim), bad) for x, bad in ((logits, torch.nan), (std, -1))]
    assert_same_bits(loss_and_gradients(loss, *spoilt), loss_and_gradients(loss, logits, std))


def profiles_with_one_extreme_row(shape, dim):
    """Only its slab is summed a second time."""
    loss, head, *others = profiles(shape, dim)
    head[1, :, 11] -= 200
    return loss, head, *others


LARGE = [
    (cells, (70, 2500), -1),
    (mixture, (20000, 5), -1),
    (classes, (3, 21, 2000), 1),
    (classes, (2, 70000), -1),
    (classes, (2, 5, 9000), 1),
    (classes, (9, 700, 49), 1),  # Two threads take whole slabs, and five share each.
    (profiles, (1, 6860, 35), 1),
    (profiles_with_one_extreme_row, (2, 6860, 35), 1),
]


@pytest.mark.parametrize(("program", "shape", "dim"), LARGE)
def test_bits_depend_on_the_inputs_alone(cpu_kernel, program, shape, dim):
    loss, *tensors = program(shape, dim)
    threads, results = torch.get_num_threads(), []
    try:
        for count, passes in ((1, 1), (2, 2), (5, 1)):
            torch.set_num_threads(count)
            with cpu_kernel.passes(passes):
                results.append(loss_and_gradients(loss, *tensors, upstream=1))
    finally:
        torch.set_num_threads(threads)
    for other in results[1:]:
        assert_same_bits(other, results[0])
    first_alone = loss_and_gradients(lambda x: loss(x, *tensors[1:]), tensors[0], upstream=1)
    assert_same_bits(first_alone, results[0][:2])


@pytest.mark.parametrize(("program", "shape", "dim"), [(cells, (256, 2000), -1), *LARGE[1:]])
def test_there_is_no_full_size_temporary(program, shape, dim):
    loss, first, *others = program(shape, dim)
    first.requires_grad_()
    peak = peak_bytes(lambda: torch.autograd.grad(loss(first, *others), first), first.device)
    assert first.nbytes <= peak <= first.nbytes * 1.05


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("base", [fn.Poisson, fn.NegativeBinomial])
def test_an_element_has_the_same_bits_among_zeros_as_among_counts(base, dtype, masked):
    """Among zeros, the other counts are taken apart. One mean is so large that it needs the careful loop."""
    log_mean, second, gate = torch.randn(3, 2500).to(dtype)
    log_mean[1500] = 85
    y = torch.poisson(torch.full((2500,), 0.1)).to(dtype)
    mask = torch.rand(2500) < 0.9 if masked else None

    def among(target):
        def loss(log_mean, second, gate):
            counts = base(fn.Exp(log_mean), fn.Softplus(second))
            return fn.nll(fn.ZeroInflated(counts, gate), target, mask, reduction="none")

        return [x[::2] for x in loss_and_gradients(loss, log_mean, second, gate)]

    crowded = y.clone()
    crowded[1::2] = 3
    assert_same_bits(among(y), among(crowded))


def test_a_bad_count_among_zeros_is_named():
    y = torch.zeros(2500)
    y[1234] = -1
    with pytest.raises(ValueError, match="target"):
        fn.nll(fn.ZeroInflated(fn.NegativeBinomial(torch.rand(2500), 2.0), 0.0), y)
