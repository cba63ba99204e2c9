"""For pytest: runs tests so that any first part of them is a fair sample, and journals each as it ends."""

import os
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch

from tools.gpu_check.journal import FAILED, PASSED, SKIPPED, Journal

# A test function's cases on cuda come twice as often as those on Triton, and so on.
_STRIDES = {"on_cuda": 1, "on_triton": 2, "on_reference": 8}
_FIRST_FILES = (
    "test_dropins",
    "test_nll",
    "test_families",
    "test_programs",
    "test_cuda_rows",
    "test_accuracy",
    "test_layouts",
)
_LONGEST_DETAIL = 2000


def in_order_of_value(tests: Iterable[str], seed: int) -> list[str]:
    """Goes round the test functions and backends, taking one case of each at random."""
    taken: Counter[tuple[str, str]] = Counter()
    places = {}
    for test in sorted(tests, key=lambda test: random.Random(f"{seed} {test}").random()):
        function, _, case = test.partition("[")
        backend = next((name for name in _STRIDES if name in case), "on_cuda")
        stride, file = _STRIDES[backend], Path(function.partition("::")[0]).stem
        places[test] = (taken[function, backend] * stride, stride, file not in _FIRST_FILES)
        taken[function, backend] += 1
    return sorted(places, key=places.__getitem__)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--journal", type=Path, help="append results here, and leave out the tests it holds")
    parser.addoption("--job", help="the name that they go under")
    parser.addoption("--order-seed", type=int, default=0)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(_Worker(set(config.workerinput["done"]), config.option.order_seed))
    else:
        config.pluginmanager.register(_Controller(Journal(config.option.journal), config.option.job))


class _Controller:
    """In the process that hands the tests to xdist's workers."""

    def __init__(self, journal: Journal, job: str) -> None:
        self._journal, self._job = journal, job
        # Read once, since a worker that replaces a crashed one must collect what the others did.
        self._done = list(journal.tests(job).outcomes)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["done"] = self._done

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._journal.append(job=self._job, planned=len({*self._done, *ids, *self._finished()}))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._note(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._note(report)

    def _finished(self) -> Iterable[str]:
        """Also the files that could not be collected."""
        return self._journal.tests(self._job).outcomes

    def _note(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        outcome = FAILED if report.failed else SKIPPED if report.skipped else PASSED
        detail = report.longreprtext[-_LONGEST_DETAIL:]
        self._journal.append(job=self._job, test=report.nodeid, outcome=outcome, detail=detail)


class _Worker:
    def __init__(self, done: set[str], seed: int) -> None:
        self._done, self._seed = done, seed

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[test] for test in in_order_of_value(by_id, self._seed) if test not in self._done]

    def pytest_runtest_logfinish(self) -> None:
        """A kernel's fault would fail every later test of this process, so it makes way for a new one."""
        if torch.cuda.is_initialized():
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                os._exit(1)
