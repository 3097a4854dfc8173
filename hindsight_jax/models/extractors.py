"""Section 4.2: k networks of one shape, their parameters stacked on a leading axis."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models.convolutions import convolve_stack
from hindsight_jax.models.natural_images import whitening_matrix
from hindsight_jax.models.spec import EncoderSpec

# The kernel sizes between two pools, by the least side that they apply to.
_STAGES = ((48, (5, 5)), (14, (3, 3)), (12, (3, 3, 3)), (8, (3, 3)), (4, (3,)))


class Convolution(NamedTuple):
    kernel: int
    inputs: int
    outputs: int
    size: int  # of its output, before pooling
    pool: bool


def cnn_layers(patch_size: int, channels: int) -> list[Convolution]:
    """Valid convolutions that end at 1 x 1. With H=64 and 32 channels this is Table 1."""
    layers = []
    size, inputs, outputs = patch_size, 3, channels
    while size > 3:
        kernels = next(stage for least, stage in _STAGES if size >= least)
        for index, kernel in enumerate(kernels, 1):
            size -= kernel - 1
            layers.append(Convolution(kernel, inputs, outputs, size, index == len(kernels)))
            inputs = outputs
        size, outputs = size // 2, min(2 * outputs, 8 * channels)
    return [*layers, Convolution(size, inputs, 8 * channels, 1, False)]


def stem_layers(patch_size: int, channels: int) -> list[Convolution]:
    """One convolution a pool, each twice as wide as the last. The final one ends at 1 x 1."""
    layers = []
    size, inputs, outputs = patch_size, 3, channels
    while size > 3:
        kernel = 2 if size % 2 else 3  # an even output, so that the pool loses no row
        layers.append(Convolution(kernel, inputs, outputs, size - kernel + 1, True))
        size, inputs, outputs = layers[-1].size // 2, outputs, min(2 * outputs, 8 * channels)
    return [*layers, Convolution(size, inputs, outputs, 1, False)]


def convolutions(spec: EncoderSpec) -> list[tuple[int, Convolution]]:
    """Each convolution, after the number of its copies: one for a layer of the shared stem."""
    if spec.extractor == "linear":
        return []
    if not spec.shared_stem:
        return [(spec.extractors, layer) for layer in cnn_layers(spec.patch_size, spec.channels)]
    *stem, last = stem_layers(spec.patch_size, spec.channels)
    return [*((1, layer) for layer in stem), (spec.extractors, last)]


def dense_shapes(spec: EncoderSpec) -> list[tuple[int, int]]:
    if spec.extractor == "linear":
        return [(3 * spec.patch_size**2, spec.width)]
    _, last = convolutions(spec)[-1]
    return [(last.outputs, spec.width), (spec.width, spec.width)][: spec.dense_layers]


class StackedLayer(nnx.Module):
    """One layer's kernel and bias in each extractor."""

    def __init__(self, count: int, shape: tuple[int, ...], gain: float, rngs: nnx.Rngs) -> None:
        initialise = nnx.initializers.variance_scaling(gain, "fan_in", "normal", batch_axis=0)
        self.kernel = nnx.Param(initialise(rngs.params(), (count, *shape)))
        self.bias = nnx.Param(jnp.zeros((count, shape[-1])))


class Extractors(nnx.Module):
    def __init__(self, spec: EncoderSpec, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.spec, self.dtype = spec, dtype
        self.pools = tuple(layer.pool for _, layer in convolutions(spec))
        self.convolutions = nnx.List(
            StackedLayer(copies, (c.kernel, c.kernel, c.inputs, c.outputs), 2, rngs)
            for copies, c in convolutions(spec)
        )
        self.dense = nnx.List(
            StackedLayer(spec.extractors, shape, 1, rngs) for shape in dense_shapes(spec)
        )

    def __call__(self, pixels: jax.Array, chosen: slice = slice(None)) -> jax.Array:
        """(B, P, H, H, 3) in 0..1 to the chosen extractors' feature vectors, (B, P, k, d)."""
        spec, depth = self.spec, len(self.convolutions)
        x = ((pixels - jnp.array(spec.pixel_mean)) / jnp.array(spec.pixel_std)).astype(self.dtype)
        layers = [*self.convolutions, *self.dense]
        kernels, biases = [each.kernel[...] for each in layers], [each.bias[...] for each in layers]
        if spec.whiten:
            kernels[0] = _whitened(kernels[0])
        kernels, biases = (
            [(part[chosen] if len(part) > 1 else part).astype(self.dtype) for part in parts]
            for parts in (kernels, biases)
        )
        if not depth:
            x = x.reshape(*x.shape[:2], 1, -1)
        elif spec.shared_stem:
            x = _after_stem(x, kernels[:depth], biases[:depth], self.pools)
        else:
            x = convolve_stack(x, kernels[:depth], biases[:depth], self.pools)
        for index, (kernel, bias) in enumerate(zip(kernels[depth:], biases[depth:], strict=True)):
            x = _each_with_its_own(jax.nn.relu(x) if index else x, kernel) + bias
        return x

    def by_own_level(self, pixels: jax.Array, level: jax.Array) -> jax.Array:
        """(B, P, 1, d): each patch through its level's extractor; deeper levels use the last."""
        spec = self.spec
        last = spec.extractors - 1
        if spec.splits is not None:
            # A quadtree's count of nodes by level varies, so fixed shapes can save nothing here.
            own = jnp.clip(level - 1, 0, last)
            return jnp.take_along_axis(self(pixels), own[:, :, None, None], axis=2)
        parts = []
        for own_index, group in itertools.groupby(spec.kept_levels, lambda n: min(n - 1, last)):
            levels = list(group)
            nodes = slice(spec.start(levels[0]), spec.start(levels[-1] + 1))
            parts.append(self(pixels[:, nodes], slice(own_index, own_index + 1)))
        return jnp.concatenate(parts, axis=1)

    def skipping_blanks(self, pixels: jax.Array, blank: jax.Array, fewest: int) -> jax.Array:
        """The same as a call, given that the `blank` patches, `fewest` or more, are all alike."""
        order = jnp.argsort(blank, axis=1)
        computed = pixels.shape[1] - fewest + 1  # so the last one computed is a blank
        features = self(jax.vmap(lambda x, rows: x[rows])(pixels, order[:, :computed]))
        source = jnp.minimum(jnp.argsort(order, axis=1), computed - 1)
        return jax.vmap(lambda x, rows: x[rows])(features, source)


def _each_with_its_own(x: jax.Array, kernels: jax.Array) -> jax.Array:
    """(B, P, k or 1, i) by (k, i, o). A CPU runs this as one batched product far slower."""
    products = [x[:, :, index % x.shape[2]] @ kernel for index, kernel in enumerate(kernels)]
    return jnp.stack(products, axis=2)


def _whitened(kernel: jax.Array) -> jax.Array:
    """The kernel that does to pixels what this one would do to whitened pixels."""
    rows = kernel.reshape(len(kernel), -1, kernel.shape[-1])
    matrix = whitening_matrix(math.isqrt(rows.shape[1] // 3))
    return jnp.matmul(matrix, rows, precision="highest").reshape(kernel.shape)


def _after_stem(
    x: jax.Array, kernels: list[jax.Array], biases: list[jax.Array], pools: tuple[bool, ...]
) -> jax.Array:
    """The extractors' own convolutions share their input, so they run as one wide one."""
    *stem, own = kernels
    wide = jnp.moveaxis(own, 0, 3).reshape(1, *own.shape[1:4], -1)
    features = convolve_stack(x, [*stem, wide], [*biases[:-1], biases[-1].reshape(1, -1)], pools)
    return features.reshape(*x.shape[:2], *biases[-1].shape)
