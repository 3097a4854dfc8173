"""Decodes, crops and flips a run of images. Worker processes import nothing heavier than this."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from hindsight_jax.data.config import MOST_STRETCH
from hindsight_jax.data.images import BrokenImageError, ImageLike, view_image
from hindsight_jax.data.resizing import WHOLE, Region

DRAWS = 5  # Uniform numbers that one random region takes.


def random_region(crop_area: float, flip: bool, draws: Sequence[float], aspect: float) -> Region:
    """A random resized crop that always fits, shaped within 4:3 of square where it can be."""
    area_draw, shape_draw, x_draw, y_draw, flip_draw = draws
    area = crop_area + (1 - crop_area) * area_draw
    # `shape` is the crop's share of the width over its share of the height.
    shape = min(max(MOST_STRETCH ** (2 * shape_draw - 1) / aspect, area), 1 / area)
    width, height = min(1.0, math.sqrt(area * shape)), min(1.0, math.sqrt(area / shape))
    left, top = x_draw * (1 - width), y_draw * (1 - height)
    right, bottom = min(1.0, left + width), min(1.0, top + height)
    return (right, top, left, bottom) if flip and flip_draw < 0.5 else (left, top, right, bottom)


def decode(
    images: Sequence[ImageLike | None],
    size: int,
    crop_area: float,
    flip: bool,
    draws: Sequence[Sequence[float]],
) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    """The arrays of `prepare_image`, "turn" and "valid", stacked, and why broken rows are so.

    None is padding. It and broken images come as black squares that are not valid.
    """
    pixels = np.zeros((len(images), size, size, 3), np.uint8)
    aspects, sizes, regions, turns, valid = [], [], [], [], []
    reasons = {}
    for row, image in enumerate(images):
        view = None
        if image is not None:
            try:
                choose = functools.partial(random_region, crop_area, flip, draws[row])
                view = view_image(image, size, choose)
                pixels[row] = view.pixels
            except BrokenImageError as error:
                reasons[row] = error.reason
        aspects.append(view.aspect if view else 1.0)
        sizes.append((view.height, view.width) if view else (size, size))
        regions.append(view.region if view else WHOLE)
        turns.append(view.turn if view else 1)
        valid.append(view is not None)
    return {
        "image": pixels,
        "aspect": np.array(aspects, np.float32),
        "size": np.array(sizes, np.int32),
        "region": np.array(regions, np.float32),
        "turn": np.array(turns, np.int32),
        "valid": np.array(valid, bool),
    }, reasons
