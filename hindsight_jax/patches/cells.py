"""From a cell's number to its place in the image and in the tree."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from hindsight_jax.patches.layout import Layout


class Cells(NamedTuple):
    level: jax.Array
    row: jax.Array
    column: jax.Array
    side: jax.Array  # of the grid that the cell is in


def _starts(layout: Layout) -> jax.Array:
    return jnp.array([layout.start(level) for level in layout.kept_levels])


def locate(layout: Layout, number: jax.Array) -> Cells:
    starts = _starts(layout)
    depth = jnp.sum(number[..., None] >= starts, axis=-1) - 1
    side = layout.side(layout.first_level) << depth
    row, column = jnp.divmod(number - starts[depth], side)
    return Cells(layout.first_level + depth, row, column, side)


def numbers(layout: Layout, level: jax.Array, boxes: jax.Array) -> jax.Array:
    """From cells' levels and boxes back to their numbers. Padding gives cell 0."""
    depth = jnp.maximum(level - layout.first_level, 0)
    side = layout.side(layout.first_level) << depth
    column, row = (jnp.round(boxes[..., axis] * side).astype(jnp.int32) for axis in (0, 1))
    return _starts(layout)[depth] + row * side + column


def parent_numbers(layout: Layout, cells: Cells) -> jax.Array:
    """-1 for a cell of the first level kept."""
    depth = cells.level - layout.first_level
    number = _starts(layout)[depth - 1] + cells.row // 2 * (cells.side // 2) + cells.column // 2
    return jnp.where(depth > 0, number, -1)


def child_numbers(layout: Layout, cells: Cells) -> jax.Array:
    """(..., 4), for cells above the last level."""
    side = 2 * cells.side
    start = _starts(layout)[cells.level - layout.first_level + 1]
    corner = start + 2 * cells.row * side + 2 * cells.column
    return jnp.stack([corner, corner + 1, corner + side, corner + side + 1], axis=-1)


def boxes(cells: Cells) -> jax.Array:
    """(..., 4): left, top, right, bottom, as fractions of the image."""
    edges = jnp.stack([cells.column, cells.row, cells.column + 1, cells.row + 1], axis=-1)
    return edges / cells.side[..., None]


def meta(layout: Layout, cells: Cells, aspect: jax.Array | float) -> jax.Array:
    """(..., 3): the centre's x and y, the long axis spanning [-1, 1], and the area coverage A."""
    assert layout.area_levels is not None
    x = ((2 * cells.column + 1) / cells.side - 1) * jnp.minimum(aspect, 1)
    y = ((2 * cells.row + 1) / cells.side - 1) / jnp.maximum(aspect, 1)
    # A cell covers side^-2 of the image, and log4 of that is -log2(side).
    area = 1 - 2 * (cells.level - 1 + jnp.log2(layout.root_grid)) / layout.area_levels
    return jnp.stack([x, y, area], axis=-1)
