"""Draws the README's plot from the JSON that the `models` suite writes."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.networks import MODELS
from fusednll.bench.measure import Result, Score
from fusednll.bench.problem import COMPILE, EAGER

_PEERS = {EAGER: ("eager torch", "#c3c7cc"), COMPILE: ("torch.compile", "#7b838c")}
_OUR_COLOUR = "#d9480f"
_BAR_HEIGHT = 0.26  # Of the distance between models.


def draw(record: Path, picture: Path, hardware: str | None = None) -> None:
    data = json.loads(record.read_text(encoding="utf-8"))
    results = _one_for_each_model([Result.from_dict(each) for each in data["results"]])
    figure = Figure(figsize=(9, 1.3 + 0.85 * len(results)), layout="constrained")
    time, memory = figure.subplots(1, 2, sharey=True)
    _bars(time, "Time of a step", results, lambda score: score.timing.median * 1e3, "ms")
    _bars(memory, "Peak memory", results, lambda score: score.peak_bytes / 2**20, "MiB")
    for row, result in enumerate(results):
        sizes = map(int, result.title.split()[-1].split("x"))
        for text, lift, style in (
            (result.name, 7, {"weight": "bold", "size": 11}),
            (MODELS[result.name].size_in_words.format(*sizes), -7, {"size": 9, "color": "#555555"}),
        ):
            time.annotate(
                text, (0, row), (-8, lift), textcoords="offset points", ha="right", va="center", **style
            )
    time.set_ylim(len(results) - 0.5, -0.5)
    figure.legend(*time.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    figure.supxlabel(
        "Forward and backward of the whole model. Shorter is better, and each model has its own scale.\n"
        f"{hardware or data['hardware']}, torch {data['torch'].partition('+')[0]}.",
        size=9.5,
    )
    figure.savefig(picture, dpi=150)


def _one_for_each_model(results: Sequence[Result]) -> list[Result]:
    """The middle one of a model's sizes."""
    by_size = sorted(results, key=lambda result: result.elements)
    runs = [[result for result in by_size if result.name == name] for name in MODELS]
    return [each[len(each) // 2] for each in runs if each]


def _bars(
    axes: Axes, title: str, results: Sequence[Result], amount: Callable[[Score], float], unit: str
) -> None:
    ours = next(iter(results[0].ours))
    styles = {name: style for name, style in _PEERS.items() if all(name in x.peers for x in results)}
    styles[ours] = (f"{ours} in eager torch", _OUR_COLOUR)
    longest = [max(amount(result.scores[name]) for name in styles) for result in results]
    for place, (name, (label, colour)) in enumerate(styles.items()):
        amounts = [amount(result.scores[name]) for result in results]
        rows = [row + (place - (len(styles) - 1) / 2) * _BAR_HEIGHT for row in range(len(results))]
        lengths = [each / most for each, most in zip(amounts, longest, strict=True)]
        bars = axes.barh(rows, lengths, 0.9 * _BAR_HEIGHT, color=colour, label=label)
        texts = [f"{each:,.{0 if each >= 20 else 1}f} {unit}" for each in amounts]
        axes.bar_label(bars, texts, padding=3, size=9, weight="bold" if name == ours else "normal")
    axes.set_title(title, loc="left", weight="bold")
    axes.set(xlim=(0, 1.25), xticks=[], yticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("record", type=Path, help="such as results/models-cpu.json")
    parser.add_argument("picture", type=Path, help="such as docs/steps-cpu.png")
    parser.add_argument("--hardware", help="for the caption, where the processor's own name says too little")
    draw(**vars(parser.parse_args()))
