"""The command line of `python -m benchmarks`."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from torch._inductor.runtime.cache_dir_utils import cache_dir

from benchmarks.floors import FLOORS
from benchmarks.runner import in_fresh_process, run_suite
from benchmarks.suite import Options
from benchmarks.suites import (
    dropins,
    families,
    limits,
    models,
    own,
    step,
    sweep,
    unfused,
    upstream,
    workloads,
)
from fusednll.bench.problem import PEERS
from fusednll.bench.settings import Settings

SUITES = {
    "dropins": dropins.SUITE,
    "upstream": upstream.SUITE,
    "step": step.SUITE,
    "workloads": workloads.SUITE,
    "models": models.SUITE,
    "families": families.SUITE,
    "unfused": unfused.SUITE,
    "own": own.SUITE,
    "sweep": sweep.SUITE,
    "limits": limits.SUITE,
}


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if unknown := set(args.suites) - {*SUITES, "all"}:
        parser.error(f"no suite named {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}, all")
    names = list(SUITES) if "all" in args.suites else args.suites
    args.settings = Settings.from_arguments(args)
    options = Options(**{option.name: getattr(args, option.name) for option in fields(Options)})
    if options.avx2:
        return in_fresh_process(_avx2_environment(), _run_suites, names, options)
    return _run_suites(names, options)


def _run_suites(names: Sequence[str], options: Options) -> int:
    passed = [run_suite(name, SUITES[name], options) for name in names]
    return 0 if all(passed) else 1


def _avx2_environment() -> dict[str, str]:
    return {
        "FUSEDNLL_CPU_ISA": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",  # In place of -march=native.
        # A cache of its own, so that no graph built for wider vectors is reused.
        "TORCHINDUCTOR_CACHE_DIR": str(Path(cache_dir()) / "avx2"),
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time fusednll against torch. A first run compiles the peers; later ones reuse them.",
        epilog="suites:\n" + "\n".join(f"  {name:<11}{suite.description}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", default=["dropins"], help="see below, or all (default: dropins)")
    parser.add_argument("--quick", action="store_true", help="run fewer cases")
    parser.add_argument(
        "--only", nargs="+", default=(), metavar="TEXT", help="keep the cases whose 'group: title' has each"
    )
    parser.add_argument("--max-elements", type=_count, metavar="N", help="no case larger than this, e.g. 1e6")
    parser.add_argument(
        "--perturb", type=int, metavar="SEED", help="dropins, workloads, limits: move each size by up to 30%%"
    )
    parser.add_argument("--avx2", action="store_true", help="hold fusednll and its peers to AVX2")
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the tables and JSON")
    parser.add_argument("--largest-first", action="store_true", help="for a run that may be cut short")
    parser.add_argument("--resume", action="store_true", help="keep the cases that --out holds, and go on")
    Settings.add_arguments(parser, (*PEERS, upstream.UNSCALED, upstream.TWO_PASS, unfused.WHERE, *FLOORS))
    group = parser.add_argument_group("sweep", "A case is fixed by --seed, --max-elements and its index.")
    group.add_argument("--seed", type=int, default=0)
    group.add_argument("--cases", type=int, metavar="N", help="how many to draw")
    group.add_argument("--index", dest="indices", type=int, nargs="+", default=(), help="run only these")
    return parser


def _count(text: str) -> int:
    return int(float(text))
