"""Results as Markdown tables and as figures: each seed's score, and their mean."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.sweep import Spread

Results = Mapping[str, Spread]


class Answer(NamedTuple):
    tables: list[str]
    figure: Figure


def table(results: Results) -> str:
    """In per cent: the mean of the seeds and their standard deviation."""
    scores = list(next(iter(results.values())))
    rows = [["", *scores], ["---"] * (1 + len(scores))]
    rows += [[name, *(_cell(row[score]) for score in scores)] for name, row in results.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(values: Sequence[float]) -> str:
    spread = f" ± {100 * np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return f"{100 * np.mean(values):.1f}{spread}"


def panels(count: int, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.5 + 2.5 * count, height), dpi=100, layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def dots(axes: Axes, results: Results, score: str, title: str) -> None:
    """A row for each variant, with a line through the first one's mean."""
    for row, spread in enumerate(results.values()):
        axes.plot(spread[score], [row] * len(spread[score]), "o", color="C0", alpha=0.45)
        axes.plot(np.mean(spread[score]), row, "k|", markersize=14)
    axes.axvline(float(np.mean(next(iter(results.values()))[score])), color="0.8", zorder=0)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(title=title, ylim=(len(results) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def curves(axes: Axes, results: Results, scores: Sequence[str], across: str, title: str) -> None:
    """A line for each variant, in a band from the worst seed to the best."""
    for name, spread in results.items():
        values = np.array([spread[score] for score in scores])
        axes.plot(scores, values.mean(1), "o-", label=name)
        axes.fill_between(scores, values.min(1), values.max(1), alpha=0.18)
    axes.set(title=title, xlabel=across)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize="small")
