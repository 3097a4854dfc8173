"""Between a CPU stage's activations and the chunks of overlapping tiles that it works on."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TILE = 14  # the most outputs along a side: a transform's cost for each pixel grows with the side
_CHUNK_VALUES = 2**21  # the size of a chunk's largest activation ...
_CHUNK_TILES = 704  # ... unless that leaves too few tiles to repay reading the weights
_LANES = 16  # a product runs fastest on a multiple of so many tiles


def split_evenly(total: int, most: int) -> tuple[int, int]:
    """The number and size of the fewest equal parts that cover a total."""
    parts = math.ceil(total / most)
    return parts, math.ceil(total / parts)


class Tiling:
    """Activations are (height, width, channels, B, N), and kernels (kh, kw, cin, cout)."""

    def __init__(self, shape: Sequence[int], kernels: Sequence[Sequence[int]], pool: bool) -> None:
        stride, (batch, count) = 2 if pool else 1, shape[3:]
        self._halo = [sum(kernel[axis] - 1 for kernel in kernels) for axis in (0, 1)]
        height, width = ((shape[axis] - self._halo[axis]) // stride for axis in (0, 1))
        self.output_shape = (height, width, kernels[-1][3], batch, count)
        self._rows, tile_height = split_evenly(height, _TILE // stride)
        self._columns, tile_width = split_evenly(width, _TILE // stride)
        self._steps = tile_height * stride, tile_width * stride

        values = math.prod(self._steps) * max(kernel[3] for kernel in kernels)
        most = max(_CHUNK_TILES, _CHUNK_VALUES // values)
        tiles = self._rows * self._columns * count  # of one image
        # Joining two small chunks costs more than it saves.
        if batch * tiles <= max(most, 2 * _CHUNK_VALUES // values):
            self._chunks, self._size = 1, tiles
        else:  # Chunks cut each image's tiles and never B, which may be sharded.
            unit = _LANES // math.gcd(_LANES, batch)
            self._chunks, units = split_evenly(
                math.ceil(tiles / unit), math.ceil(most / batch / unit)
            )
            self._size = units * unit

    def cut(self, x: jax.Array) -> jax.Array:
        """To (chunks, tile height, tile width, channels, tiles)."""
        (down, across), (below, beside) = self._steps, self._halo
        x = _fit(x, (self._rows * down + below, self._columns * across + beside, *x.shape[2:]))
        tiles = [
            x[i * down : (i + 1) * down + below, j * across : (j + 1) * across + beside]
            for i, j in np.ndindex(self._rows, self._columns)
        ]
        shape = tiles[0].shape[:4]
        x = _fit(jnp.concatenate(tiles, axis=4), (*shape, self._chunks * self._size))
        return lax.collapse(jnp.moveaxis(x.reshape(*shape, self._chunks, self._size), 4, 0), 4)

    def join(self, y: jax.Array) -> jax.Array:
        """From a stage's results for such chunks."""
        height, width, channels, batch, count = self.output_shape
        rows, columns, (tile_height, tile_width) = self._rows, self._columns, y.shape[1:3]
        y = lax.collapse(jnp.moveaxis(y.reshape(*y.shape[:4], batch, self._size), 0, 4), 4)
        y = y[..., : rows * columns * count].reshape(*y.shape[:4], rows, columns, count)
        y = y.transpose(4, 0, 5, 1, 2, 3, 6)
        y = y.reshape(rows * tile_height, columns * tile_width, channels, batch, count)
        return y[:height, :width]


def _fit(x: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Cut short or filled with zeros, at the far end of each axis."""
    padding = [(0, new - old, 0) for new, old in zip(shape, x.shape, strict=True)]
    return lax.pad(x, jnp.zeros((), x.dtype), padding)
