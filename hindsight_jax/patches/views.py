"""Random views of an image on the device."""

import jax
import jax.numpy as jnp
import numpy as np

from hindsight_jax.data.augment import LUMA
from hindsight_jax.data.config import MOST_STRETCH


def draw_region(key: jax.Array, least_area: float, flip: bool) -> jax.Array:
    """Left, top, right, bottom, as fractions of the image. Left is past right in a flip."""
    size, shape, x, y, side = jax.random.uniform(key, (5,))
    area = least_area + (1 - least_area) * size
    stretch = jnp.clip(MOST_STRETCH ** (2 * shape - 1), area, 1 / area)
    width, height = jnp.sqrt(area * stretch), jnp.sqrt(area / stretch)
    left, top = x * (1 - width), y * (1 - height)
    region = jnp.stack([left, top, left + width, top + height])
    return jnp.where(flip & (side < 0.5), region[jnp.array([2, 1, 0, 3])], region)


def crop(image: jax.Array, region: jax.Array, size: int) -> jax.Array:
    """A region of a float (s, s, 3) image as (size, size, 3), enlarged bilinearly."""

    def weights(start: jax.Array, end: jax.Array) -> jax.Array:
        centres = len(image) * (start + (end - start) * (jnp.arange(size) + 0.5) / size) - 0.5
        distances = jnp.clip(centres, 0, len(image) - 1)[:, None] - jnp.arange(len(image))
        return jnp.maximum(1 - jnp.abs(distances), 0)

    rows = jnp.einsum("yi,ijc->ycj", weights(region[1], region[3]), image, precision="highest")
    return jnp.einsum("ycj,xj->yxc", rows, weights(region[0], region[2]), precision="highest")


def recolour(key: jax.Array, image: jax.Array, strength: float) -> jax.Array:
    """Random brightness, contrast, saturation and hue, and sometimes gray.

    Each pixel changes alone, with no statistic of the image, so nothing hidden can leak.
    """
    *draws, gray = jax.random.uniform(key, (5,))
    brightness, contrast, saturation, hue = (strength * (2 * draw - 1) for draw in draws)
    angle, identity = hue * jnp.pi / 2, np.eye(3, dtype=np.float32)
    luma = np.array(LUMA, np.float32)[:, None]
    across = (np.roll(identity, 1, 1) - np.roll(identity, -1, 1)) / np.sqrt(3)
    turned = (identity - luma) @ (jnp.cos(angle) * identity + jnp.sin(angle) * across)
    matrix = luma + jnp.where(gray < strength / 2, 0, 1 + saturation) * turned
    # A CPU is slow to reduce or multiply over an axis of three.
    mixed = sum(image[..., channel, None] * matrix[channel] for channel in range(3))
    return jnp.clip((1 + brightness) * (0.5 + (1 + contrast) * (mixed - 0.5)), 0, 1)


def boxes_in_image(boxes: jax.Array, region: jax.Array) -> jax.Array:
    """(P, 4) fractions of a view, as fractions of the image that it was cut from."""
    corners = region[:2] + boxes.reshape(-1, 2, 2) * (region[2:] - region[:2])
    return jnp.concatenate([corners.min(1), corners.max(1)], axis=-1)
