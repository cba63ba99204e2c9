"""Results as Markdown tables."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusednll.bench.measure import Result
from fusednll.bench.timing import Timing

_LEGEND = """\
Times are medians ± half the interquartile range. (2.00x) means that {ours} is twice as fast.
Extra MiB: peak memory beyond the loss and gradients, in the order of the columns."""
_SHARE_LEGEND = "Of copy: each input read and each output written once, as a share of copy bandwidth."
_REPLAY_LEGEND = """\
Graph replay: the device's time for a call, without the host's, in the order of the columns.
"Of copy" is taken from it."""
_REPLAY = "graph replay"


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
    """Speed-ups over each peer, group by group. Replays are a group of their own."""
    summaries = []
    for group, rows in by_group(results).items():
        for label, speedup in ((group, Result.speedup), (f"{group}, {_REPLAY}", Result.replay_speedup)):
            for ours, peer in itertools.product(our_names(rows), peer_names(rows)):
                met = [row for row in rows if ours in row.ours and peer in row.peers]
                if speedups := {row.title: ratio for row in met if (ratio := speedup(row, ours, peer))}:
                    worst = min(speedups, key=speedups.__getitem__)
                    mean = statistics.geometric_mean(speedups.values())
                    summaries.append(Summary(label, ours, peer, mean, speedups[worst], worst))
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
        legend = _LEGEND.format(ours=our_names(results)[0])
        sections.append(f"{legend}\n{_SHARE_LEGEND}" if _has_shares(results) else legend)
    sections += [
        f"An inexact peer was timed for {row.title}. {score.inexact}"
        for row in results
        for score in row.peers.values()
        if score.inexact
    ]
    if _tried_replay(results):
        sections.append("\n".join([_REPLAY_LEGEND, *_obstacles(results)]))
    return "\n\n".join(sections)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, (header, rule, *rows)))


def _tried_replay(results: Iterable[Result]) -> bool:
    return any(score.replay or score.not_captured for row in results for score in row.scores.values())


def _has_shares(results: Iterable[Result]) -> bool:
    return any(score.bandwidth_share for result in results for score in result.ours.values())


def _obstacles(results: Iterable[Result]) -> list[str]:
    scores = [each for result in results for each in result.scores.items()]
    return sorted({f"{name} not captured: {s.not_captured}" for name, s in scores if s.not_captured})


def _group_table(group: str, results: Sequence[Result]) -> str:
    ours, peers, replayed = our_names(results), peer_names(results), _tried_replay(results)
    rows = []
    for result in results:
        shares = [score.bandwidth_share for score in result.ours.values()]
        rows.append(
            [
                result.title,
                *(_time(result.ours[name].timing) if name in result.ours else "" for name in ours),
                *(_peer_cell(result, ours[0], peer) for peer in peers),
                *([_replay_cell(result, ours[0])] if replayed else []),
                " / ".join(f"{score.extra_bytes / 2**20:.1f}" for score in result.scores.values()),
                " / ".join(f"{share:.0%}" if share else "-" for share in shares) if any(shares) else "",
            ]
        )
    header = [group, *ours, *peers, *([_REPLAY] if replayed else []), "extra MiB", "of copy"]
    columns = len(header) - (not _has_shares(results))
    return markdown_table(header[:columns], [row[:columns] for row in rows])


def _peer_cell(result: Result, ours: str, peer: str) -> str:
    if peer not in result.peers:
        return ""
    speedup = result.speedup(ours, peer) if ours in result.ours else None
    return _time(result.peers[peer].timing) + _ratio(speedup)


def _replay_cell(result: Result, ours: str) -> str:
    parts = []
    for name, score in result.scores.items():
        speedup = result.replay_speedup(ours, name) if ours in result.ours and name in result.peers else None
        parts.append(_duration(score.replay.median) + _ratio(speedup) if score.replay else "not captured")
    return " / ".join(parts)


def _ratio(speedup: float | None) -> str:
    return f" ({speedup:.2f}x)" if speedup else ""


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _time(timing: Timing) -> str:
    return f"{_duration(timing.median)} ±{timing.spread:.0%}"
