"""`python -m fusednll bench`: time the drop-ins on your own shapes, dtypes and device."""

import argparse
import itertools
import sys

from fusednll.bench.dropins import DROP_INS, DTYPES, drop_in_case
from fusednll.bench.measure import measure
from fusednll.bench.report import render
from fusednll.bench.settings import Settings, describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=_shape,
        default=[(1 << 12,), (1 << 22,)],
        metavar="SHAPE",
        help="such as 4096 or 64x180x182",
    )
    parser.add_argument("--losses", nargs="+", choices=DROP_INS, default=["poisson", "gaussian"])
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["float32"])
    parser.add_argument("--forward-only", action="store_true", help="leave out the backward pass")
    Settings.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Prints the table and returns the exit status."""
    settings = Settings.from_arguments(args)
    cases = [
        drop_in_case(loss, dtype, shape, not args.forward_only, settings)
        for loss, dtype, shape in itertools.product(args.losses, args.dtypes, args.shapes)
    ]
    results = []
    for number, case in enumerate(cases, start=1):
        print(f"[{number}/{len(cases)}] {case.title} on {settings.device}", file=sys.stderr)
        results.append(measure(case, settings))
    print(f"{describe(settings.device)}\n\n{render(results)}")
    return 0


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.replace(",", "x").split("x")
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"expected positive sizes such as 64x180x182, got {text!r}")
    return tuple(map(int, sizes))
