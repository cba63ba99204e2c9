"""The command-line options that every benchmark shares."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fusednll.bench.problem import PEERS


@dataclass(frozen=True)
class Settings:
    device: torch.device
    backends: Sequence[str] = ()
    """Each one is a contender. With none, fusednll chooses."""
    peers: Sequence[str] | None = None
    """Overrides each case's own choice."""
    seconds: float = 1.0

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser, peers: Sequence[str] = PEERS) -> None:
        parser.add_argument("--device", type=_device, help="cpu, cuda or cuda:N (default: a GPU if any)")
        parser.add_argument(
            "--backends",
            nargs="+",
            default=(),
            choices=("cuda", "triton", "cpu", "reference"),
            help="fusednll backends to time side by side",
        )
        parser.add_argument("--peers", nargs="*", choices=peers, help="what to compare with")
        parser.add_argument("--seconds", type=float, default=Settings.seconds, help="timing budget per row")

    @staticmethod
    def from_arguments(args: argparse.Namespace) -> "Settings":
        device = args.device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        return Settings(device, args.backends, args.peers, args.seconds)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    processor = torch.cpu.get_capabilities().get("cpu_name") or "CPU"
    instruction_set = torch.backends.cpu.get_cpu_capability().replace("AVX512", "AVX-512")
    return f"{processor}, {instruction_set}, {torch.get_num_threads()} threads"


def _device(text: str) -> torch.device:
    kind, _, index = text.partition(":")
    if kind not in ("cpu", "cuda"):
        raise argparse.ArgumentTypeError(f"expected cpu, cuda or cuda:N, got {text!r}")
    if kind == "cuda" and not 0 <= int(index or 0) < torch.cuda.device_count():
        raise argparse.ArgumentTypeError(f"torch sees no device {text}")
    return torch.device(text)
