"""Histograms of oriented gradients, as a target that ignores brightness and colour."""

import jax
import jax.numpy as jnp
import numpy as np

_BINS = 8
_FLAT = 0.01  # a mean gradient far below this is noise, and is not scaled up


def _cells(patch_size: int) -> int:
    return 1 if patch_size % 2 or patch_size < 8 else 2


def histogram_width(patch_size: int) -> int:
    return _cells(patch_size) ** 2 * _BINS


def gradient_histograms(pixels: jax.Array) -> jax.Array:
    """(..., H, H, 3) to (..., histogram_width): each quarter's edges by direction, unit length."""
    *leading, size, _, _ = pixels.shape
    gray = (pixels[..., 0] + pixels[..., 1] + pixels[..., 2]) / 3
    gray = jnp.pad(gray, [(0, 0)] * len(leading) + [(1, 1)] * 2, mode="edge")
    across = (gray[..., 1:-1, 2:] - gray[..., 1:-1, :-2])[..., None, :, :] / 2
    down = (gray[..., 2:, 1:-1] - gray[..., :-2, 1:-1])[..., None, :, :] / 2
    angles = np.pi * np.arange(_BINS, dtype=np.float32)[:, None, None] / _BINS
    # A high power of the cosine votes for the nearest bins as interpolation would, with no atan.
    squared = across**2 + down**2 + 1e-12
    along = across * np.cos(angles) + down * np.sin(angles)
    votes = jnp.sqrt(squared) * (along**2 / squared) ** 8
    cells = _cells(size)
    sums = votes.reshape(*leading, _BINS, cells, size // cells, cells, -1).mean((-3, -1))
    lengths = jnp.sqrt(jnp.sum(sums**2, axis=-3, keepdims=True) + _FLAT**2)
    return (sums / lengths).reshape(*leading, -1)
