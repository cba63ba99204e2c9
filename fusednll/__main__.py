"""The command line: `python -m fusednll info | check | bench`."""

import argparse
import sys

from fusednll.cli import bench, info, selfcheck


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fusednll")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show what was built, what is chosen, and why anything is missing")
    commands.add_parser("check", help="check parity and gradients on this machine's devices")
    bench.add_arguments(
        commands.add_parser("bench", help="time the drop-ins beside eager and compiled torch")
    )
    args = parser.parse_args()
    if args.command == "bench":
        return bench.run(args)
    if args.command == "check":
        return 1 if selfcheck.run() else 0
    print(info.report())
    return 0


if __name__ == "__main__":
    sys.exit(main())
