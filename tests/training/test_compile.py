"""torch.compile, with the formula traced into the graph and with the kernels called from it."""

from functools import partial, wraps
from unittest import mock

import numpy as np
import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.testing import assert_close

import fusednll as fn
from fusednll import _native
from fusednll.engine import tracing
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
LARGE = tracing.TRACE_BELOW  # Rows enough for the kernels.
ONE_PASS = "fusednll.nll_one_pass.default"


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


def test_dynamic_shapes_compile_once(case):
    loss = compiled(case.fused, dynamic=True)
    for rows, stance in ((5, "default"), (9, "fail_on_recompile"), (3000, "fail_on_recompile")):
        inputs = case.inputs(DEVICE, rows)
        with torch.compiler.set_stance(stance):
            assert_close(outcome(loss, inputs), outcome(case.fused, inputs))


@pytest.mark.parametrize(
    ("case", "traced"), [(POISSON, True), (GAUSSIAN, DEVICE == CPU), (CHUNKED, False)], ids=str
)
def test_only_a_small_drop_in_is_traced(case, traced):
    graphs = []
    loss = compiled(case.fused, backend=recording(graphs), dynamic=False)
    for rows in (2, LARGE):
        loss(*case.inputs(DEVICE, rows))
    assert [ONE_PASS not in graph for graph in graphs] == [traced, False]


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
    assert [sum("fusednll" in name for name in graph) for graph in graphs[:2]] == [2, 2]


def test_a_large_compiled_mean_has_only_our_operators():
    graphs = []
    outcome(compiled(MASKED.fused, backend=recording(graphs)), MASKED.inputs(DEVICE, LARGE))
    assert not [name for graph in graphs for name in graph if name.startswith("aten.")]


def test_a_small_loss_does_not_cancel_at_large_counts():
    x = torch.full((3,), 1e7, device=DEVICE)
    loss = compiled(fn.poisson_nll_loss)(x, x, log_input=False, full=True)
    assert_close(loss.item(), 8.977986, rtol=1e-6, atol=0)


def test_the_chosen_backend_is_part_of_the_graph():
    graphs, inputs = [], GAUSSIAN.inputs(rows=LARGE)
    loss = compiled(GAUSSIAN.fused, backend=recording(graphs))
    loss(*inputs)
    with fn.backend("reference"):
        loss(*inputs)
    assert [ONE_PASS in graph for graph in graphs] == [True, False]


def test_modules_and_changing_numbers():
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


@pytest.mark.parametrize(
    ("loss", "error", "match"),
    [
        (lambda x, var, y: fn.gaussian_nll_loss(x, y, var[0, :2]), ValueError, "var is of incorrect size"),
        (lambda x, var, y: fn.poisson_nll_loss(x, y, full=1), TypeError, "must be bool"),
        (lambda x, var, y: fn.nll(fn.Normal(x, var=var), y, mask=y), TypeError, "mask must be bool"),
    ],
)
def test_a_bad_argument_raises_what_it_does_eagerly(loss, error, match):
    with pytest.raises(error, match=match):
        compiled(loss, fullgraph=False)(*GAUSSIAN.inputs(DEVICE))


@pytest.mark.parametrize(
    "option", [{"dim": np.int64(1)}, {"ignore_nan": np.True_}], ids=["dim", "ignore_nan"]
)
def test_an_option_that_is_a_numpy_scalar(option):
    """With `dim` the backend fails, and Dynamo must still be free to break the graph instead."""

    def loss(x, var, y):
        return fn.nll(fn.Normal(x, var=var), y, **option).sum()

    inputs = GAUSSIAN.inputs(DEVICE)
    assert_same_bits(outcome(compiled(loss, fullgraph=False), inputs), outcome(loss, inputs))


def test_a_long_sum_for_a_shared_parameter_keeps_its_accuracy():
    """Inductor's float32 sum of these is off by 60 epsilon."""
    x, y = torch.full((LARGE - 1,), 0.3, device=DEVICE), torch.full((LARGE - 1,), 1.7, device=DEVICE)
    inputs = [torch.tensor(0.37, device=DEVICE, requires_grad=True)]

    def loss(var):
        return fn.gaussian_nll_loss(x, y, var)

    graphs = []
    assert_same_bits(outcome(compiled(loss, backend=recording(graphs)), inputs), outcome(loss, inputs))
    assert ONE_PASS in graphs[0]


def test_a_log_prob_that_is_replaced_after_compiling():
    def loss(x, var, y):
        return fn.nll(fn.Normal(x, var=var), y)

    function, (x, var, y) = compiled(loss, backend="eager", fullgraph=False), GAUSSIAN.inputs(DEVICE)
    function(x, var, y)
    with mock.patch.object(fn.Normal, "log_prob", lambda self, value: -value):
        assert_close(function(x, var, y), y.mean())


@pytest.mark.parametrize("case", [GAUSSIAN, MASKED, CHUNKED], ids=str)
@pytest.mark.parametrize("dynamic", [False, True])
def test_only_what_can_change_in_the_package_is_guarded(case, dynamic):
    names = []

    def keep_all(guards):
        names.extend(guard.name for guard in guards)
        return [True] * len(guards)

    loss = compiled(case.fused, backend="eager", dynamic=dynamic, options={"guard_filter_fn": keep_all})
    inputs = case.inputs(DEVICE)
    assert_same_bits(outcome(loss, inputs), outcome(case.fused, inputs))
    inside = {name.rpartition(".")[2] for name in names if "fusednll_dot_" in name and ".torch." not in name}
    assert inside == {"request", "name", "_current_level"}
    assert not [
        name for name in names if any(x in name for x in ("nll.__defaults__", "_softmaxes", ".along"))
    ]


def test_a_public_function_that_is_replaced_after_compiling():
    function, (x, var, y) = compiled(GAUSSIAN.fused, backend="eager"), GAUSSIAN.inputs(DEVICE)
    function(x, var, y)
    with mock.patch.object(fn, "gaussian_nll_loss", lambda x, y, var: y.mean()):
        assert_close(function(x, var, y), y.mean())


def test_the_callers_objects_and_classes_keep_their_guards():
    class Tempered(fn.Poisson):
        temperature = 1.0

    def loss(distribution, y):
        return fn.nll(distribution, y) / Tempered(y).temperature

    function, (x, y) = compiled(loss, backend="eager"), POISSON.inputs(DEVICE)
    for link, Tempered.temperature in ((fn.Exp, 1.0), (fn.Softplus, 1.0), (fn.Softmax, 1.0), (fn.Exp, 2.0)):
        assert_close(function(Tempered(link(x)), y), loss(Tempered(link(x)), y))


def in_closure(cls):
    return lambda *arguments: cls(*arguments)


def as_attribute(cls):
    module = Chosen()
    module.cls = cls
    return module


class Chosen(torch.nn.Module):
    def forward(self, *arguments):
        return self.cls(*arguments)


@pytest.mark.parametrize("hand_over", [lambda cls: cls, in_closure, as_attribute])
def test_each_class_that_the_caller_chooses_gets_its_own_graph(hand_over):
    """The trace meets Softplus, Softmax and Laplace as globals, before it comes to the chosen ones."""

    def loss(link, family, x, y):
        first = fn.nll(fn.Laplace(x, fn.Softplus(x)), y)
        return first + fn.nll(family(x, link(x)), y)

    x, y = torch.randn(4, 5, device=DEVICE), torch.rand(4, 5, device=DEVICE)
    for first in (fn.Softplus, fn.Softmax):
        torch.compiler.reset()
        function = compiled(loss, backend="eager")
        for classes in ((first, fn.Laplace), (fn.Exp, fn.Laplace), (first, fn.Normal)):
            link, family = map(hand_over, classes)
            assert_close(function(link, family, x, y), loss(link, family, x, y))


@pytest.mark.parametrize("hand_over", [lambda cls: cls, in_closure])
def test_a_chosen_link_is_guarded_in_a_graph_with_no_loss(hand_over):
    function, x = compiled(lambda link, x: (fn.Exp(x), link(x)), backend="eager"), torch.randn(3)
    for link in (fn.Exp, fn.Softplus, fn.Softmax):
        assert type(function(hand_over(link), x)[1]) is link


def test_a_function_that_takes_the_name_of_ours_keeps_the_guards_on_its_defaults():
    def linked_by(chosen):
        return wraps(fn.nll)(lambda x, y, link=chosen: fn.nll(fn.Poisson(link(x)), y))

    function, (x, y) = compiled(lambda nll, x, y: nll(x, y), backend="eager"), POISSON.inputs(DEVICE)
    for nll in map(linked_by, (fn.Exp, fn.Softplus)):
        assert_close(function(nll, x, y), nll(x, y))


@pytest.mark.parametrize(
    ("make_mask", "dtype"),
    [
        (lambda keep: ~keep, torch.uint8),
        (lambda keep: (~keep).unbind()[0], torch.uint8),
        (lambda keep: (~keep[0]).expand_as(keep), torch.bool),
        (lambda keep: keep.unbind()[0][None], torch.bool),
    ],
    ids=["computed", "view_of_computed", "expanded", "view_of_input"],
)
def test_a_mask_that_the_graph_computes_reaches_the_kernels_as_bytes(make_mask, dtype):
    def loss(raw, exposure, y, keep):
        return MASKED.fused(raw, exposure, y, make_mask(keep))

    inputs, function = MASKED.inputs(), compiled(loss)
    with mock.patch.object(_native, "operator_loss", wraps=_native.operator_loss) as kernel:
        assert_same_bits(outcome(function, inputs), outcome(loss, inputs))
    assert {x.dtype for x in kernel.call_args.args[1]} == {torch.float32, dtype}
    # Where the kernels decline, the reference takes the same operands.
    with mock.patch.multiple(_native, operator_loss=lambda *_: None, operator_gradients=lambda *_: None):
        assert_close(outcome(function, inputs), outcome(loss, inputs))


def test_a_backend_that_is_chosen_inside_the_graph():
    def loss(*inputs):
        with fn.backend("reference"):
            return GAUSSIAN.fused(*inputs)

    graphs = []
    compiled(loss, backend=recording(graphs))(*GAUSSIAN.inputs(DEVICE, LARGE))
    assert "aten.log.default" in graphs[0]


def test_a_freed_input_raises():
    x, var, y = GAUSSIAN.inputs(DEVICE, LARGE)
    loss = compiled(GAUSSIAN.fused)
    loss(x, var, y)
    y.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="larger than its storage"):
        loss(x, var, y)


def test_autocast_and_inference_mode():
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


def test_checkpointing_inside_a_graph():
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


def test_inductors_code_reports_a_negative_variance_that_was_traced():
    x, var, y = GAUSSIAN.inputs(DEVICE)
    loss = compiled(GAUSSIAN.fused, backend="inductor")
    assert_close(loss(x, var, y), GAUSSIAN.formula(x, var, y))
    with raises_domain_error("var has negative"):
        loss(x, (-var.detach()).requires_grad_(), y)


def test_inductor():
    def loss(head, *others):
        return UNBOUND_ROWS.fused(head.transpose(0, 1) * 2, *others).mean()

    first, *others = UNBOUND_ROWS.inputs(DEVICE, 3000)
    inputs = [first.detach().transpose(0, 1).contiguous().requires_grad_(), *others]
    assert_close(outcome(compiled(loss, backend="inductor"), inputs), outcome(loss, inputs))
