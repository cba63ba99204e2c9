"""Runs a suite's cases, writing its files after each, and prints its tables."""

import math
import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import TypeVar
from unittest import mock

import torch
from tqdm import tqdm

from benchmarks.record import Record
from benchmarks.suite import Cases, Options, Suite
from fusednll.backends import cpu, selection
from fusednll.bench.contest import Case
from fusednll.bench.measure import measure
from fusednll.bench.timing import synchronize

T = TypeVar("T")


def in_fresh_process(environment: Mapping[str, str], function: Callable[..., T], *args: object) -> T:
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *args).result()


def run_suite(name: str, suite: Suite, options: Options) -> bool:
    """Returns whether some cases ran and none failed."""
    every = [suite.cases, *(rerun.cases for rerun in suite.reruns)]
    planned = sum(len(_selected(cases, options)) for cases in every)
    if not planned:
        print(f"{name}: no case matches the filters")
        return False
    record = _measure_all(suite.cases, Record.start(name, suite.description, planned, options), options)
    for rerun in suite.reruns:
        if _left(rerun.cases, record, options):
            record = in_fresh_process(rerun.environment, _measure_all, rerun.cases, record, options)
    results = record.results
    print(f"\n{record.write(suite.remarks(results) if suite.remarks and results else '')}")
    if suite.plot and results:
        suite.plot(record.path(".json"), record.path(".png"))
    print(f"Wrote {record.path('.*')}")
    return not record.failures


def _label(case: Case) -> str:
    return f"{case.group}: {case.title}"


def _selected(cases: Cases, options: Options) -> list[Case]:
    selected = [
        case
        for case in cases(options)
        if all(word in _label(case) for word in options.only)
        and math.prod(case.shape) <= (options.max_elements or math.inf)
    ]
    return sorted(selected, key=lambda case: -math.prod(case.shape)) if options.largest_first else selected


def _left(cases: Cases, record: Record, options: Options) -> list[Case]:
    done = {*(f"{result.group}: {result.title}" for result in record.results), *record.failures}
    return [case for case in _selected(cases, options) if _label(case) not in done]


@contextmanager
def _as_in_a_long_run() -> Iterator[None]:
    with (
        # StudentT builds an inner distribution that validates by this default, whatever it is told itself.
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
        # Or a loop might be compiled while it is being timed.
        mock.patch.object(cpu, "join_from", 0),
    ):
        selection.forget()
        yield
    selection.forget()


def _measure_all(cases: Cases, record: Record, options: Options) -> Record:
    progress = tqdm(_left(cases, record, options), desc=record.stem.name, unit="case")
    with _as_in_a_long_run():
        for case in progress:
            progress.set_postfix_str(case.title[:50])
            try:
                record.results.append(measure(case, options.settings))
            except Exception as error:  # One bad case must not cost a long run its other results.
                progress.write(f"FAILED {_label(case)}\n{traceback.format_exc()}")
                record.failures[_label(case)] = traceback.format_exception_only(error)[0].splitlines()[0]
            record.write()
            # After a kernel's fault this raises, and leaves to --resume the cases that would all fail here.
            synchronize(options.settings.device)
    return record
