"""Plots of speed-ups."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from fusednll.bench.measure import Result
from fusednll.bench.report import by_group, our_names, peer_names

_MARKERS = "os^Dv<>p"


def plot_by_size(results: Sequence[Result], title: str, path: Path) -> None:
    """A panel for each group, with a colour for each peer and a line through each case's sizes."""
    groups, ours = by_group(results), our_names(results)[0]
    names = list(dict.fromkeys(result.name for result in results))
    marked = names if len(names) <= len(_MARKERS) else []
    figure = Figure(figsize=(3 + 4 * len(groups), 4.5), layout="constrained")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (group, rows) in zip(panels, groups.items(), strict=True):
        for colour, peer in enumerate(peer_names(results)):
            for name in names:
                series = [row for row in rows if row.name == name and peer in row.peers]
                axes.plot(
                    [row.elements for row in series],
                    [row.speedup(ours, peer) for row in series],
                    color=f"C{colour}",
                    marker=_MARKERS[marked.index(name) if marked else 0],
                    markersize=4,
                    linewidth=0.8,
                )
        axes.set(title=group, xlabel="elements", xscale="log", yscale="log")
        axes.axhline(1, color="black", linewidth=0.8)
        _style_speedups(axes, axes.yaxis)
    panels[0].set_ylabel(f"speed-up of {ours}")
    for colour, peer in enumerate(peer_names(results)):
        panels[0].plot([], [], color=f"C{colour}", label=f"over {peer}")
    for name, marker in zip(marked, _MARKERS, strict=False):
        panels[0].plot([], [], marker, color="grey", label=name)
    _save(figure, title, path)


def plot_by_case(results: Sequence[Result], title: str, path: Path) -> None:
    """A row for each case, with a dot for each peer."""
    ours = our_names(results)[0]
    figure = Figure(figsize=(10, 1.5 + 0.25 * len(results)), layout="constrained")
    axes = figure.subplots()
    for peer in peer_names(results):
        speedups = {y: row.speedup(ours, peer) for y, row in enumerate(results) if peer in row.peers}
        axes.plot(list(speedups.values()), list(speedups), "o", label=f"over {peer}")
    axes.set_yticks(range(len(results)), [result.title for result in results])
    axes.invert_yaxis()
    axes.set(xlabel=f"speed-up of {ours}", xscale="log")
    axes.axvline(1, color="black", linewidth=0.8)
    _style_speedups(axes, axes.xaxis)
    _save(figure, title, path)


def _style_speedups(axes: Axes, axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.grid(alpha=0.3)


def _save(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(title, fontsize="medium")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=130)
