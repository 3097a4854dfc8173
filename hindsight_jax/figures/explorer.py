"""The page that `hindsight show` writes."""

import math
from typing import Any

import numpy as np
from PIL import Image

from hindsight_jax.figures.inspection import Inspection
from hindsight_jax.figures.pages import render
from hindsight_jax.figures.pictures import data_uri, to_uint8

_MOST_PAIRS = 500_000  # of nodes, over all the page's tables; each node keeps its strongest
_ATLAS_SIDE = 2048


def explorer_page(inspection: Inspection) -> bytes:
    patches = inspection.patches
    data: dict[str, Any] = {
        "boxes": _rounded(patches.boxes, 5),
        "level": patches.level.tolist(),
        "parent": patches.parent.tolist(),
        "selected": inspection.selected,
        "aspect": inspection.aspect,
        "photo": data_uri(inspection.photo),
        "atlas": _atlas(np.asarray(patches.pixels)),
    }
    if inspection.nodes is not None:
        layers = [] if inspection.attention is None else list(inspection.attention)
        tables = [np.mean(layers, axis=0), *layers] if len(layers) > 1 else layers
        kept = max(8, _MOST_PAIRS // (len(patches.level) * (len(tables) + 1)))
        data |= {
            "attention": [_strongest(table, kept) for table in tables],
            "similarity": _strongest(inspection.similarity(), kept),
            "colours": inspection.colours.tolist(),
            "extractors": _rounded(inspection.extractor_weights, 3),
        }
    if inspection.class_shares is not None:
        data |= {
            "shares": _rounded(inspection.class_shares, 5),
            "strengths": _rounded(inspection.share_strengths(), 3),
            "label": inspection.prediction[0][0],
        }
    if inspection.pooling_weights is not None:
        data["maps"] = _rounded(inspection.pooling_strengths(), 3)
    return render("explorer.html", inspection=inspection, data=data)


def _rounded(values: Any, digits: int) -> list[Any]:
    return np.asarray(values, np.float64).round(digits).tolist()


def _strongest(table: np.ndarray, count: int) -> dict[str, list[Any]]:
    """Each row's largest values, descending, and their columns."""
    order = np.argsort(-table, axis=1)[:, :count]
    return {"nodes": order.tolist(), "values": _rounded(np.take_along_axis(table, order, 1), 4)}


def _atlas(pixels: np.ndarray) -> dict[str, Any]:
    """Every patch in one picture, row by row."""
    columns = math.ceil(math.sqrt(len(pixels)))
    size = min(pixels.shape[1], _ATLAS_SIDE // columns)
    picture = Image.new("RGB", (columns * size, columns * size))
    for node, patch in enumerate(pixels):
        tile = Image.fromarray(to_uint8(patch)).resize((size, size), Image.Resampling.BOX)
        picture.paste(tile, (node % columns * size, node // columns * size))
    return {"source": data_uri(picture), "columns": columns, "size": size}
