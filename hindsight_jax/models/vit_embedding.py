"""A ViT's input: a linear map of each patch, and a table of positions read at any level."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models.spec import EncoderSpec

_CUBIC = -0.75  # PyTorch's coefficient, with which the public tables were resized in training


class VitEmbedding(nnx.Module):
    def __init__(self, spec: EncoderSpec, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.spec, self.dtype = spec, dtype
        self.pixels = nnx.Linear(3 * spec.patch_size**2, spec.width, dtype=dtype, rngs=rngs)
        shape = spec.position_table**2, spec.width
        self.table = nnx.Param(0.02 * jax.random.normal(rngs.params(), shape))

    def __call__(self, pixels: jax.Array, boxes: jax.Array, valid: jax.Array) -> jax.Array:
        """(B, P, d), from the patches' fields."""
        spec = self.spec
        pixels = (pixels - jnp.array(spec.pixel_mean)) / jnp.array(spec.pixel_std)
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        if spec.zoom_positions and spec.splits is not None:
            centres = zoomed(centres, boxes, valid)
        columns, rows = jnp.unstack(bicubic_weights(centres, spec.position_table), axis=-2)
        weights = jax.lax.collapse(rows[..., :, None] * columns[..., None, :], 2)
        positions = jnp.matmul(weights, self.table[...], precision="highest")
        return self.pixels(jax.lax.collapse(pixels, 2)) + positions.astype(self.dtype)


def zoomed(centres: jax.Array, boxes: jax.Array, valid: jax.Array) -> jax.Array:
    """(B, P, 2): the share of the nodes that lies left of each centre, and the share above it.

    A ViT cannot tell places apart that are much closer than its table's entries, so a quadtree's
    crowd of small nodes would be a bag of patches to it. This spreads them out, in their order.
    It leaves static grids as they are.
    """
    valid = valid[:, None, :, None]
    starts, sides = boxes[:, None, :, :2], (boxes[..., 2:] - boxes[..., :2])[:, None]
    passed = jnp.clip((centres[:, :, None] - starts) / jnp.where(valid, sides, 1), 0, 1)
    return passed.mean(2, where=valid)


def bicubic_weights(places: jax.Array, size: int) -> jax.Array:
    """(..., size): what each entry of a table adds at places from 0 to 1. Edges repeat.

    At the centres of a level's cells, this resizes the table to that level's grid.
    """
    source = places[..., None] * size - 0.5
    taps = jnp.floor(source) + jnp.arange(-1, 3)
    distance = jnp.abs(source - taps)
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    far = _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    entries = jnp.clip(taps, 0, size - 1)[..., None] == jnp.arange(size)
    return jnp.sum(jnp.where(distance <= 1, near, far)[..., None] * entries, axis=-2)
