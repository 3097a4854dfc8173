"""Weighted pooling: learned maps over a grid, for a codebook's codes and for a graph's nodes."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx


class WeightedPooling(nnx.Module):
    """Equation 1 of the paper, h = Σ W g, for several maps; all channels share a map.

    `maps` is (maps, *grid). With `softmax` it holds logarithms, and each map's weights sum to 1.
    With `p_norm`, h = (Σ W g^p)^(1/p) for values that are not negative, and p is learned from 1.
    """

    def __init__(self, maps: np.ndarray, *, softmax: bool, p_norm: bool = False) -> None:
        self.softmax = softmax
        self.maps = nnx.Param(jnp.asarray(maps, jnp.float32))
        self.log_power = nnx.Param(jnp.zeros(())) if p_norm else None

    def __call__(self, values: jax.Array, weights: jax.Array | None = None) -> jax.Array:
        """(..., maps, channels) from (..., N, channels). By default N is the grid, row by row."""
        weights = self.weights() if weights is None else weights
        if self.log_power is None:
            return weights @ values
        power = jnp.exp(self.log_power[...])
        return _signed_power(weights @ _signed_power(values, power), 1 / power)

    def weights(self, places: jax.Array | None = None, prior: jax.Array | None = None) -> jax.Array:
        """(maps, N) on the grid itself, or (B, maps, N) between its points.

        `places` is (B, N, the grid's rank), from 0 to 1 along each axis; beyond, the edge goes on.
        `prior` is (B, N), and multiplies the weights before any softmax.
        """
        maps = self.maps[...]
        table = maps.reshape(len(maps), -1) if places is None else _interpolate(maps, places)
        if prior is None:
            return jax.nn.softmax(table) if self.softmax else table
        prior = prior[:, None]
        return jax.nn.softmax(table + jnp.log(prior)) if self.softmax else table * prior

    def overlap(self, kept: jax.Array) -> jax.Array:
        """The diversity loss: the mean squared cosine between two of the maps marked `kept`."""
        weights = self.weights()
        units = weights * jax.lax.rsqrt(jnp.square(weights).sum(-1, keepdims=True) + 1e-20)
        others = jnp.outer(kept, kept) * (1 - np.eye(len(units)))
        return jnp.sum(others * jnp.square(units @ units.T)) / jnp.maximum(others.sum(), 1)


def region_maps(count: int, grid: tuple[int, int]) -> np.ndarray:
    """Averages over equal rectangles: for four maps, the quadrants. Borders split their cells."""

    def shares(parts: int, cells: int) -> np.ndarray:
        edges = np.linspace(0, cells, parts + 1)[:, None]
        return np.diff(np.clip(edges - np.arange(cells), 0, 1), axis=0) * parts / cells

    rows, columns = map(shares, _tiling(count, grid), grid)
    return np.einsum("ay,bx->abyx", rows, columns).reshape(count, *grid)


def gaussian_maps(count: int, grid: tuple[int, int], spread: float = 0.4) -> np.ndarray:
    """The logarithms of a bell on each of those rectangles. `spread` is in rectangles."""

    def bells(parts: int, cells: int) -> np.ndarray:
        centres, places = ((np.arange(n) + 0.5) / n for n in (parts, cells))
        return -0.5 * np.square((places - centres[:, None]) * parts / spread)

    rows, columns = map(bells, _tiling(count, grid), grid)
    return (rows[:, None, :, None] + columns[None, :, None, :]).reshape(count, *grid)


def _tiling(count: int, grid: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of `count` rectangles that are as near to square as can be."""
    tilings = [(rows, count // rows) for rows in range(1, count + 1) if count % rows == 0]
    return min(tilings, key=lambda t: round(abs(math.log(t[0] * grid[1] / (t[1] * grid[0]))), 9))


def _interpolate(maps: jax.Array, places: jax.Array) -> jax.Array:
    """Linear along each axis. Products with hat functions, as a TPU is slow to gather."""
    hats = [
        jax.nn.relu(1 - jnp.abs(places[..., [axis]].clip(0, 1) * (size - 1) - np.arange(size)))
        for axis, size in enumerate(maps.shape[1:])
    ]
    axes = "zyxw"[: len(hats)]
    return jnp.einsum(f"m{axes},{','.join(f'bn{axis}' for axis in axes)}->bmn", maps, *hats)


def _signed_power(values: jax.Array, power: jax.Array) -> jax.Array:
    """Free weights can make a sum negative. At 0, where a root's slope is infinite, it has none."""
    nonzero = jnp.abs(values) > 1e-30
    sizes = jnp.exp(power * jnp.log(jnp.where(nonzero, jnp.abs(values), 1)))
    return jnp.where(nonzero, jnp.sign(values) * sizes, 0)
