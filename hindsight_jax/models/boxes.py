"""The geometry of boxes: (..., 4) arrays of left, top, right and bottom, in float32."""

import jax
import jax.numpy as jnp

PAIR_FEATURES = 10
_TINY = 1e-9
_MOST_GROWTH = 6.0  # in the logarithm of a side


def sides(boxes: jax.Array) -> jax.Array:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: jax.Array) -> jax.Array:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: jax.Array) -> jax.Array:
    width, height = jnp.moveaxis(sides(boxes), -1, 0)
    return width * height


def around(centre: jax.Array, size: jax.Array) -> jax.Array:
    return jnp.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def intersection(a: jax.Array, b: jax.Array) -> jax.Array:
    near, far = jnp.maximum(a[..., :2], b[..., :2]), jnp.minimum(a[..., 2:], b[..., 2:])
    return area(jnp.concatenate([near, jnp.maximum(near, far)], axis=-1))


def iou(a: jax.Array, b: jax.Array) -> jax.Array:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared + _TINY)


def share_inside(a: jax.Array, b: jax.Array) -> jax.Array:
    return intersection(a, b) / (area(a) + _TINY)


def generalised_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    """From -1 to 1. Unlike the plain one, it has a gradient where the boxes do not meet."""
    near, far = jnp.minimum(a[..., :2], b[..., :2]), jnp.maximum(a[..., 2:], b[..., 2:])
    hull = area(jnp.concatenate([near, far], axis=-1))
    return iou(a, b) - 1 + (area(a) + area(b) - intersection(a, b)) / (hull + _TINY)


def shifted(boxes: jax.Array, change: jax.Array) -> jax.Array:
    """`change` is the centre's move, in sizes of the box, and the logarithm of its growth."""
    size = sides(boxes) * jnp.exp(jnp.clip(change[..., 2:], -_MOST_GROWTH, _MOST_GROWTH))
    unit = jax.lax.stop_gradient(size + sides(boxes)) / 2
    return around(centres(boxes) + change[..., :2] * unit, size)


def in_view(boxes: jax.Array, region: jax.Array) -> jax.Array:
    """From fractions of an image to fractions of a region of it, which may be flipped."""
    first, second = (
        (corner - region[..., :2]) / sides(region) for corner in jnp.split(boxes, 2, -1)
    )
    return jnp.concatenate([jnp.minimum(first, second), jnp.maximum(first, second)], axis=-1)


def pair_features(first: jax.Array, second: jax.Array) -> jax.Array:
    """(..., m, 4) and (..., n, 4) to (..., m, n, PAIR_FEATURES): how each lies to each."""
    a, b = first[..., :, None, :], second[..., None, :, :]
    size_a, size_b = sides(a) + 1e-4, sides(b) + 1e-4
    # At 1 or -1, the two just touch.
    offset = jnp.arcsinh(2 * (centres(b) - centres(a)) / (size_a + size_b))
    overlaps = jnp.stack([iou(a, b), share_inside(a, b), share_inside(b, a)], axis=-1)
    distance = jnp.abs(offset)
    apart = jnp.tanh(8 * (distance.max(-1, keepdims=True) - jnp.arcsinh(1.0)))
    return jnp.concatenate([2 * overlaps, offset, distance, apart, jnp.log(size_b / size_a)], -1)


def suppress(
    boxes: jax.Array, scores: jax.Array, classes: jax.Array, most_overlap: float, count: int
) -> tuple[jax.Array, jax.Array]:
    """Greedy suppression within each class: the `count` boxes kept, and their scores or 0."""

    def keep_best(scores: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        best = scores.argmax()
        repeats = (classes == classes[best]) & (iou(boxes, boxes[best]) > most_overlap)
        return jnp.where(repeats, 0, scores).at[best].set(0), (best, scores[best])

    return jax.lax.scan(keep_best, scores, length=count)[1]
