"""A codebook learned without labels by k-means, and the triangle code of every patch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy.spatial import distance

from hindsight_jax.data.augment import to_canvas
from hindsight_jax.models.codebook_spec import CodebookSpec
from hindsight_jax.models.threads import on_every_core
from hindsight_jax.models.whitening import (
    exact_dot,
    fit_whitening,
    mirror_bases,
    mirror_order,
    normalise_contrast,
    patches_at,
)

# Points by their coordinates in each of `_bases`.
Parts = list[jax.Array]
_DISTANCES_A_BLOCK = 2**18  # what a CPU's cache holds
# Threads take shares of the patches. These are fixed, so that any machine sums in one order.
_BLOCKS_A_SHARE, _MOST_SHARES = 16, 16


class Codebook(nnx.Module):
    """In a mirrored one, codeword i + k/2 is the mirror image of codeword i."""

    def __init__(self, spec: CodebookSpec) -> None:
        self.spec = spec
        self.patch_mean = nnx.Variable(jnp.zeros(spec.patch_values))
        self.whitening = nnx.Variable(jnp.zeros((spec.patch_values,) * 2))
        self.codewords = nnx.Variable(jnp.zeros((spec.codewords, spec.patch_values)))
        self.unit = nnx.Variable(jnp.ones(spec.code_width))  # a code is at most 255 of these

    @property
    def is_learned(self) -> bool:
        return bool(jnp.any(self.whitening[...]))

    def learn(self, patches: np.ndarray) -> None:
        """From (n, patch_values) patches in random order, with pixels from 0 to 255."""
        spec = self.spec
        normalised = jax.jit(normalise_contrast)(patches, spec.contrast_epsilon)
        mirror = mirror_order(spec.patch_size) if spec.mirrored else None
        mean, matrix = fit_whitening(normalised, spec.whitening_epsilon, mirror)
        self.patch_mean.set_value(jnp.asarray(mean))
        self.whitening.set_value(jnp.asarray(matrix))
        codewords = _kmeans(spec, normalised, mean, matrix)
        self.codewords.set_value(jnp.asarray(codewords))
        # By the triangle inequality, no code is above its codeword's mean distance to the others.
        points = code_points(spec, codewords)
        ceilings = distance.cdist(points, points).mean(1)
        self.unit.set_value(jnp.asarray((ceilings + 0.02) / 255, jnp.float32))

    def __call__(self, images: jax.Array, then: Callable[[jax.Array], Any] = lambda x: x) -> Any:
        """`then` of each uint8 square's (cells, code_width) codes, which may then be forgotten."""
        spec = self.spec
        matrices = [exact_dot(self.whitening[...], basis) for basis in _bases(spec)]
        learned = self.codewords[: _learned_count(spec)]
        codewords = [exact_dot(learned, basis) for basis in _bases(spec)]
        corners = _corners(spec)

        def encode(image: jax.Array) -> Any:
            patches = patches_at(image, corners.reshape(-1, 2), spec.patch_size)
            centred = normalise_contrast(patches, spec.contrast_epsilon) - self.patch_mean[...]
            points = [exact_dot(centred, matrix) for matrix in matrices]
            lengths = _squared_lengths(points)[:, None]
            excess = _excess(points, codewords, spec.both_signs)
            distances = [jnp.sqrt(jnp.maximum(lengths + x, 0)) for x in excess]
            mean = sum(x.sum(-1, keepdims=True) for x in distances) / spec.code_width
            cells = [_pool_cells(spec, jnp.maximum(mean - x, 0)) for x in distances]
            return then(jnp.concatenate(cells, -1))

        pixels = working_pixels(spec, images)
        # One CPU is quickest with one image's codes at a time, and a loop cannot be sharded.
        if jax.default_backend() == "cpu" and jax.device_count() == 1:
            return jax.lax.map(encode, pixels)
        return jax.vmap(encode)(pixels)

    def mirror(self, codes: jax.Array) -> jax.Array:
        """From (..., cells, code_width) codes, those of the mirror image."""
        assert self.spec.mirrored
        pairs = codes.reshape(*codes.shape[:-2], *self.spec.grid, 2, -1)
        return jnp.flip(pairs, (-3, -2)).reshape(codes.shape)


def code_points(spec: CodebookSpec, codewords: np.ndarray) -> np.ndarray:
    """What each value of a code measures: the codewords and, with both signs, their negatives."""
    halves = np.split(codewords, 1 + spec.mirrored)
    return np.concatenate(
        [sign * half for half in halves for sign in (1, -1)[: 1 + spec.both_signs]]
    )


def working_pixels(spec: CodebookSpec, images: jax.Array) -> jax.Array:
    """The loader's uint8 squares as float (B, image_height, image_width, 3), from 0 to 255."""
    pixels = 255 * to_canvas(images, spec.canvas)
    for axis, side in ((1, spec.image_height), (2, spec.image_width)):
        if side < spec.canvas:
            # Least squares undoes the loader's stretch, where a second filter would blur.
            places = (np.arange(spec.canvas) + 0.5) * side / spec.canvas - 0.5
            stretch = np.stack([np.interp(places, np.arange(side), row) for row in np.eye(side)])
            shrunk = exact_dot(pixels.swapaxes(axis, -1), np.linalg.pinv(stretch).astype("f4"))
            pixels = shrunk.swapaxes(axis, -1)
    return pixels


def random_patches(spec: CodebookSpec, images: jax.Array, keys: jax.Array, count: int) -> jax.Array:
    """(B, count, patch_values), from uint8 squares with a key each."""
    limits = np.array([spec.image_height, spec.image_width]) - spec.patch_size + 1

    def draw(image: jax.Array, key: jax.Array) -> jax.Array:
        corners = (jax.random.uniform(key, (count, 2)) * limits).astype(jnp.int32)
        return patches_at(image, corners, spec.patch_size)

    return jax.vmap(draw)(working_pixels(spec, images), keys)


def _corners(spec: CodebookSpec) -> np.ndarray:
    """(cell², cells, 2). Cells that overhang the image take its outermost patches again."""
    rows, columns = (
        (np.arange(cells * spec.cell) - (cells * spec.cell - count) // 2).clip(0, count - 1)
        for cells, count in zip(spec.grid, spec.positions, strict=True)
    )
    corners = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1) * spec.stride
    by_cell = corners.reshape(spec.grid[0], spec.cell, spec.grid[1], spec.cell, 2)
    return by_cell.transpose(1, 3, 0, 2, 4).reshape(spec.cell**2, -1, 2).astype(np.int32)


def _pool_cells(spec: CodebookSpec, codes: jax.Array) -> jax.Array:
    by_cell = codes.reshape(spec.cell**2, spec.node_count, -1)
    return by_cell.max(0) if spec.cell_pooling == "max" else by_cell.mean(0)


def _bases(spec: CodebookSpec) -> tuple[np.ndarray, ...]:
    """A mirror pair's products with a patch are the sum and the difference of two half as long."""
    if spec.mirrored:
        return mirror_bases(spec.patch_size)
    return (np.eye(spec.patch_values, dtype=np.float32),)


def _learned_count(spec: CodebookSpec) -> int:
    return spec.codewords // 2 if spec.mirrored else spec.codewords


def _squared_lengths(parts: Parts) -> jax.Array:
    return functools.reduce(jnp.add, (jnp.square(part).sum(-1) for part in parts))


def _excess(points: Parts, codewords: Parts, both_signs: bool = False) -> list[jax.Array]:
    """Squared distances less the point's squared length, in the order of `code_points`."""
    even, *odd = (exact_dot(x, -2 * c.T) for x, c in zip(points, codewords, strict=True))
    products = [even + odd[0], even - odd[0]] if odd else [even]
    lengths = _squared_lengths(codewords)
    return [lengths + sign * x for x in products for sign in (1, -1)[: 1 + both_signs]]


def _kmeans(
    spec: CodebookSpec, normalised: jax.Array, mean: np.ndarray, matrix: np.ndarray
) -> np.ndarray:
    """Lloyd's rounds from the first patches. A codeword that has no patches stays where it is."""
    bases, count = _bases(spec), _learned_count(spec)
    shares = _shares(spec, normalised, mean, [matrix @ basis for basis in bases])
    # Flat patches are all alike, and equal codewords would never part.
    jitter = 1e-2 * np.random.default_rng(0).standard_normal((count, spec.patch_values), "f4")
    first = (np.asarray(normalised)[:count] - mean) @ matrix + jitter
    parts = [first @ basis for basis in bases]
    for _ in range(spec.kmeans_rounds):
        gather = functools.partial(_gather, jax.device_put(parts))
        sums, sizes = jax.tree.map(lambda *values: sum(values), *on_every_core(gather, shares))
        before = parts
        parts = [
            np.where(sizes > 0, total / np.maximum(sizes, 1), old)
            for total, old in zip(sums, before, strict=True)
        ]
        if all(map(np.array_equal, parts, before)):
            break
    even, *odd = (part @ basis.T for part, basis in zip(parts, bases, strict=True))
    return np.concatenate([even + odd[0], even - odd[0]]) if odd else even


@functools.partial(jax.jit, static_argnums=0)
def _shares(
    spec: CodebookSpec, normalised: jax.Array, mean: jax.Array, matrices: Parts
) -> list[Parts]:
    """The whitened patches in blocks. Fewer than one patch a block is left over."""
    blocks = math.ceil(len(normalised) * spec.codewords / _DISTANCES_A_BLOCK)
    shares = min(math.ceil(blocks / _BLOCKS_A_SHARE), _MOST_SHARES)
    blocks = shares * math.ceil(blocks / shares)
    usable = normalised[: len(normalised) // blocks * blocks] - mean
    by_share = usable.reshape(shares, blocks // shares, -1, spec.patch_values)
    return [[exact_dot(share, matrix) for matrix in matrices] for share in by_share]


@jax.jit
def _gather(codewords: Parts, points: Parts) -> tuple[Parts, jax.Array]:
    """The sum and the count of each codeword's patches, with its mirror image's turned back."""
    count, views = len(codewords[0]), len(codewords)

    def nearest(block: Parts) -> jax.Array:
        excess = _excess(block, codewords)
        least = functools.reduce(jnp.minimum, excess).min(-1, keepdims=True)
        # Quicker than argmin, which a CPU runs without vector instructions.
        numbers = np.arange(views * count, dtype=np.float32).reshape(views, count)
        found = (jnp.where(x == least, n, 0) for x, n in zip(excess, numbers, strict=True))
        return functools.reduce(jnp.maximum, found).max(-1).astype(jnp.int32)

    owners = jax.lax.map(nearest, points).ravel()
    sums = [jax.ops.segment_sum(jax.lax.collapse(x, 0, 2), owners, views * count) for x in points]
    if views == 2:
        sums = [sums[0][:count] + sums[0][count:], sums[1][:count] - sums[1][count:]]
    return sums, jnp.bincount(owners % count, length=count)[:, None].astype(jnp.float32)
