"""The figure for a paper: a column for each level, and a row for each thing shown of it."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from hindsight_jax.figures.inspection import Inspection
from hindsight_jax.figures.pictures import mosaic

_PANEL_INCHES, _DOTS_AN_INCH = 1.8, 200
_PHOTO_PIXELS = round(_PANEL_INCHES * _DOTS_AN_INCH)
_MARK = "#ff2d7a"


def plate(inspection: Inspection, file_format: str = "png") -> bytes:
    photo = inspection.photo.copy()
    photo.thumbnail((_PHOTO_PIXELS, 2 * _PHOTO_PIXELS))  # once, rather than in every panel
    inspection = dataclasses.replace(inspection, photo=photo)
    levels, rows, margin = inspection.levels, _rows(inspection), _margin(inspection)
    height = _PANEL_INCHES / inspection.aspect
    size = (1 + len(levels)) * (_PANEL_INCHES + 0.08), len(rows) * (height + 0.3)
    figure = Figure(figsize=size, dpi=_DOTS_AN_INCH)
    grid = figure.subplots(len(rows), 1 + len(levels), squeeze=False)
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.045, hspace=0.3 / height)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, draw in zip(grid[:, 0], margin, strict=False):
        draw(axes)
    for panels, (title, background, fills) in zip(grid[:, 1:], rows, strict=True):
        for axes, level in zip(panels, levels, strict=True):
            members = np.asarray(inspection.patches.level) == level
            _show(axes, inspection, _within(inspection, level, background))
            _cells(axes, inspection, members, "none" if fills is None else fills[members])
            if background is None:
                count = int(members.sum())
                _title(axes, f"Level {level}: {count:,} patch{'es' if count > 1 else ''}")
            if title.startswith("Attention") and members[inspection.selected]:
                _cells(axes, inspection, [inspection.selected], "none", _MARK, 2)
        if title:
            _title(panels[0], title)
    return saved(figure, file_format)


def saved(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"quality": 88}} if file_format == "jpg" else {}
    figure.savefig(buffer, format=file_format, bbox_inches="tight", pad_inches=0.06, **options)
    return buffer.getvalue()


def _rows(inspection: Inspection) -> list[tuple[str, Image.Image | None, np.ndarray | None]]:
    """Each row's title, its picture (None for the patches themselves) and its cells' RGBA."""
    photo, count = inspection.photo, len(inspection.patches.level)

    def fills(colours: np.ndarray | list[int], opacity: np.ndarray | float) -> np.ndarray:
        rgb = np.broadcast_to(colours, (count, 3)) / 255
        return np.column_stack([rgb, np.broadcast_to(opacity, count)])

    def spotlight(weights: np.ndarray) -> np.ndarray:
        return fills([8, 10, 24], 0.88 * (1 - np.sqrt(weights / weights.max())))

    rows: list[tuple[str, Image.Image | None, np.ndarray | None]] = [("", None, None)]
    if inspection.nodes is not None:
        rows.append(("Features as colours", photo, fills(inspection.colours, 0.75)))
    if inspection.attention is not None:
        weights = inspection.attention[:, inspection.selected].mean(0)
        rows.append(("Attention of the marked node", photo, spotlight(weights)))
    if inspection.class_shares is not None:
        strengths = inspection.share_strengths()
        colours = np.where(strengths[:, None] > 0, [214, 40, 40], [31, 102, 193])
        tint = fills(colours, 0.7 * np.abs(strengths))
        label = shortened(inspection.prediction[0][0])
        title = f"Share of the score for {label}: red for, blue against"
        rows.append((title, ImageOps.grayscale(photo), tint))
    if inspection.pooling_weights is not None:
        for index, strengths in enumerate(inspection.pooling_strengths()):
            rows.append((f"Pooling map {index + 1}", photo, spotlight(strengths)))
    return rows


def _margin(inspection: Inspection) -> list[Callable[[Axes], None]]:
    """What the first column holds, from the top."""

    def picture(title: str, image: Image.Image) -> Callable[[Axes], None]:
        def draw(axes: Axes) -> None:
            _show(axes, inspection, image)
            _title(axes, title)

        return draw

    def prediction(axes: Axes) -> None:
        _title(axes, "Prediction")
        axes.set(xlim=(0, 1), ylim=(5, 0), box_aspect=1 / inspection.aspect)
        for rank, (label, probability) in enumerate(inspection.prediction[:5]):
            axes.barh(rank + 0.5, 0.95 * probability, 0.8, color="#a9c8ee")
            style: dict[str, Any] = {"va": "center", "fontsize": 8, "parse_math": False}
            axes.text(0.02, rank + 0.5, shortened(label), **style)
            axes.text(0.93, rank + 0.5, f"{probability:.0%}", ha="right", **style)

    panels = [picture("Photo", inspection.photo)]
    if inspection.masked is not None and inspection.reconstruction is not None:
        lent = " (true mean lent)" if inspection.lent_colours else ""
        panels.append(picture("Masked", Image.fromarray(inspection.masked)))
        panels.append(picture(f"Filled in{lent}", Image.fromarray(inspection.reconstruction)))
    return [*panels, prediction] if inspection.prediction else panels


def _within(inspection: Inspection, level: int, picture: Image.Image | None) -> Image.Image:
    """The level's patches, or `picture`, where the level has a node; elsewhere a pale photo."""
    photo, patches = inspection.photo, mosaic(inspection.patches, level)
    size = _PHOTO_PIXELS, round(_PHOTO_PIXELS / inspection.aspect)
    enlarging = patches.width <= min(size)
    patches = patches.resize(size, Image.Resampling.NEAREST if enlarging else Image.Resampling.BOX)
    pale = Image.blend(Image.new("RGB", size, "white"), photo.resize(size), 0.2)
    pale.paste(patches if picture is None else picture.resize(size), mask=patches)
    return pale


def _show(axes: Axes, inspection: Inspection, picture: Image.Image) -> None:
    axes.imshow(picture, extent=(0, 1, 1, 0), aspect=1 / inspection.aspect, interpolation="none")


def _cells(
    axes: Axes,
    inspection: Inspection,
    which: np.ndarray | list[int],
    fills: np.ndarray | str,
    edge: str = "#ffffffcc",
    width: float = 0.4,
) -> None:
    corners = np.asarray(inspection.patches.boxes)[which][:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    cells = PolyCollection(list(corners), facecolors=fills, edgecolors=edge, linewidths=width)
    cells.set_clip_on(False)
    axes.add_collection(cells, autolim=False)


def _title(axes: Axes, text: str) -> None:
    axes.set_title(text, loc="left", fontsize=8.5, pad=4, parse_math=False)


def shortened(label: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in label)
    return printable if len(printable) <= 22 else printable[:21] + "…"
