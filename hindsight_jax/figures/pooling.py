"""The pictures that a pooling run leaves: its codebook, and its maps before and after learning."""

import io
import math

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hindsight_jax.figures.pictures import to_uint8

_CODEBOOK_SIDE = 720
_MAPS_A_ROW, _MAP_INCHES = 8, 1.1


def codebook_picture(codewords: np.ndarray) -> bytes:
    """A PNG of whitened (k, size * size * 3) codewords, row by row, each at its own contrast."""
    size, columns = math.isqrt(codewords.shape[1] // 3), math.ceil(math.sqrt(len(codewords)))
    rows = math.ceil(len(codewords) / columns)
    tiles = np.zeros((rows * columns, size + 1, size + 1, 3))
    scaled = 0.5 + codewords / (2 * np.abs(codewords).max(1, keepdims=True) + 1e-12)
    tiles[: len(codewords), :size, :size] = scaled.reshape(-1, size, size, 3)
    sheet = tiles.reshape(rows, columns, size + 1, size + 1, 3).swapaxes(1, 2)
    sheet = np.pad(sheet.reshape(rows * (size + 1), -1, 3), ((1, 0), (1, 0), (0, 0)))
    picture, buffer = Image.fromarray(to_uint8(sheet)), io.BytesIO()
    zoom = max(2, _CODEBOOK_SIDE // picture.width)
    picture = picture.resize(
        (zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST
    )
    picture.save(buffer, "png")
    return buffer.getvalue()


def maps_picture(before: np.ndarray, after: np.ndarray, kept: np.ndarray) -> bytes:
    """A PNG of (maps, rows, columns) weights. The change has a scale of its own."""
    columns = min(len(after), _MAPS_A_ROW)
    bands = math.ceil(len(after) / columns)
    height = _MAP_INCHES * min(max(after.shape[1] / after.shape[2], 0.5), 2)
    figure = Figure(figsize=(columns * _MAP_INCHES + 1.4, bands * (3 * height + 0.3)), dpi=100)
    figure.set_layout_engine("constrained")
    panels = figure.subplots(3 * bands, columns, squeeze=False)
    most, change = max(np.abs(before).max(), np.abs(after).max()), after - before
    views = {
        "Before": (before, most),
        "After": (after, most),
        "Change": (change, np.abs(change).max() or most),
    }
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[], visible=False)
    for offset, (name, (maps, limit)) in enumerate(views.items()):
        for index, weights in enumerate(maps):
            axes = panels[3 * (index // columns) + offset, index % columns]
            axes.set_visible(True)
            shown = axes.imshow(weights, cmap="RdBu_r", vmin=-limit, vmax=limit)
            if offset == 0:
                axes.set_title(f"Map {index + 1}{'' if kept[index] else ', trimmed'}", fontsize=8)
            if index % columns == 0:
                axes.set_ylabel(name, fontsize=9)
        figure.colorbar(shown, ax=panels[offset], aspect=8).ax.tick_params(labelsize=7)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
