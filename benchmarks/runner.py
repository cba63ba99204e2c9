"""Runs a suite's cases, prints its tables and writes its files."""

import json
import math
import multiprocessing
import os
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import TypeVar
from unittest import mock

import torch
from tqdm import tqdm

from benchmarks.suite import Cases, Options, Suite
from fusednll.bench.bandwidth import copy_bandwidth
from fusednll.bench.contest import Case
from fusednll.bench.measure import Result, measure
from fusednll.bench.report import render, summarize
from fusednll.cli import info

T = TypeVar("T")


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


def in_fresh_process(environment: Mapping[str, str], function: Callable[..., T], *args: object) -> T:
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *args).result()


def run_suite(name: str, suite: Suite, options: Options) -> bool:
    """Returns whether some cases ran and none failed."""
    outcome = _measure_all(name, suite.cases, options)
    for rerun in suite.reruns:
        if _selected(rerun.cases, options):
            more = in_fresh_process(rerun.environment, _measure_all, name, rerun.cases, options)
            outcome.results += more.results
            outcome.failures |= more.failures
    if not outcome.results and not outcome.failures:
        print(f"{name}: no case matches the filters")
        return False
    _publish(
        f"{name}-{options.settings.device.type}{'-avx2' if options.avx2 else ''}", suite, outcome, options
    )
    return not outcome.failures


def _label(case: Case) -> str:
    return f"{case.group}: {case.title}"


def _selected(cases: Cases, options: Options) -> list[Case]:
    return [
        case
        for case in cases(options)
        if all(word in _label(case) for word in options.only)
        and math.prod(case.shape) <= (options.max_elements or math.inf)
    ]


def _measure_all(name: str, cases: Cases, options: Options) -> Outcome:
    outcome = Outcome()
    progress = tqdm(_selected(cases, options), desc=name, unit="case")
    # StudentT builds an inner distribution that validates by this default, whatever it is told itself.
    with mock.patch.object(torch.distributions.Distribution, "_validate_args", False):
        for case in progress:
            progress.set_postfix_str(case.title[:50])
            try:
                outcome.results.append(measure(case, options.settings))
            except Exception as error:  # One bad case must not cost a long run its other results.
                progress.write(f"FAILED {_label(case)}\n{traceback.format_exc()}")
                outcome.failures[_label(case)] = traceback.format_exception_only(error)[0].splitlines()[0]
    return outcome


def _publish(stem: str, suite: Suite, outcome: Outcome, options: Options) -> None:
    device, results = options.settings.device, outcome.results
    bandwidth = copy_bandwidth(device)
    hardware = (
        torch.cuda.get_device_name(device)
        if options.on_gpu
        else f"CPU, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    )
    machine = f"{hardware}, torch {torch.__version__}, copy at {bandwidth / 1e9:.0f} GB/s"
    sections = [f"## {suite.description}", machine, render(results)]
    if suite.remarks and results:
        sections.append(suite.remarks(results))
    sections += [f"FAILED {label}: {error}" for label, error in outcome.failures.items()]
    text = "\n\n".join(filter(None, sections)) + "\n"
    record = {
        "hardware": hardware,
        "info": info.report(),
        "copy_bytes_per_second": bandwidth,
        "options": asdict(options),
        "summary": [asdict(summary) for summary in summarize(results)],
        **asdict(outcome),
    }
    print(f"\n{text}")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / f"{stem}.md").write_text(text, encoding="utf-8")
    (options.out / f"{stem}.json").write_text(json.dumps(record, indent=1, default=str))
    if any(result.peers for result in results):
        suite.plot(results, f"{suite.description}\n{machine}", options.out / f"{stem}.png")
    print(f"Wrote {options.out / stem}.*")
