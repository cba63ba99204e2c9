"""Results as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusednll.bench.measure import Result, Score

_LEGEND = """\
Times are medians ± half the interquartile range. (2.00x) means that {ours} is twice as fast.
Extra MiB: peak memory beyond the loss and gradients, in the order of the columns.
Of copy: each input read and each output written once, as a share of measured copy bandwidth."""


@dataclass(frozen=True)
class Summary:
    group: str
    ours: str
    peer: str
    geometric_mean: float
    worst: float
    worst_case: str


def by_group(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.group, []).append(result)
    return groups


def our_names(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.ours))


def peer_names(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.peers))


def summarize(results: Sequence[Result]) -> list[Summary]:
    """Speed-ups over each peer, group by group."""
    summaries = []
    for group, rows in by_group(results).items():
        for ours in our_names(rows):
            for peer in peer_names(rows):
                speedups = {row.title: row.speedup(ours, peer) for row in rows if peer in row.peers}
                worst = min(speedups, key=speedups.__getitem__)
                mean = statistics.geometric_mean(speedups.values())
                summaries.append(Summary(group, ours, peer, mean, speedups[worst], worst))
    return summaries


def render(results: Sequence[Result]) -> str:
    sections = [_group_table(group, rows) for group, rows in by_group(results).items()]
    if summaries := summarize(results):
        header = ["speed-up in", "of", "over", "geometric mean", "worst", "worst case"]
        rows = [
            [s.group, s.ours, s.peer, f"{s.geometric_mean:.2f}x", f"{s.worst:.2f}x", s.worst_case]
            for s in summaries
        ]
        sections.append(markdown_table(header, rows))
    if results:
        sections.append(_LEGEND.format(ours=our_names(results)[0]))
    return "\n\n".join(sections)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, (header, rule, *rows)))


def _group_table(group: str, results: Sequence[Result]) -> str:
    ours, peers = our_names(results), peer_names(results)
    rows = []
    for result in results:
        shares = [score.bandwidth_share for score in result.ours.values()]
        scores = (*result.ours.values(), *result.peers.values())
        rows.append(
            [
                result.title,
                *(_time(result.ours[name]) for name in ours),
                *(_peer_cell(result, ours[0], peer) for peer in peers),
                " / ".join(f"{score.extra_bytes / 2**20:.1f}" for score in scores),
                " / ".join(f"{share:.0%}" for share in shares if share is not None),
            ]
        )
    return markdown_table([group, *ours, *peers, "extra MiB", "of copy"], rows)


def _peer_cell(result: Result, ours: str, peer: str) -> str:
    return f"{_time(result.peers[peer])} ({result.speedup(ours, peer):.2f}x)" if peer in result.peers else ""


def _time(score: Score) -> str:
    seconds = score.timing.median
    value = f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    return f"{value} ±{score.timing.spread:.0%}"
