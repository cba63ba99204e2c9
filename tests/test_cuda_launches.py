"""What the cuda backend launches, and when it loads kernels. The simulator stands in for the GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import statsmodels.api as sm
import torch
from torch.testing import assert_close

import fusednll as fn
from fusednll import _native
from fusednll.backends.gpu.driver import Driver
from tests.simulator import simulated, simulated_driver
from tests.simulator.driver import SimulatedLibrary
from tests.support.backends import needs_simulator
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.stand_in import UnrunKernels, standing_in_for_the_gpu

pytestmark = needs_simulator
H100_MULTIPROCESSORS = 132


def leaf(*shape):
    return (torch.rand(shape) + 0.5).requires_grad_()


def step(loss, *leaves, scale=1.0):
    return torch.autograd.grad(loss, leaves, torch.full_like(loss, scale))


class TorchOperations(torch.profiler.profile):
    """Those that would be launches on a GPU."""

    def names(self):
        harmless = ("empty", "as_strided", "view", "detach")
        names = {event.name for event in self.events() if event.name.startswith("aten::")}
        return {name for name in names if not any(word in name for word in harmless)}


@pytest.mark.parametrize(
    ("shape", "threads"), [((256, 16_000), 128), ((256, 16_384), 256), ((132, 50_257), 512)], ids=str
)
def test_longer_rows_get_wider_blocks(shape, threads):
    kernels, logits = UnrunKernels(), torch.zeros(shape, dtype=torch.bfloat16)
    with standing_in_for_the_gpu(kernels):
        fn.nll(fn.Categorical(logits=logits), torch.zeros(shape[0], dtype=torch.long))
    (kind,) = kernels.kinds
    assert (kind.walk, kind.threads, kind.row_threads) == ("whole rows", threads, threads)


@pytest.mark.parametrize(("masked", "one_pass_from"), [(False, 1), (True, 1), (True, 2**62)], ids=str)
@pytest.mark.parametrize(
    ("std", "dim"),
    [("full", None), ("full", -1), ("column", -1), ("row", 0), ("channel", (1, 2)), ("scalar", None)],
    ids=str,
)
def test_a_step_takes_three_launches_and_one_more_to_count(masked, one_pass_from, std, dim):
    shape = (8, 40, 1000)
    own = {"full": shape, "column": shape[2:], "row": (*shape[:2], 1), "channel": (shape[1], 1), "scalar": ()}
    loc, std, target, mask = leaf(*shape), leaf(*own[std]), torch.rand(shape), torch.rand(shape) < 0.7
    upstream = torch.ones(target.sum(dim).shape)
    kernels = UnrunKernels(Driver(0, SimulatedLibrary(sample=False)))  # The driver keeps the workspace.
    with standing_in_for_the_gpu(kernels) as backend:
        backend.one_pass_from = one_pass_from
        for _ in range(2):  # The first call also makes the buffers that the kernels report to.
            kernels.launch.reset_mock()
            with TorchOperations() as others:
                loss = fn.nll(fn.Normal(loc, std=std), target, mask=mask if masked else None, dim=dim)
                torch.autograd.grad(loss, (loc, std), upstream)
    assert 2 + masked <= kernels.launch.call_count <= 3 + masked
    assert others.names() == set()


def test_gradients_along_two_grains_take_three_launches_too():
    parameters = [leaf(1, 50, 1), leaf(40, 1, 60)]
    with standing_in_for_the_gpu(kernels := UnrunKernels()):
        step(fn.nll(fn.Laplace(*parameters), torch.rand(40, 50, 60), dim=0), *parameters)
    assert kernels.launch.call_count == 3


@pytest.mark.parametrize("dim", [None, -1])
def test_a_correct_guess_starts_few_blocks_that_do_next_to_nothing(dim):
    x = leaf(4096, 4096)
    with simulated(sample=True) as launches:
        step(fn.nll(fn.Poisson(fn.Exp(x)), x.detach(), dim=dim, constant="drop"), x)
    forward, backward = launches
    assert backward.blocks <= 4 * H100_MULTIPROCESSORS < forward.blocks
    assert backward.instructions < x.numel() / 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("columns", [24, 1000, 4097, 50_000])
def test_column_sums_fill_an_h100(dtype, columns):
    x = torch.empty(2**24 // columns, columns, dtype=dtype, requires_grad=True)
    with standing_in_for_the_gpu(kernels := UnrunKernels()):
        fn.gaussian_nll_loss(x, x.detach(), leaf(1, columns).to(dtype))
    blocks, _, _ = kernels.launch.call_args_list[0].args
    assert blocks >= 4 * H100_MULTIPROCESSORS


@pytest.mark.parametrize("is_program", [False, True])
@pytest.mark.parametrize("shape", [(256, 20_000), (1024, 7500), (1024, 20_000), (16_384, 2000)], ids=str)
def test_sums_both_ways_fill_an_h100_from_a_small_workspace(shape, is_program):
    x, theta = torch.empty(shape, dtype=torch.bfloat16, requires_grad=True), leaf(shape[1])
    likelihood = fn.NegativeBinomial(fn.Softmax(x), theta) if is_program else fn.Normal(x, std=theta)
    with standing_in_for_the_gpu(kernels := UnrunKernels()):
        fn.nll(likelihood, x.detach(), dim=-1)
    blocks, _, words = kernels.launch.call_args.args
    bands, strips = (words[_native.WORDS[name]] for name in ("row_blocks", "column_blocks"))
    assert blocks >= 2 * H100_MULTIPROCESSORS
    assert 8 * (strips * shape[0] + bands * shape[1]) <= 2.1 * 2**20


@pytest.mark.parametrize(("rows", "is_wide"), [(2**29, False), (3 * 2**29, True)])
def test_a_gradient_that_reaches_further_than_any_input_gets_wide_indices(rows, is_wide):
    head, kernels = leaf(1, 3).expand(rows, 3), UnrunKernels()
    with standing_in_for_the_gpu(kernels) as backend:
        backend.one_pass_from = 2**62  # So the gradient is only foreseen, and takes no memory.
        fn.nll(fn.StudentT(*fn.unbind(head)), torch.ones(()))
    assert {bool(kind.wide_indices) for kind in kernels.kinds if kind.formula.outputs > 1} == {is_wide}


def test_column_sums_over_long_odd_rows_with_wide_indices():
    def loss(loc, std, target):
        return fn.nll(fn.Normal(loc, std=std), target, reduction="sum")

    shape = (2, 37, 1031)
    target = torch.empty(2**32 + 2**16, dtype=torch.uint8)  # Few of its pages are touched.
    target = target.as_strided(shape, (2**32, shape[2], 1)).copy_(torch.randint(4, shape))
    inputs = leaf(*shape), leaf(2, 1, 1031), target
    with standing_in_for_the_gpu(kernels := UnrunKernels()):
        loss(*inputs)
    kind = kernels.kinds[0]  # Strips have a known width only if they keep within runs.
    assert (kind.walk, kind.row_threads, kind.wide_indices) == ("down columns", 32, True)
    with simulated():
        found = loss_and_gradients(loss, *inputs)
    assert_near(found, on_reference(loss, *inputs))


def test_narrow_column_sums_leave_their_last_block_few_partial_sums():
    loc, std, target = leaf(1, 64).detach().expand(2**20, 64), leaf(64), torch.ones(())
    with standing_in_for_the_gpu(kernels := UnrunKernels()):
        fn.nll(fn.Normal(loc, std=std), target)
    _, _, words = kernels.launch.call_args.args
    assert 4 * H100_MULTIPROCESSORS <= words[_native.WORDS["row_blocks"]] <= 16 * H100_MULTIPROCESSORS


def _single_cell(cells, genes, theta_shape, dim=-1):
    leaves = leaf(cells, genes), leaf(*theta_shape), leaf(cells, genes)
    counts = fn.NegativeBinomial(fn.Softmax(leaves[0]), fn.Exp(leaves[1]), exposure=torch.ones(cells, 1))
    return fn.nll(fn.ZeroInflated(counts, leaves[2]), torch.ones(cells, genes), dim=dim), leaves


@pytest.mark.parametrize(
    ("cells", "genes", "theta_shape", "walks"),
    [
        (128, 2000, (128, 2000), ["whole rows"]),
        (128, 2000, (), ["whole rows"]),
        (128, 2000, (2000,), ["whole rows", "down columns"]),
        (400, 20000, (20000,), ["whole rows", "down columns"]),
        (8, 20000, (20000,), ["along rows"] * 3 + ["down columns"]),
    ],
    ids=str,
)
def test_a_row_program_takes_few_launches_and_its_first_forward_loads_all(cells, genes, theta_shape, walks):
    with standing_in_for_the_gpu(kernels := UnrunKernels()) as backend:
        _single_cell(cells, genes, theta_shape)
        assert [kind.walk for kind in kernels.kinds[: kernels.launch.call_count]] == walks
        loaded = len(kernels.kinds)
        for more, backend.one_pass_from in [(1, 0), (5, 2**62)]:
            shape = tuple(size + more if size == cells else size for size in theta_shape)
            loss, leaves = _single_cell(cells + more, genes, shape)
            torch.autograd.grad(loss.sum() if more == 1 else loss.mean(), leaves)
        assert len(kernels.kinds) == loaded


def test_long_rows_of_another_length_compile_nothing():
    with standing_in_for_the_gpu(kernels := UnrunKernels()):
        for classes in (17_001, 32_000, 50_257):  # All take the widest blocks.
            logits = leaf(1, classes).expand(600, -1).contiguous()
            step(fn.nll(fn.Categorical(logits=logits), torch.zeros(600, dtype=torch.int64)), logits)
    assert [kind.walk for kind in kernels.kinds] == ["whole rows"] * 3


def _masked(head, target, dim):
    loc, raw = fn.chunk(head, 2)
    return fn.nll(
        fn.Laplace(loc, fn.Softplus(raw, floor=head.numel() ** -0.5)), target, mask=target > 0.3, dim=dim
    )


@pytest.mark.parametrize("dim", [None, -1])
def test_the_first_forward_loads_all_that_training_will_need(dim):
    with standing_in_for_the_gpu(kernels := UnrunKernels()) as backend:
        head = leaf(5, 32)
        _masked(head, torch.rand(5, 16), dim)
        loaded = len(kernels.kinds)
        for rows, backend.one_pass_from, scale in [
            (7, 0, 1),
            (300, 0, 0.3),
            (9, 0, 2),
            (2, 0, 2),
            (40, 2**62, 1),
        ]:
            head = leaf(rows, 16 * rows)
            loss = _masked(head, torch.rand(rows, 8 * rows), dim)
            torch.autograd.grad(loss.sum() * scale if rows % 2 else loss.mean(), head)
        assert len(kernels.kinds) == loaded


def _captured_step(driver, x, upstream, separately):
    with driver.capturing() as forward:
        loss = fn.poisson_nll_loss(x, x.detach())
        if not separately:
            return (forward,), torch.autograd.grad(loss, x, upstream)
    with driver.capturing() as backward:
        return (forward, backward), torch.autograd.grad(loss, x, upstream)


@pytest.mark.parametrize("separately", [False, True], ids=["one_graph", "two_graphs"])
def test_a_replayed_backward_follows_its_upstream_gradient(separately):
    x, upstream = leaf(20_000), torch.ones(())
    with simulated_driver() as driver:
        step(fn.poisson_nll_loss(x, x.detach()), x)
        graphs, (gradient,) = _captured_step(driver, x, upstream, separately)
        graphs[0]()
        for value in (0.3, 1.0, 0.3):
            upstream.fill_(value)
            graphs[-1]()
            assert_close(gradient * len(x), value * (x.exp() - x).detach())


def test_a_whole_captured_step_still_takes_one_pass():
    x = leaf(2**20)
    with simulated_driver(sample=True) as driver:
        step(fn.poisson_nll_loss(x, x.detach()), x)
        (replay,), _ = _captured_step(driver, x, torch.ones(()), separately=False)
        replay()
    assert driver.launches[-1].instructions < len(x)


def test_a_thread_with_no_context_gets_one_and_the_same_bits():
    x = torch.rand(300, 70)

    def run(_=None):
        return loss_and_gradients(fn.gaussian_nll_loss, x, x.flip(0), x[:1] + 1)

    with simulated(), ThreadPoolExecutor(2) as pool:
        expected = run()
        _native.forget()
        for found in pool.map(run, range(3)):
            assert_same_bits(found, expected)


def test_the_demos_loss_and_gradient():
    visits = sm.datasets.randhie.load_pandas()
    covariates = torch.tensor(sm.add_constant(visits.exog).to_numpy(), dtype=torch.float32)
    counts = torch.tensor(visits.endog.to_numpy(), dtype=torch.float32)
    fitted = sm.GLM(visits.endog, sm.add_constant(visits.exog), family=sm.families.Poisson()).fit()
    log_rate = covariates @ torch.tensor(fitted.params.to_numpy(), dtype=torch.float32)

    def loss(log_rate):
        return fn.poisson_nll_loss(log_rate, counts, full=True)

    with simulated() as launches:
        found = loss_and_gradients(loss, log_rate)
    assert len(launches) == 2
    assert found[0].item() * len(counts) == pytest.approx(62177.983, rel=1e-6)
    assert_near(found, on_reference(loss, log_rate))
    assert (covariates.T @ found[1]).abs().max() < 1e-5, "the fit is the minimum"
