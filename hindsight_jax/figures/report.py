"""The page that `hindsight demo` leaves."""

import base64
import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from hindsight_jax.figures.pages import render
from hindsight_jax.figures.pictures import fitted, mosaic
from hindsight_jax.patches.cutting import Patches
from hindsight_jax.storage.metrics import Record

_MOST_CLASSES = 24  # in the confusion matrix


class Guess(NamedTuple):
    photo: Image.Image
    truth: str
    label: str
    probability: float
    right: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    data: str  # in words
    notes: Sequence[str]
    photo: Image.Image
    grids: Patches
    quadtree: Patches
    views: Sequence[np.ndarray]  # originals, masked, reconstructions, aspects
    next_steps: Mapping[str, Sequence[str]]  # commands, by what they are for
    pretraining: Sequence[Record]
    finetuning: Sequence[Record] = ()
    scores: Mapping[str, Any] | None = None
    guesses: Sequence[Guess] = ()


def report_page(report: Report) -> bytes:
    *pictures, aspects = report.views
    strips = [list(map(_in_shape, squares, aspects)) for squares in pictures]
    classes = report.scores["classes"] if report.scores else {}
    return render(
        "report.html",
        report=report,
        aspect=report.photo.width / report.photo.height,
        mosaics={
            level: mosaic(report.grids, level).convert("RGB")
            for level in np.unique(report.grids.level).tolist()
        },
        strips=dict(zip(("Original", "Masked", "Filled in"), strips, strict=True)),
        pretraining_curve=_curve(report.pretraining, "reconstruction", "Error on hidden pixels"),
        finetuning_curve=_curve(report.finetuning, "cross_entropy", "Training loss"),
        accuracy_curve=_curve(report.finetuning, "eval/accuracy", "Accuracy on held-out images"),
        classes=classes,
        commonest=max((scores["count"] for scores in classes.values()), default=0),
        most_classes=_MOST_CLASSES,
    )


def _in_shape(square: np.ndarray, aspect: float) -> Image.Image:
    return Image.fromarray(square).resize(fitted(aspect, 4 * len(square)), Image.Resampling.NEAREST)


def _curve(records: Sequence[Record], name: str, title: str) -> str:
    points = [(record["step"], record[name]) for record in records if name in record]
    if not points:
        return ""
    figure = Figure(figsize=(5.4, 2.6), layout="constrained")
    axes = figure.subplots()
    marker = "o" if len(points) < 12 else None
    axes.plot(*zip(*points, strict=True), color="#1f66c1", marker=marker, clip_on=False)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel="step", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if "accuracy" in name:
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6eaee")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
