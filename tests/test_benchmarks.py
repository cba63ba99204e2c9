"""The benchmarks run and report in the promised form. Nothing here depends on how long a call takes."""

import argparse
import gc
import json
import random
from dataclasses import replace

import pytest
import torch

from benchmarks import command as suites
from benchmarks.compositions import ROWS, WRAPPERS
from benchmarks.layouts import LAYOUTS
from benchmarks.likelihoods import FAMILIES, LINKS
from benchmarks.networks import MODELS
from benchmarks.own_families import OWN_FAMILIES
from benchmarks.random_problems import build_problem
from benchmarks.random_recipes import draw_recipe
from benchmarks.suite import Suite
from fusednll.bench.agreement import DisagreementError, check_agreement, tolerance_for
from fusednll.bench.contest import Batch, Case
from fusednll.bench.measure import Result, Score, measure
from fusednll.bench.memory import peak_bytes
from fusednll.bench.problem import Problem, autograd_step
from fusednll.bench.report import render, summarize
from fusednll.bench.settings import Settings
from fusednll.bench.timing import Timing, time_in_turns
from fusednll.cli import bench as command

CPU = torch.device("cpu")
BRIEFLY = ["--device", "cpu", "--seconds", "0.001"]


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Each case collects garbage, which would take most of its time with all of torch's objects to visit."""
    gc.freeze()
    yield
    gc.unfreeze()


def squares(x):
    return (x * x).mean()


def case_with(fused):
    def build():
        return Problem(fused, squares, [Batch((torch.rand(1000) + 1,), ())]).contest(())

    return Case("group", "squares", (1000,), build, ["eager"])


def run_suite(folder, name, *arguments):
    status = suites.main([name, *BRIEFLY, "--out", str(folder), *arguments])
    return status, json.loads((folder / f"{name}-cpu.json").read_text())


def assert_agree(name, fused, formula, batch):
    check_agreement(
        name, autograd_step(fused)(batch), autograd_step(formula)(batch), tolerance_for(batch.tensors)
    )


def parse_bench(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return parser.parse_args(arguments)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (lambda x: squares(x) + 0.1, "loss"),
        (lambda x: squares(x) * torch.nan, "loss"),
        (lambda x: 2 * squares(x) - squares(x).detach(), "gradient 1"),
        (lambda x: squares(torch.cat([x[:-1], x[-1:].detach()])), "gradient 1"),
        (lambda x: squares(x).reshape(1), "shapes"),
    ],
    ids=["loss", "nan", "every gradient", "last gradient", "shape"],
)
def test_a_wrong_contender_is_caught(wrong, complaint):
    with pytest.raises(DisagreementError, match=f"fusednll.*{complaint}"):
        measure(case_with(wrong), Settings(CPU, seconds=0.001))


def test_an_inexact_peer_is_timed_and_named():
    problem = Problem(squares, squares, [Batch((torch.randn(100),), ())], eager=lambda x: 1.01 * squares(x))
    case = replace(case_with(squares), build=lambda: problem.contest(()), peers=("eager",))
    result = measure(case, Settings(CPU, seconds=0.001))
    assert result.speedup("fusednll") > 0
    assert "eager: max error of the loss" in render([result])


def test_a_wrong_case_fails_the_run_and_spares_the_others(tmp_path, monkeypatch):
    cases = [replace(case_with(lambda x: -squares(x)), name="wrong"), case_with(squares)]
    monkeypatch.setitem(suites.SUITES, "dropins", Suite("", lambda _: cases))
    status, record = run_suite(tmp_path, "dropins")
    assert status == 1
    assert list(record["failures"]) == ["group: wrong 1000"]
    assert [result["name"] for result in record["results"]] == ["squares"]


def test_results_are_written_as_they_come_and_a_later_run_goes_on_from_them(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    def use(*cases):
        monkeypatch.setitem(suites.SUITES, "dropins", Suite("", lambda _: cases))

    small, large = case_with(squares), replace(case_with(squares), shape=(2000,))
    use(replace(small, build=interrupt), large)
    with pytest.raises(KeyboardInterrupt):
        run_suite(tmp_path, "dropins", "--largest-first")
    (first,) = json.loads((tmp_path / "dropins-cpu.json").read_text())["results"]
    table = (tmp_path / "dropins-cpu.md").read_text()
    assert "squares 2000" in table and "Only 1 of 2 cases" in table

    use(small, replace(large, build=lambda: pytest.fail("measured twice")))
    status, record = run_suite(tmp_path, "dropins", "--resume")
    assert (status, record["results"][0], record["results"][1]["title"]) == (0, first, "squares 1000")
    assert "Only" not in (tmp_path / "dropins-cpu.md").read_text()


def test_contenders_take_turns():
    order = []
    timers = [lambda _, name=name: order.append(name) or 1.0 for name in "abc"]
    timings = time_in_turns(timers, [1.0] * 3, seconds=0)
    assert [timing.samples for timing in timings] == [5] * 3
    assert all(sorted(order[start : start + 3]) == list("abc") for start in range(0, 15, 3))


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        torch.empty(3000, dtype=torch.uint8)
        return torch.empty(2000, dtype=torch.uint8), torch.empty(2000, dtype=torch.uint8)

    assert peak_bytes(call, CPU) == 4000


def test_summary_gives_the_geometric_mean_and_the_worst_case():
    def result(title, peer_seconds):
        ours, peer = (Score(Timing(time, time, time, 5), 0, 0, None) for time in (1.0, peer_seconds))
        return Result("group", title, title, 1, {"fusednll": ours}, {"eager": peer})

    (summary,) = summarize([result("fast", 8.0), result("slow", 2.0)])
    assert (summary.geometric_mean, summary.worst, summary.worst_case) == (pytest.approx(4), 2, "slow")


def test_bench_command_prints_a_row_for_each_case(capsys):
    args = parse_bench(*BRIEFLY, "--shapes", "33", "4x5", "--dtypes", "bfloat16", "--peers", "eager")
    assert command.run(args) == 0
    table = capsys.readouterr().out
    for text in ("poisson bfloat16 33", "gaussian bfloat16 4x5", "geometric mean", "extra MiB"):
        assert text in table


@pytest.mark.parametrize("arguments", [("--shapes", "3x0"), ("--shapes", "big"), ("--device", "cuda:99")])
def test_bench_command_rejects_bad_arguments(arguments):
    with pytest.raises(SystemExit):
        parse_bench(*arguments)


@pytest.mark.parametrize(
    ("name", "peers", "filters", "rows"),
    [
        ("dropins", ["eager"], ["--max-elements", "1024"], 16),
        ("upstream", ["unscaled", "two-pass"], ["--max-elements", "1e5"], 6),
        ("step", ["compile"], ["--max-elements", "1024", "--only", "poisson"], 1),
        ("workloads", ["eager"], ["--max-elements", "3e5"], 23),
        ("models", ["no-likelihood", "eager"], ["--quick", "--only", "scVI"], 1),
        ("families", ["eager"], ["--max-elements", "4096"], 12),
        ("unfused", ["eager", "where"], ["--max-elements", "1024", "--only", "masked"], 11),
        ("sweep", ["eager"], ["--max-elements", "1000", "--only", "forward+backward:"], None),
        ("limits", ["empty-function"], ["--only", "fixed cost"], 8),
        ("limits", ["bytes-only"], ["--max-elements", "5e6", "--only", "memory: poisson bfloat16"], 1),
    ],
)
def test_suite_agrees_and_writes_its_files(tmp_path, name, peers, filters, rows):
    status, record = run_suite(tmp_path, name, "--peers", *peers, *filters)
    assert (status, record["failures"]) == (0, {})
    assert rows in (None, len(record["results"]))
    for result in record["results"]:
        assert (list(result["ours"]), list(result["peers"])) == (["fusednll"], peers)
        assert result["ours"]["fusednll"]["timing"]["samples"] >= 5
    assert {summary["peer"] for summary in record["summary"]} == set(peers)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".md", *[".png"] * (name == "models")}


def test_recipes_are_reproducible_and_within_the_size_limit():
    recipes = [draw_recipe(random.Random(seed), 10**5) for seed in range(2000)]
    assert recipes[7] == draw_recipe(random.Random(7), 10**5)
    assert all(0 < torch.Size(recipe.shape).numel() <= 10**5 for recipe in recipes)
    assert {recipe.layout for recipe in recipes} == set(LAYOUTS)
    assert {recipe.loss for recipe in recipes} > {*FAMILIES, *OWN_FAMILIES, *ROWS}
    assert {recipe.link for recipe in recipes} == {None, *LINKS}


def test_every_kind_of_random_case_agrees_with_its_formula():
    recipes = [draw_recipe(random.Random(seed), 500) for seed in range(300)]
    # A user's family would have its kernel compiled.
    kinds = {(x.wrappers, x.loss): replace(x, compiled=False) for x in recipes if x.loss not in OWN_FAMILIES}
    assert {name for wrappers, _ in kinds for name in wrappers} == set(WRAPPERS)
    torch.manual_seed(0)
    for recipe in kinds.values():
        problem = build_problem(recipe, CPU)
        assert_agree(str(recipe), problem.fused, problem.formula, problem.batches[0])


@pytest.mark.parametrize("name", MODELS)
def test_each_model_agrees_with_its_formula(name):
    torch.manual_seed(0)
    network = MODELS[name].network(tuple(min(size, 100) for size in MODELS[name].shapes[0]), CPU)
    assert_agree(name, network.ending_in(network.fused), network.ending_in(network.formula), network.batch)


def test_perturbed_shapes_are_near_and_fixed_by_their_seed(tmp_path):
    def elements(seed):
        filters = ["--quick", "--only", "clicks", "--peers", "--perturb", seed]
        assert suites.main(["workloads", *BRIEFLY, "--out", str(tmp_path), *filters]) == 0
        (result,) = json.loads((tmp_path / f"workloads-cpu-perturb{seed}.json").read_text())["results"]
        return result["elements"]

    assert elements("1") == elements("1") != elements("2") == pytest.approx(256 * 300, rel=0.7)
