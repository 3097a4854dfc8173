"""The figure of a photo with its boxes, and its relations, caption or answers below."""

import textwrap
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from hindsight_jax.figures.findings import Findings
from hindsight_jax.figures.plate import saved, shortened

_INCHES, _DOTS_AN_INCH = 5, 160
_MOST_LINES, _LINE_LETTERS = 20, 70


def findings_plate(photo: Image.Image, findings: Findings, file_format: str) -> bytes:
    figure = Figure(figsize=(_INCHES, _INCHES), dpi=_DOTS_AN_INCH)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(photo, extent=(0, 1, 1, 0), aspect=photo.height / photo.width)
    style: dict[str, Any] = {"va": "top", "parse_math": False}
    for label, score, (left, top, right, bottom), colour in reversed(findings.marks):
        axes.add_patch(
            Rectangle((left, top), right - left, bottom - top, fill=False, ec=colour, lw=1.6)
        )
        tag = {"facecolor": colour, "linewidth": 0, "pad": 1}
        words = f"{shortened(label)} {score:.2f}"
        axes.annotate(
            words,
            (left, top),
            (1, -1),
            textcoords="offset points",
            color="white",
            size=7,
            bbox=tag,
            **style,
        )
    lines = [f"{text} ({probability:.0%})" for text, probability in findings.lines[:_MOST_LINES]]
    if len(findings.lines) > _MOST_LINES:
        lines.append(f"and {len(findings.lines) - _MOST_LINES} more")
    if findings.searched and not findings.marks:
        lines.append("No object scores above the threshold.")
    axes.text(
        0, 1.02, "\n".join(textwrap.fill(line, _LINE_LETTERS) for line in lines), size=9, **style
    )
    return saved(figure, file_format)
