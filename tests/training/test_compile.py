"""torch.compile, with the formula traced into the graph and with the kernels called from it."""

from functools import partial
from unittest import mock

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import fusednll as fn
from fusednll.core.call import Call, fill_slots
from fusednll.engine import tracing
from fusednll.families import FAMILIES
from tests.support.backends import CPU, GPU, raises_domain_error
from tests.training.cases import (
    CHUNKED,
    GAUSSIAN,
    MASKED,
    POISSON,
    UNBOUND_ROWS,
    assert_same_bits,
    gradients,
    outcome,
)
from tests.training.test_transforms import TRANSFORMS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_compiler")]
DEVICE = GPU or CPU
LARGE = tracing.TRACE_BELOW * tracing.TIMES_FOR_TORCHS_FORMULAS  # Rows enough for the kernels.


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True, **options})


@pytest.fixture(params=["traced", "kernels"])
def expansion(request):
    with mock.patch.object(tracing, "TRACE_BELOW", 2**62 if request.param == "traced" else 0):
        yield request.param


def recording(graphs):
    """A compiler that lists the operators of each forward and backward graph."""

    def record(module, _):
        graphs.append([str(node.target) for node in module.graph.nodes if node.op == "call_function"])
        return torch._functorch.aot_autograd.make_boxed_func(module)

    return aot_autograd(fw_compiler=record)


def test_a_full_graph_gives_the_eager_bits(each_kind):
    for case in (POISSON, UNBOUND_ROWS):
        inputs = case.inputs(each_kind.device)
        assert_same_bits(outcome(compiled(case.fused), inputs, 0.3), outcome(case.fused, inputs, 0.3))


def test_dynamic_shapes_compile_once(case, expansion):
    loss = compiled(case.fused, dynamic=True)
    for rows, stance in ((5, "default"), (9, "fail_on_recompile"), (3000, "fail_on_recompile")):
        inputs = case.inputs(DEVICE, rows)
        with torch.compiler.set_stance(stance):
            assert_close(outcome(loss, inputs), outcome(case.fused, inputs))


def test_a_small_loss_is_traced_and_a_large_one_is_not():
    graphs = []
    loss = compiled(GAUSSIAN.fused, backend=recording(graphs), dynamic=False)
    for rows in (2, LARGE):
        loss(*GAUSSIAN.inputs(DEVICE, rows))
    assert ["fusednll.nll_forward.default" in graph for graph in graphs] == [DEVICE != CPU, True]


@pytest.mark.parametrize("case", [CHUNKED, UNBOUND_ROWS], ids=str)
def test_a_packed_head_gets_its_gradient_in_one_piece(case):
    graphs = []
    outcome(compiled(case.fused, backend=recording(graphs)), case.inputs(DEVICE, LARGE))
    assert graphs[1] == ["fusednll.nll_backward.default", "<built-in function getitem>"]


def test_a_short_last_batch_does_not_slow_the_full_ones():
    graphs = []
    loss = compiled(MASKED.fused, backend=recording(graphs))
    for rows in (LARGE, 3):
        loss(*MASKED.inputs(DEVICE, rows))
    assert [graph.count("fusednll.nll_forward.default") for graph in graphs[:2]] == [2, 2]


def test_a_large_compiled_mean_has_only_our_operators():
    graphs = []
    outcome(compiled(MASKED.fused, backend=recording(graphs)), MASKED.inputs(DEVICE, LARGE))
    assert not [name for graph in graphs for name in graph if name.startswith("aten.")]


@pytest.mark.parametrize(("family", "traced"), [("gaussian_nll", False), ("poisson_nll_log_input", True)])
def test_on_a_gpu_a_loss_with_a_domain_to_check_is_not_traced(family, traced):
    call = Call(family, torch.float32, "mean", "drop", (1e-6,) * len(FAMILIES[family].options))
    for device, expected in (("cpu", True), ("cuda", traced)):
        with FakeTensorMode():
            inputs = tuple(torch.empty(4, device=device) for _ in FAMILIES[family].inputs)
            assert (tracing.type_to_trace_in(call, fill_slots(family, inputs)) is not None) == expected


def test_the_plain_poisson_loss_is_traced_at_any_size():
    graphs = []
    compiled(POISSON.fused, backend=recording(graphs))(*POISSON.inputs(DEVICE, LARGE))
    assert "aten.exp.default" in graphs[0]


def test_a_traced_formula_does_not_cancel_at_large_counts():
    x = torch.full((3,), 1e7, device=DEVICE)
    loss = compiled(fn.poisson_nll_loss)(x, x, log_input=False, full=True)
    assert_close(loss.item(), 8.977986, rtol=1e-6, atol=0)


def test_the_chosen_backend_is_part_of_the_graph():
    graphs, inputs = [], GAUSSIAN.inputs(rows=LARGE)
    loss = compiled(GAUSSIAN.fused, backend=recording(graphs))
    loss(*inputs)
    with fn.backend("reference"):
        loss(*inputs)
    assert ["fusednll.nll_forward.default" in graph for graph in graphs] == [True, False]


def test_modules_and_changing_numbers(expansion):
    gaussian, likelihood = fn.GaussianNLLLoss(full=True), fn.LikelihoodLoss(dim=-1, beta=0.5)

    def loss(x, y, var):
        return gaussian(x, y, var) + likelihood(fn.Normal(x, std=var), y).sum()

    x, _, y = GAUSSIAN.inputs(DEVICE)
    for var in (0.5, 2.0, 3.0):
        found, expected = (outcome(partial(each, y=y, var=var), [x]) for each in (compiled(loss), loss))
        assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_changing_number_stops_recompiling(expansion, dtype):
    loss, x = compiled(fn.gaussian_nll_loss), GAUSSIAN.inputs(DEVICE, dtype=dtype)[0]
    compare = assert_same_bits if expansion == "kernels" else assert_close
    for step in range(5):
        numbers = {"target": 0.7 - 0.3 * step, "var": 0.1 + 0.3 * step}
        with torch.compiler.set_stance("default" if step < 2 else "fail_on_recompile"):
            compare(*[outcome(partial(each, **numbers), [x]) for each in (loss, fn.gaussian_nll_loss)])
    assert_close(loss(x, 1e30, 1e60), fn.gaussian_nll_loss(x, 1e30, 1e60))
    with pytest.raises(Exception, match="var has negative"):
        loss(x, 0.5, -1.0)


@pytest.mark.parametrize(
    ("legacy", "reduction"),
    [({"reduce": False}, "none"), ({"size_average": False}, "sum"), ({"reduce": True}, "mean")],
)
def test_legacy_options(legacy, reduction):
    inputs = POISSON.inputs(DEVICE)
    loss = compiled(fn.poisson_nll_loss)(*inputs, **legacy)
    assert_close(loss, POISSON.formula(*inputs, reduction=reduction))


def test_a_family_whose_formula_cancels_keeps_its_kernels():
    def loss(raw, concentration, y, keep):
        return fn.nll(fn.NegativeBinomial(fn.Exp(raw), concentration * 1e12), y, mask=keep, reduction="sum")

    inputs = MASKED.inputs(DEVICE)
    assert_same_bits(outcome(compiled(loss), inputs), outcome(loss, inputs))


def test_a_size_that_depends_on_the_data():
    def loss(raw, exposure, y, keep):
        return fn.poisson_nll_loss(raw[keep], y[keep]) + fn.nll(fn.Poisson(fn.Exp(raw[keep])), y[keep])

    inputs = MASKED.inputs(DEVICE)
    inputs[1].requires_grad_(False)
    assert_close(outcome(compiled(loss), inputs), outcome(loss, inputs))


def test_an_empty_batch(expansion):
    loss, gradient, _ = outcome(compiled(MASKED.fused), MASKED.inputs(DEVICE, rows=0))
    assert loss == 0
    assert gradient.numel() == 0


def test_a_negative_variance_raises(expansion):
    x, var, y = GAUSSIAN.inputs(DEVICE)
    with raises_domain_error("var has negative"):
        compiled(GAUSSIAN.fused)(x, -var.detach(), y)


def test_a_freed_input_raises():
    x, var, y = GAUSSIAN.inputs(DEVICE, LARGE)
    loss = compiled(GAUSSIAN.fused)
    loss(x, var, y)
    y.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="larger than its storage"):
        loss(x, var, y)


def test_autocast_and_inference_mode(expansion):
    x, var, y = GAUSSIAN.inputs(DEVICE, dtype=torch.bfloat16)
    with torch.inference_mode(), torch.autocast(DEVICE.type, torch.bfloat16):
        loss = compiled(GAUSSIAN.fused)(x, var, y)
    assert_close(loss, GAUSSIAN.formula(x.float(), var.float(), y.float()))


@pytest.mark.parametrize("name", ["grad", "jvp", "vmap", "dual_tensors"])
@pytest.mark.parametrize("case", [GAUSSIAN, CHUNKED], ids=str)
def test_compiled_transforms(case, name):
    inputs = [x.detach() for x in case.inputs(DEVICE, dtype=torch.float64)]
    learned, transform = tuple(inputs[: case.learned]), TRANSFORMS[name]
    found = compiled(transform)(case.bound(case.fused, inputs), learned)
    assert_close(found, transform(case.bound(case.formula, inputs), learned))


def test_checkpointing_inside_a_graph(expansion):
    def loss(*inputs):
        return torch.utils.checkpoint.checkpoint(CHUNKED.fused, *inputs, use_reentrant=False)

    inputs = CHUNKED.inputs(DEVICE)
    assert_close(outcome(compiled(loss), inputs), outcome(CHUNKED.formula, inputs))


@pytest.mark.parametrize("prepare", [lambda loss: loss, compiled], ids=["eager_forward", "compiled_forward"])
def test_compiled_autograd(prepare):
    inputs = CHUNKED.inputs(DEVICE, 2000)
    loss = prepare(CHUNKED.fused)(*inputs)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        loss.backward()
    assert_close(inputs[0].grad, gradients(CHUNKED.formula(*inputs), inputs)[0])


@pytest.mark.parametrize(("case", "rows"), [(GAUSSIAN, 5), (UNBOUND_ROWS, 3000)], ids=str)
def test_inductor(case, rows):
    def loss(head, *others):
        return case.fused(head.transpose(0, 1) * 2, *others).mean()

    first, *others = case.inputs(DEVICE, rows)
    inputs = [first.detach().transpose(0, 1).contiguous().requires_grad_(), *others]
    assert_close(outcome(compiled(loss, backend="inductor"), inputs), outcome(loss, inputs))
