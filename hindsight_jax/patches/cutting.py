"""One canvas to its patches. Pure: jit it, and vmap it over a batch."""

import dataclasses

import jax
import jax.numpy as jnp

from hindsight_jax.patches import cells
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.pyramid import all_patches, build_pyramid
from hindsight_jax.patches.quadtree import quadtree_cells


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Patches:
    """By level, then row by row. Padding comes last, and holds zeros and parent -1."""

    pixels: jax.Array  # (P, H, H, 3), floats in 0..1
    meta: jax.Array  # (P, 3): x, y, A
    boxes: jax.Array  # (P, 4): left, top, right, bottom, as fractions of the image
    level: jax.Array  # (P,)
    parent: jax.Array  # (P,): an index into the patches, or -1 if it has none among them
    valid: jax.Array  # (P,)


PATCH_FIELDS = [field.name for field in dataclasses.fields(Patches)]


def cut(layout: Layout, canvas: jax.Array, aspect: jax.Array | float = 1.0) -> Patches:
    """Cut a float (canvas, canvas, 3) image whose true width over height is `aspect`."""
    pyramid = build_pyramid(layout, canvas.astype(jnp.float32))
    pixels = all_patches(layout, pyramid)
    if layout.splits is None:
        numbers = jnp.arange(layout.cell_count)
    else:
        numbers = quadtree_cells(layout, pyramid)
        pixels = pixels[numbers]
    located = cells.locate(layout, numbers)
    parents = cells.parent_numbers(layout, located)
    if layout.splits is not None:
        found = jnp.searchsorted(numbers, parents, method="compare_all")
        parents = jnp.where(layout.parents & (parents >= 0), found, -1)

    def pad(values: jax.Array, fill: int = 0) -> jax.Array:
        widths = [(0, layout.node_count - len(numbers))] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, widths, constant_values=fill)

    return Patches(
        pixels=pad(pixels),
        meta=pad(cells.meta(layout, located, aspect)),
        boxes=pad(cells.boxes(located)),
        level=pad(located.level),
        parent=pad(parents, -1),
        valid=jnp.arange(layout.node_count) < len(numbers),
    )
