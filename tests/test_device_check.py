"""tools/gpu_check: what it chooses, in what order, and what a run that is cut short leaves behind."""

import math
import sys
import time
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest

from benchmarks import command as benchmarks
from tools.gpu_check import __main__ as command
from tools.gpu_check import runner as running
from tools.gpu_check.journal import FAILED, PASSED, UNFINISHED
from tools.gpu_check.plugin import in_order_of_value
from tools.gpu_check.runner import Runner
from tools.gpu_check.stages import BACKENDS, Job, Plan, Stage
from tools.gpu_check.summary import verdict_of


def job_named(name, plan):
    return next(job for stage in plan.stages(BACKENDS) for job in stage.jobs if job.name == name)


def script(name, text, **fields):
    return Job(name, [sys.executable, "-c", text], **fields)


def selection_of(job):
    return job.command[job.command.index("--order-seed=0") + 1 :]


def test_the_most_telling_stages_come_first_and_all_fit_in_two_runs(tmp_path):
    stages = Plan(tmp_path).stages(BACKENDS)
    names = ["basics", "dropins", "workloads", "compile", "suite", "sanitizers", "check"]
    assert [stage.name for stage in stages] == names
    preparation = Plan(tmp_path).build().seconds + Plan(tmp_path).opening().seconds
    assert preparation + sum(stage.seconds for stage in stages) <= 2 * command.SECONDS < 2 * 600


def test_every_compile_and_export_test_is_kept(tmp_path):
    files = ["tests/training/test_compile.py", "tests/training/test_export.py"]
    assert selection_of(job_named("compile", Plan(tmp_path))) == files


def test_nll_is_timed_on_both_backends_against_the_compiler(tmp_path):
    arguments = job_named("workloads", Plan(tmp_path)).command
    with (
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch.object(benchmarks, "run_suite") as run,
    ):
        benchmarks.main(arguments[arguments.index("benchmarks") + 1 :])
    _, suite, options = run.call_args.args
    assert options.on_gpu and options.resume and options.largest_first
    assert options.settings.backends == ["cuda", "triton"] and "compile" in options.settings.peers
    assert "genomics" in {case.name for case in suite.cases(options)}


def test_any_first_part_of_the_order_is_a_seeded_sample_of_every_function():
    functions = ["tests/test_other.py::test_a", "tests/test_nll.py::test_b"]
    tests = [
        f"{name}[on_{backend}-{case}]" for name in functions for backend in BACKENDS for case in range(50)
    ]
    order = in_order_of_value(tests, 0)
    assert sorted(order) == sorted(tests)
    assert order == in_order_of_value(tests[::-1], 0) != in_order_of_value(tests, 1)
    starts = [test.partition("-")[0] for test in order]
    assert starts[:4] == [f"{name}[on_{backend}" for backend in BACKENDS for name in functions[::-1]]
    assert [Counter(starts[:60])[start] for start in starts[:4]] == [20, 20, 10, 10]


def test_every_stage_has_a_turn_before_any_has_another_even_across_runs(tmp_path, monkeypatch):
    clock, turns = [0], []
    monkeypatch.setattr(running, "time", mock.Mock(monotonic=lambda: clock[0]))

    def run(self, stage, jobs):
        seconds = 1 if stage.name == "short" else min(stage.seconds, self.deadline - clock[0])
        clock[0] += seconds
        turns.append(stage.name)
        self.journal.append(stage=stage.name, seconds=seconds)
        self.journal.append(job=stage.name, verdict=PASSED if stage.name == "short" else UNFINISHED)

    monkeypatch.setattr(Runner, "run", run)
    stages = [Stage(name, 100, [Job(name, [])]) for name in ("a", "short", "b", "c")]
    Runner(Plan(tmp_path), 210).take_turns(stages)
    assert turns == ["a", "short", "b"]
    Runner(Plan(tmp_path), clock[0] + 300).take_turns(stages)
    assert turns[3:] == ["c", "a", "b"]


SAMPLE = """
import os, pathlib, time
def test_passes(): pass
def test_fails(): assert 1 + 1 == 3
def test_crashes(): os._exit(1)
def test_hangs_once():
    if not (mark := pathlib.Path(__file__).with_name("hanging")).exists():
        mark.touch()
        time.sleep(600)
"""


@pytest.mark.slow
def test_a_stage_out_of_time_keeps_its_results_says_how_far_it_came_and_goes_on(tmp_path, monkeypatch):
    (file := tmp_path / "test_sample.py").write_text(SAMPLE)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    names = [f"test_sample.py::test_{name}" for name in ("passes", "fails", "crashes", "hangs_once")]
    seed = next(seed for seed in range(1000) if in_order_of_value(names, seed) == names)
    job = job_named("compile", Plan(tmp_path, seed=seed))
    job = replace(job, command=[*job.command[:-2], f"--rootdir={tmp_path}", file])
    runner = Runner(Plan(tmp_path), math.inf, [stage := Stage("sample", 300, [job])])

    def clock():
        return time.monotonic() + 300 * (tmp_path / "hanging").exists()

    with mock.patch.object(running, "time", mock.Mock(monotonic=clock, sleep=time.sleep)):
        runner.run(stage, [job])
    summary = (tmp_path / "summary.md").read_text()
    assert "3 of 4 ran: 1 passed, 2 failed" in summary and "assert (1 + 1) == 3" in summary

    runner.take_turns([stage])
    assert "4 of 4 ran: 2 passed, 2 failed" in (tmp_path / "summary.md").read_text()
    assert [entry["test"] for entry in runner.journal.entries("test")] == names


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("========= ERROR SUMMARY: 0 errors", PASSED),
        ("=========     at poisson_kernel+0x1f0", FAILED),
        ("========= Error: Race reported between Write access at kernel+0x70", FAILED),
    ],
)
def test_a_sanitizers_report_fails_its_job_without_an_exit_status(tmp_path, line, verdict):
    job = script("memcheck", f"print({line!r})", complaint=job_named("memcheck", Plan(tmp_path)).complaint)
    runner = Runner(Plan(tmp_path), math.inf)
    runner.run(Stage("sanitizers", 300, [job]), [job])
    assert verdict_of(job, runner.journal) == verdict
    assert (tmp_path / "log.txt").read_text() == f"memcheck: {line}\n"


def test_a_job_whose_tests_were_all_skipped_has_not_passed(tmp_path):
    runner, job = Runner(Plan(tmp_path), math.inf), script("manners", "")
    runner.journal.append(job="manners", planned=1)
    runner.journal.path.write_text(runner.journal.path.read_text() + '\n{"job": "cut sh')
    runner.journal.append(job="manners", test="test_a", outcome="skipped", detail="")
    runner.run(Stage("basics", 300, [job]), [job])
    assert verdict_of(job, runner.journal) == FAILED


@pytest.mark.parametrize(
    ("broken", "status", "log"),
    [((), 0, "a: cuda triton\n"), (("cuda",), 1, "a: triton\n"), (BACKENDS, 1, "")],
)
def test_chosen_stages_run_on_the_backends_that_open(tmp_path, broken, status, log):
    class Sample(Plan):
        def opening(self):
            return Stage("backends", 300, [script(name, f"exit({name in broken})") for name in BACKENDS])

        def stages(self, backends):
            return [Stage(name, 300, [script(name, f"print(*{backends})")]) for name in "ab"]

    assert command.check(Sample(tmp_path), math.inf, build=False, chosen=["a"]) == status
    assert (tmp_path / "log.txt").read_text() == log
    assert "| b | b | not started |" in (tmp_path / "summary.md").read_text()
