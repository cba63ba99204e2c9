"""Streams, devices, graphs, and never waiting for the GPU."""

import pytest
import torch
from torch.testing import assert_close

import fusednll as fn
from tests.support.backends import GPU, KERNELS, needs_gpu
from tests.training.cases import GAUSSIAN, MASKED, assert_same_bits, outcome

pytestmark = needs_gpu
LONG_WAIT = 10**8  # Cycles.


@pytest.fixture(params=[each for each in KERNELS if each.name != "cpu"], ids=str)
def backend(request):
    with request.param.active():
        yield request.param


def test_gpu_work_goes_to_the_current_stream(passes, case):
    inputs = case.inputs(GPU, rows=5000)
    expected, values = outcome(case.fused, inputs), inputs[0].detach().clone()
    inputs[0].detach().fill_(torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG_WAIT)  # A kernel on any other stream would now read the NaNs.
        inputs[0].detach().copy_(values)
        found = outcome(case.fused, inputs)
    torch.cuda.synchronize()
    assert_same_bits(found, expected)


def test_gpu_calls_that_overlap_on_several_streams(passes):
    batches = [MASKED.inputs(GPU, rows=100_000) for _ in range(4)]
    expected, found = [outcome(MASKED.fused, inputs) for inputs in batches], []
    torch.cuda.synchronize()
    for inputs in batches:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(LONG_WAIT)
            found.append(outcome(MASKED.fused, inputs))
    torch.cuda.synchronize()
    for one, other in zip(found, expected, strict=True):
        assert_same_bits(one, other)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_gpu_other_than_the_current_one(passes, case):
    inputs = case.inputs(torch.device("cuda", 1))
    with torch.cuda.device(0):
        found = outcome(case.fused, inputs)
        assert torch.cuda.current_device() == 0
    assert_close(found, outcome(case.formula, inputs))


def captured(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step()
    return graph, results


def test_gpu_graph_replays_with_new_values_and_a_new_upstream_gradient(passes, case):
    inputs, scale = case.inputs(GPU, rows=5000), torch.ones((), device=GPU)

    def scaled(*tensors):
        return case.fused(*tensors) * scale

    graph, results = captured(lambda: outcome(scaled, inputs))
    for value in (1.0, 0.3, 1.0):
        fresh = case.inputs(GPU, rows=5000)
        for x, new in zip(inputs, fresh, strict=True):
            x.detach().copy_(new.detach())
        scale.fill_(value)
        graph.replay()
        assert_same_bits(results, outcome(scaled, fresh))


def test_gpu_graph_reports_a_bad_value_met_in_replay(backend):
    x, var, y = (x.detach() for x in GAUSSIAN.inputs(GPU))
    graph, loss = captured(lambda: GAUSSIAN.fused(x, var, y))
    var.neg_()
    graph.replay()
    assert loss.isnan()
    with pytest.raises(ValueError, match="var has negative"):
        fn.check_errors()


def test_gpu_graph_of_the_reference_keeps_a_bad_verdict_through_a_good_replay():
    x, var, y = (x.detach() for x in GAUSSIAN.inputs(GPU))
    with fn.backend("reference"):
        graph, loss = captured(lambda: GAUSSIAN.fused(x, var, y))
    for _ in range(2):
        var.neg_()
        graph.replay()
    assert loss.isfinite()
    with pytest.raises(ValueError, match="var has negative"):
        fn.check_errors()
    graph.replay()
    fn.check_errors()


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_gpu_is_never_waited_for(passes, case):
    inputs = case.inputs(GPU, rows=5000)
    for _ in range(3):  # Loading a kernel may wait, so each way to run is loaded first.
        outcome(case.fused, inputs, 0.3)
    torch.cuda._sleep(10 * LONG_WAIT)
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcome(case.fused, inputs, 0.3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.cuda.current_stream().query(), "the debug mode sees only torch's own waits"


def test_gpu_tensors_are_joined_by_a_cpu_scalar(backend):
    x, _, y = GAUSSIAN.inputs(GPU)
    var = torch.tensor(0.7, requires_grad=True)
    assert_close(outcome(GAUSSIAN.fused, [x, var, y]), outcome(GAUSSIAN.formula, [x, var, y]))


@pytest.mark.slow
def test_gpu_graphs_of_the_compiler(backend, fresh_compiler):
    loss = torch.compile(MASKED.fused, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        inputs = MASKED.inputs(GPU, rows=5000)
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(outcome(loss, inputs), outcome(MASKED.fused, inputs))
