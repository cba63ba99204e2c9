"""torch.export, the other tracers, and the operators that they record."""

import io
import random

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fusednll as fn
from fusednll.engine.kernel_operators import nll_backward, nll_forward
from tests.support.backends import CPU, GPU, raises_domain_error
from tests.training.cases import CHUNKED, GAUSSIAN, MASKED, UNREDUCED, assert_same_bits, gradients, outcome

DEVICE = GPU or CPU


class Wrapped(torch.nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def forward(self, *inputs):
        return self.loss(*inputs)


def export(case, **options):
    inputs, rows = tuple(case.inputs(DEVICE)), torch.export.Dim("rows", min=2)
    shapes = (tuple({0: rows} for _ in inputs),)
    return torch.export.export(Wrapped(case.fused), inputs, dynamic_shapes=shapes, **options)


def saved_and_loaded(program):
    torch.export.save(program, buffer := io.BytesIO())
    buffer.seek(0)
    return torch.export.load(buffer)


def assert_trains_like_eager(program, case):
    inputs = case.inputs(DEVICE, rows=11)
    assert_same_bits(outcome(program.module(), inputs), outcome(case.fused, inputs))


@pytest.mark.slow
def test_an_exported_program_is_saved_loaded_and_trained_at_another_size(case):
    assert_trains_like_eager(saved_and_loaded(export(case)), case)


@pytest.mark.slow
def test_strict_export():
    assert_trains_like_eager(export(CHUNKED, strict=True), CHUNKED)


@pytest.mark.slow
def test_a_decomposed_program():
    program, inputs = saved_and_loaded(export(CHUNKED).run_decompositions()), CHUNKED.inputs(DEVICE, rows=11)
    assert "nll_one_pass" not in str(program.graph)
    assert_close(outcome(program.module(), inputs), outcome(CHUNKED.formula, inputs))


@pytest.mark.slow
def test_an_exported_program_checks_its_variance():
    x, var, y = GAUSSIAN.inputs(DEVICE)
    with raises_domain_error("var has negative"):
        export(GAUSSIAN).module()(x, -var, y)


def test_make_fx_records_forward_and_backward(each_kind, case):
    def step(*inputs):
        return outcome(case.fused, inputs, 0.3)

    graph, inputs = make_fx(step)(*case.inputs(each_kind.device)), case.inputs(each_kind.device)
    with torch.no_grad():
        found = graph(*inputs)
    assert_same_bits(found, step(*inputs))


@pytest.mark.parametrize("options", [{"pre_dispatch": True}, {"tracing_mode": "symbolic"}], ids=str)
def test_make_fx_in_its_other_modes(options):
    graph, inputs = make_fx(MASKED.fused, **options)(*MASKED.inputs(DEVICE)), MASKED.inputs(DEVICE)
    assert_close(outcome(graph, inputs), outcome(MASKED.formula, inputs))


def test_a_recorded_backward_can_be_differentiated():
    def penalty(step, inputs):
        return gradients(step(*inputs).square().sum(), inputs)

    def first_gradient(loss):
        return lambda *inputs: gradients(loss(*inputs), inputs, create_graph=loss is MASKED.formula)[0]

    inputs = MASKED.inputs(DEVICE, dtype=torch.float64)
    graph = make_fx(first_gradient(MASKED.fused))(*inputs)
    assert_close(penalty(graph, inputs), penalty(first_gradient(MASKED.formula), inputs))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace.*")
@pytest.mark.parametrize("case", [GAUSSIAN, CHUNKED], ids=str)
def test_jit_trace(case):
    traced, inputs = torch.jit.trace(case.fused, tuple(case.inputs(DEVICE))), case.inputs(DEVICE)
    assert_close(outcome(traced, inputs), outcome(case.formula, inputs))


def test_meta_and_fake_tensors(case):
    def described(tensors):
        return [(x.shape, x.dtype) for x in tensors]

    inputs = case.inputs(dtype=torch.bfloat16)
    expected = described(outcome(case.fused, inputs))
    assert described(outcome(case.fused, case.inputs("meta", dtype=torch.bfloat16))) == expected
    with FakeTensorMode() as mode:
        assert described(outcome(case.fused, [mode.from_tensor(x) for x in inputs])) == expected


@pytest.mark.slow
@pytest.mark.parametrize("case", [CHUNKED, UNREDUCED], ids=str)
def test_opcheck(case):
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "fusednll":
                calls.append((operator, args))
            return operator(*args, **(kwargs or {}))

    with Recorder():
        outcome(
            case.fused,
            [x.detach().t().contiguous().t().requires_grad_(x.requires_grad) for x in case.inputs(DEVICE)],
        )
    assert {operator.name() for operator, _ in calls} == {"fusednll::nll_forward", "fusednll::nll_backward"}
    for operator, args in calls[-2:]:
        torch.library.opcheck(operator, args)


@pytest.mark.slow
def test_opcheck_of_the_domain_check():
    verdict = torch.tensor(False, device=DEVICE)
    results = torch.library.opcheck(torch.ops.fusednll.report.default, (verdict, "gaussian_nll", "var"))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.slow
def test_opcheck_of_one_pass():
    tensors = GAUSSIAN.inputs(DEVICE)
    graph = make_fx(lambda x, var, y: fn.nll(fn.Normal(x, var=var), y), tracing_mode="fake")(*tensors).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.fusednll.nll_one_pass.default)
    torch.library.opcheck(node.target, (tensors, *node.args[1:]))


def test_results_are_laid_out_as_the_fake_kernels_foretell():
    x = torch.ones(3)
    graph = make_fx(lambda x, y: fn.poisson_nll_loss(x, y, reduction="none"))(x, x).graph
    text = graph.find_nodes(op="call_function", target=nll_forward)[0].args[1]

    def strides(tensors):
        loss = nll_forward(tensors, text)
        results = [loss, *nll_backward(tensors, text, loss, [True, True])]
        return [[step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1] for x in results]

    draw, memory = random.Random(0).choice, torch.zeros(500, device=DEVICE)
    for _ in range(300):
        shape = [draw([1, 2, 3]) for _ in range(draw([2, 3, 4]))]
        shapes = [[draw([size, size, size, 1]) for size in shape] for _ in range(2)]
        tensors = [memory.as_strided(own, [draw([0, 1, 2, 3, 6, 18]) for _ in own]) for own in shapes]
        with FakeTensorMode() as mode:
            expected = strides([mode.from_tensor(x) for x in tensors])
        assert strides(tensors) == expected


@pytest.mark.parametrize("count", [1, 3])
def test_an_operator_refuses_tensors_that_its_description_does_not_match(count):
    x = torch.ones(3)
    graph = make_fx(lambda x, y: fn.gaussian_nll_loss(x, y, 2.0))(x, x).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.fusednll.nll_forward.default)
    with pytest.raises(ValueError, match="tensors has"):
        node.target([x] * count, node.args[1])
