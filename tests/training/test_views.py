"""`part.tensor`, beside a loss that may be packed."""

import copy
import operator
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fusednll as fn
from tests.training.cases import assert_same_bits, real

SPLITS = pytest.mark.parametrize(
    "split", [lambda by, x: by.unbind(x, -1), lambda by, x: by.chunk(x, 2, 1)], ids=["unbind", "chunk"]
)
SHORT = "Ask for part.tensor before"


def normal(loc, raw):
    y = torch.linspace(-1, 1, loc.shape[0]).to(loc.head.tensor if hasattr(loc, "head") else loc)
    return fn.nll(fn.Normal(loc, std=fn.Softplus(raw)), y.view(-1, *[1] * (len(loc.shape) - 1)))


def is_packed(loss, head):
    return [getattr(node, "variable", None) is head for node, _ in loss.grad_fn.next_functions] == [True]


@pytest.fixture
def head(each_kind):
    return real(5, 2).to(each_kind.device).requires_grad_()


@SPLITS
def test_a_view_that_is_asked_for_first_sees_the_loss(head, split):
    def gradients(loc, raw, view):
        hooked = []
        view.register_hook(hooked.append)
        return torch.autograd.grad(normal(loc, raw) + view.square().sum(), (view, head)), hooked

    parts, views = split(fn, head), split(torch, head)
    assert_close(gradients(*parts, parts[0].tensor), gradients(*views, views[0]))


@SPLITS
def test_a_view_that_is_asked_for_afterwards_passes_gradients_on(head, split):
    parts, views = split(fn, head), split(torch, head)
    found = normal(*parts) + parts[0].tensor.square().sum() + normal(*parts)
    expected = 2 * normal(*views) + views[0].square().sum()
    assert_close(*[torch.autograd.grad(each, head) for each in (found, expected)])
    assert parts[0].tensor is parts[0].tensor
    assert type(parts[0].tensor * 2) is torch.Tensor
    assert_close(pickle.loads(pickle.dumps(parts[0].tensor)), views[0])


@pytest.mark.parametrize(
    "ask",
    [
        lambda loss, view, head: torch.autograd.grad(loss, view),
        lambda loss, view, head: torch.autograd.grad(loss, (head, view), allow_unused=True),
        lambda loss, view, head: view.register_hook(print),
        lambda loss, view, head: view.retain_grad(),
        lambda loss, view, head: (loss.backward(inputs=[view]), view.grad),
    ],
    ids=["grad", "grad_beside_the_head", "hook", "retain_grad", "backward"],
)
def test_a_view_that_is_asked_for_afterwards_refuses_its_own_gradient(head, ask):
    loc, raw = fn.unbind(head)
    loss = normal(loc, raw) + loc.tensor.square().sum()
    with pytest.raises(RuntimeError, match=SHORT):
        ask(loss, loc.tensor, head)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_view_that_is_first_asked_for_without_grad_still_leads_to_the_head(head, mode):
    loc, raw = fn.unbind(head)
    with mode():
        assert loc.tensor.grad_fn is not None
    assert_close(*[torch.autograd.grad(normal(*parts), head) for parts in ((loc, raw), head.unbind(-1))])


def test_looking_at_a_distribution_leaves_its_loss_packed(kernel):
    head = real(5, 2).abs().to(kernel.device).requires_grad_()
    distribution = fn.Laplace(*fn.unbind(head))
    assert (distribution.batch_shape, "5" in repr(distribution)) == ((5,), True)
    with torch.no_grad():
        target = distribution.mode.clone()
    assert is_packed(fn.nll(distribution, target), head)
    assert is_packed(fn.nll(copy.copy(distribution), distribution.mode.detach()), head)


def test_a_checkpoint_recomputes_a_packed_loss_after_its_view_was_asked_for(head):
    parts = fn.unbind(head)
    loss = checkpoint(normal, *parts, use_reentrant=False) + parts[0].tensor.sum()
    expected = normal(*head.unbind(-1)) + head[:, 0].sum()
    assert_close(*[torch.autograd.grad(each, head) for each in (loss, expected)])


@SPLITS
@pytest.mark.parametrize("upstream", [1.0, 0.3], ids=["right_guess", "wrong_guess"])
def test_replacing_the_heads_data_before_the_loss(kernel, split, upstream):
    head, results = torch.nn.Parameter(real(5, 2).to(kernel.device)), []
    new = real(5, 2).to(kernel.device)
    for count in (1, 2):
        head.data = -new
        parts = split(fn, head)
        head.data = new
        with kernel.passes(count):
            results.append(torch.autograd.grad(normal(*parts) * upstream, head))
    assert_same_bits(*results)
    assert_close(results[0], torch.autograd.grad(normal(*split(torch, head)) * upstream, head))


def test_replacing_the_heads_data_with_another_shape(head):
    parts = fn.unbind(head)
    head.data = head.new_zeros(5, 3)
    with pytest.raises(RuntimeError, match="cut into 2 parts"):
        normal(*parts)


@pytest.mark.parametrize("size", range(8))
@pytest.mark.parametrize("chunks", [1, 2, 3, 5])
def test_there_are_as_many_parts_as_torch_gives(size, chunks):
    head = torch.zeros(size, 2, requires_grad=True)
    assert [x.shape for x in fn.chunk(head, chunks, 0)] == [x.shape for x in head.chunk(chunks, 0)]


@pytest.mark.parametrize(
    ("chunks", "dim", "error"), [(0, 0, RuntimeError), (2, 2, IndexError), (2, 0.0, TypeError)]
)
def test_a_bad_cut_gives_torchs_error(chunks, dim, error):
    with pytest.raises(error):
        fn.chunk(torch.zeros(4, 2, requires_grad=True), chunks, dim)


@pytest.mark.parametrize("name", ["loc", "mean", "mode"])
def test_an_attribute_that_is_a_late_view_refuses_its_own_gradient(head, name):
    loc, raw = fn.unbind(head)
    distribution = fn.Laplace(loc, fn.Exp(raw))
    loss, view = fn.nll(distribution, head.new_ones(5)), getattr(distribution, name)
    with pytest.raises(RuntimeError, match=SHORT):
        torch.autograd.grad(loss + view.sum(), view)


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
def test_views_in_compiled_code():
    def checkpointed(head):
        loc, raw = fn.unbind(head)
        return checkpoint(lambda: normal(loc, raw) + loc.tensor.sum(), use_reentrant=False)

    def late(head):
        loc, raw = fn.unbind(head)
        total = torch.compile(lambda x: torch.cat([x]).sum(), backend="aot_eager", fullgraph=True)
        return normal(loc, raw) + total(loc.tensor)

    def from_outside(head):
        loss = torch.compile(lambda a, b: normal(a, b) + a.tensor.sum(), backend="aot_eager", fullgraph=True)
        return loss(*fn.unbind(head))

    head = real(5, 2).requires_grad_()
    expected = torch.autograd.grad(normal(*head.unbind(-1)) + head[:, 0].sum(), head)
    for loss in (torch.compile(checkpointed, backend="eager", fullgraph=True), late, from_outside):
        assert_close(torch.autograd.grad(loss(head), head), expected)

    loc, raw = fn.unbind(head)
    loss = torch.compile(normal, backend="aot_eager", fullgraph=True)(loc, raw) + loc.tensor.sum()
    with pytest.raises(RuntimeError, match=SHORT):
        torch.autograd.grad(loss, loc.tensor)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + 1,
        lambda x: 2 * x,
        lambda x: torch.ones(3) / x,
        operator.neg,
        lambda x: x[0],
        lambda x: x > 0,
        torch.exp,
        lambda x: torch.stack([x, x]),
        lambda x: x.exp(),
        lambda x: fn.poisson_nll_loss(x, torch.ones(3)),
    ],
)
def test_arithmetic_on_a_part_or_a_link_says_what_to_write(misuse):
    part = fn.unbind(torch.zeros(3, 2))[0]
    for x, advice in (
        (part, "part.tensor"),
        (fn.Exp(part), r"raw.exp\(\)"),
        (fn.Softplus(part), r"softplus\(raw"),
    ):
        with pytest.raises((TypeError, AttributeError), match=advice):
            misuse(x)
