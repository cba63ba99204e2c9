"""The benchmarks' graph replay, with a stand-in for torch.cuda that keeps its rules."""

import contextlib
from dataclasses import asdict, replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from fusednll.bench import measure as measuring
from fusednll.bench import replay
from fusednll.bench.agreement import DisagreementError
from fusednll.bench.contest import Batch, Case, Contender, Contest
from fusednll.bench.dropins import drop_in_case
from fusednll.bench.measure import Result, Score, measure
from fusednll.bench.problem import autograd_step
from fusednll.bench.report import render, summarize
from fusednll.bench.settings import Settings
from fusednll.bench.timing import Timing
from tests.support.backends import CPU, GPU, needs_gpu

BRIEFLY = Settings(CPU, seconds=0.001)
STEP = autograd_step(lambda x: (x * x).mean())


class StandIn:
    """As in torch 2.11, an invalidated capture does not restore the stream, allocator or generator."""

    def __init__(self):
        self.current, self.debug_mode, self.capturing, self.invalidated = "default", 0, False, False
        self.left_capturing = set()
        generator = mock.Mock(graphsafe_set_state=lambda _: self.left_capturing.discard("generator"))
        self.default_generators = [generator]
        self.CUDAGraph = self.synchronize = mock.Mock()

    def Stream(self, device):
        return "side"

    def current_device(self):
        return 0

    def graph_pool_handle(self):
        return (0, 1)

    def get_sync_debug_mode(self):
        return self.debug_mode

    def set_sync_debug_mode(self, mode):
        self.debug_mode = mode

    def end_allocating(self, device, pool):
        if "allocator" not in self.left_capturing:
            raise RuntimeError("not currently recording to mempool_id")
        self.left_capturing.remove("allocator")

    def stream(self, stream):
        return mock.patch.object(self, "current", stream)

    @contextlib.contextmanager
    def graph(self, graph, pool, stream):
        before, self.current, self.capturing, self.invalidated = self.current, stream, True, False
        try:
            yield
        finally:
            self.capturing = False
            if self.invalidated:
                self.left_capturing = {"allocator", "generator"}
                raise RuntimeError("operation failed due to a previous error during capture\nMore advice.")
            self.current = before

    def wait(self):
        if self.debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        self.invalidate()

    def invalidate(self):
        self.invalidated |= self.capturing


@pytest.fixture
def cuda(monkeypatch):
    cuda = StandIn()
    monkeypatch.setattr(replay, "internals", SimpleNamespace(stop_allocating_to_pool=cuda.end_allocating))
    monkeypatch.setattr(replay, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(replay, "has_graphs", lambda _: True)
    monkeypatch.setattr(replay, "_side_stream", cuda.Stream)
    return cuda


def batches(count):
    return [Batch((torch.rand(1000) + 1,), (), torch.tensor(index + 1.0)) for index in range(count)]


def case_against(peer_step):
    data = batches(1)
    contest = Contest([Contender("ours", STEP, data)], [Contender("peer", peer_step, data)], STEP)
    return Case("group", "squares", (1000,), lambda: contest, ["peer"])


@pytest.mark.parametrize(("count", "calls"), [(1, 8), (3, 9), (11, 11)])
def test_a_capture_is_warmed_up_on_its_stream_and_goes_round_the_batches(cuda, count, calls):
    data, seen = batches(count), []

    def step(batch):
        assert not any(batch.parameters[0] is each.parameters[0] for each in data)
        seen.append((cuda.current, torch.is_anomaly_enabled(), cuda.capturing, batch.upstream.item()))
        return STEP(batch)

    contender = Contender("ours", step, data, lambda: torch.autograd.set_detect_anomaly(True))
    graph = replay.capture(contender, CPU)
    one_round = [*range(2, count + 1), 1] * (calls // count)
    assert seen == [("side", True, now, each) for now in (False, False, True) for each in one_round]
    assert graph.calls == calls
    torch.testing.assert_close(graph.outputs, STEP(data[0]))
    assert graph.outputs[0].grad_fn is None


@pytest.mark.parametrize(
    ("misdeed", "reason"),
    [
        ("wait", "called a synchronizing CUDA operation"),
        ("invalidate", "operation failed due to a previous error during capture"),
    ],
)
def test_a_contender_that_cannot_be_captured_shows_as_such_and_spoils_nothing(cuda, misdeed, reason):
    result = measure(case_against(lambda batch: getattr(cuda, misdeed)() or STEP(batch)), BRIEFLY)
    ours, peer = result.ours["ours"], result.peers["peer"]
    assert ours.replay.samples >= 5 and peer.timing.samples >= 5
    assert (peer.replay, peer.not_captured) == (None, reason)
    assert (cuda.current, cuda.debug_mode, cuda.left_capturing) == ("default", 0, set())
    assert "/ not captured |" in render([result]) and f"peer not captured: {reason}" in render([result])
    assert Result.from_dict(asdict(result)) == result


def test_a_wrong_replay_is_caught(cuda):
    case = case_against(lambda batch: tuple(x + cuda.capturing for x in STEP(batch)))
    with pytest.raises(DisagreementError, match="peer, replayed"):
        measure(case, BRIEFLY)


def test_the_share_of_bandwidth_comes_from_one_replayed_call(cuda, monkeypatch):
    monkeypatch.setattr(measuring, "BEYOND_CACHE_BYTES", 0)
    monkeypatch.setattr(measuring, "copy_bandwidth", lambda _: 8008.0)  # The bytes of one call.
    monkeypatch.setattr(replay, "seconds_per_call", lambda *_: 16.0)
    result = measure(case_against(lambda batch: cuda.wait() or STEP(batch)), BRIEFLY)
    assert (result.ours["ours"].replay.median, result.ours["ours"].bandwidth_share) == (2, 0.5)
    assert result.peers["peer"].bandwidth_share is None


def test_the_table_shows_device_time_apart_from_host_time():
    def score(*microseconds):
        call, replayed = (Timing(*[time * 1e-6] * 3, 5) for time in microseconds)
        return Score(call, 0, 0, None, replayed)

    result = Result("group", "case", "case", 1, {"ours": score(20, 4)}, {"compile": score(100, 6)})
    assert "| 100.0 µs ±0% (5.00x) | 4.0 µs / 6.0 µs (1.50x) |" in render([result])
    means = {summary.group: summary.geometric_mean for summary in summarize([result])}
    assert means == pytest.approx({"group": 5, "group, graph replay": 1.5})


def test_a_cpu_has_no_replay():
    assert "replay" not in render([measure(case_against(STEP), BRIEFLY)])


@needs_gpu
def test_gpu_captures_ours_but_not_torchs_gaussian_loss_which_waits():
    settings = replace(BRIEFLY, device=GPU, peers=["eager"])
    result = measure(drop_in_case("gaussian", "float32", (5000,), True, settings), settings)
    assert result.ours["fusednll"].replay, result.ours["fusednll"].not_captured
    assert "synchronizing" in result.peers["eager"].not_captured
