"""The contrastive loss between two views. Examples meet only within fixed groups."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models.boxes import iou

_LEAST_OVERLAP = 0.25  # intersection over union
_TEMPERATURE = 0.2
_WIDTH = 128


class Projector(nnx.Module):
    """Takes the brunt of the loss, so that the encoder keeps what the views do not share."""

    def __init__(self, width: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(width, 2 * width, dtype=dtype, rngs=rngs)
        self.output = nnx.Linear(2 * width, min(width, _WIDTH), dtype=dtype, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.output(jax.nn.relu(self.hidden(x))).astype(jnp.float32)


class Pairs(NamedTuple):
    first: jax.Array  # (M,): a node of the first view
    second: jax.Array  # (M,): the node of the second that overlaps it best, at whatever level
    valid: jax.Array  # (M,)


def match_nodes(key: jax.Array, boxes: jax.Array, seen: jax.Array, count: int) -> Pairs:
    """`count` random pairs, from both views' (2, P, 4) boxes in the image and (2, P) seen nodes."""
    overlap = jnp.where(seen[0][:, None] & seen[1], iou(boxes[0][:, None], boxes[1]), 0)
    matched = overlap.max(1) >= _LEAST_OVERLAP
    chosen = jnp.argsort(jnp.where(matched, jax.random.uniform(key, matched.shape), 2))[:count]
    return Pairs(chosen, overlap.argmax(1)[chosen], matched[chosen])


def group_size(batch_size: int, most: int) -> int:
    return next(size for size in range(min(most, batch_size), 0, -1) if batch_size % size == 0)


def contrast(points: jax.Array, valid: jax.Array, group: int) -> jax.Array:
    """(B, M): each pair's InfoNCE loss, both ways, from (B, 2, M, d) points and (B, M) `valid`.

    A point must tell its partner from the other images' points in its group. Other points of its
    own image are no rivals: they may well show the same thing.
    """
    batch, _, count, width = points.shape
    points = points.swapaxes(0, 1).reshape(2, -1, group * count, width)
    valid = valid.reshape(-1, group * count)
    # What all points of a group share tells nothing, and would hide the rest at the start.
    points = jnp.where(valid[..., None], points, 0)
    points -= points.sum((0, 2))[:, None] / jnp.maximum(2 * valid.sum(1), 1)[:, None, None]
    points *= jax.lax.rsqrt(jnp.sum(points**2, axis=-1, keepdims=True) + 1e-6)
    logits = jnp.matmul(points[0], points[1].swapaxes(1, 2), precision="highest") / _TEMPERATURE
    image = jnp.arange(group * count) // count
    rivals = (image[:, None] != image) & valid[:, None] & valid[..., None]
    # The logits are bounded, so one plain exponential serves both directions.
    others = jnp.where(rivals, jnp.exp(logits), 0)
    own = jnp.sum(points[0] * points[1], axis=-1) / _TEMPERATURE
    losses = sum(jnp.log(jnp.exp(own) + others.sum(axis)) - own for axis in (1, 2)) / 2
    return jnp.where(valid, losses, 0).reshape(batch, count)
