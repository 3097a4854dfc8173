"""The extractors on a CPU: stages of matrix products, on a chunk of patches at a time.

A stage is the layers up to a pool. Only its input and a byte for each output are kept for the
backward pass, which recomputes the rest.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hindsight_jax.models.matmul_layers import Direct, Transformed
from hindsight_jax.models.tiling import Tiling

Parameters = list[tuple[jax.Array, jax.Array]]  # a kernel and bias for each layer

_DEAD = 4  # stands for a window's winner where ReLU passes no gradient


def convolve_on_cpu(
    patches: jax.Array,
    kernels: Sequence[jax.Array],
    biases: Sequence[jax.Array],
    pools: tuple[bool, ...],
) -> jax.Array:
    """The CPU's form of `convolve_stack`. It computes in float32 at least."""
    dtype = jnp.promote_types(patches.dtype, jnp.float32)
    layers = [(k.astype(dtype), b.astype(dtype)) for k, b in zip(kernels, biases, strict=True)]
    ends = [end for end, pool in enumerate(pools, 1) if pool or end == len(pools)]
    stages = [slice(start, end) for start, end in pairwise([0, *ends])]
    # Whatever made the pixels would run at the transpose's pace if XLA fused the two.
    images = lax.optimization_barrier(patches.astype(dtype)).transpose(2, 3, 4, 0, 1)
    tilings: list[Tiling] = []
    for stage in stages:
        shape = tilings[-1].output_shape if tilings else images.shape
        tilings.append(Tiling(shape, [k.shape[1:] for k in kernels[stage]], pools[stage][-1]))

    # The barrier keeps XLA from fusing the transpose into the tiling, which is slower. Without the
    # reshape, XLA takes the transpose for a choice of layout, and still does.
    flat = lax.optimization_barrier(lax.collapse(images, 0, 3))
    shared = tilings[0].cut(flat.reshape(images.shape))

    def extract(parameters: Parameters) -> jax.Array:
        x = shared
        for stage, tiling in zip(stages, tilings, strict=True):
            chunks = tiling.cut(x) if stage.start else x
            x = tiling.join(_stage(chunks, parameters[stage], pools[stage][-1]))
        return x[0, 0]

    return lax.map(extract, layers).transpose(2, 3, 0, 1).astype(patches.dtype)


def _plan(chunks: jax.Array, parameters: Parameters) -> list[Direct | Transformed]:
    layers: list[Direct | Transformed] = []
    size = chunks.shape[1:3]
    for kernel, _ in parameters:
        # Transforms don't repay themselves on an image's few channels, or for a single output.
        direct = kernel.shape[2] < 8 or kernel.shape[:2] == size
        layers.append((Direct if direct else Transformed)(size[0], size[1], kernel.shape))
        size = layers[-1].output_size
    return layers


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _stage(chunks: jax.Array, parameters: Parameters, pool: bool) -> jax.Array:
    return _stage_forward(chunks, parameters, pool)[0]


def _stage_forward(
    chunks: jax.Array, parameters: Parameters, pool: bool
) -> tuple[jax.Array, tuple]:
    layers = _plan(chunks, parameters)
    weights = [layer.weights(kernel) for layer, (kernel, _) in zip(layers, parameters, strict=True)]

    def step(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        for layer, weight, (_, bias) in zip(layers, weights, parameters, strict=True):
            y = layer.decode(weight @ layer.encode(x))
            x = _activate(y, bias)
        y, winner = _pool(y) if pool else (y, 0)
        x = _activate(y, bias)
        return x, jnp.where(x > 0, winner, _DEAD).astype(jnp.int8)

    # Without the barrier, JAX finds that the extractors share their windows, and stores them all.
    outputs, winners = lax.map(step, lax.optimization_barrier((chunks, parameters))[0])
    return outputs, (chunks, parameters, winners)


def _stage_backward(pool: bool, saved: tuple, cotangents: jax.Array) -> tuple:
    chunks, parameters, winners = saved
    layers = _plan(chunks, parameters)
    kernels, biases = zip(*parameters, strict=True)
    weights = [layer.weights(k) for layer, k in zip(layers[:-1], kernels, strict=False)]
    transposes = [
        layer.weights(k, transpose=True) for layer, k in zip(layers, kernels, strict=True)
    ]

    def step(totals: Parameters, chunk: tuple) -> tuple[Parameters, jax.Array]:
        x, winner, g = chunk
        inputs, encoded = [x], [layers[0].encode(x)]
        for i, weight in enumerate(weights):
            inputs.append(_activate(layers[i].decode(weight @ encoded[i]), biases[i]))
            encoded.append(layers[i + 1].encode(inputs[-1]))

        live = jnp.where(winner == _DEAD, 0, g)
        g = _unpool(g, winner) if pool else live
        gradients: Parameters = []
        for i, layer in reversed(list(enumerate(layers))):
            g = layer.decode_transposed(g)
            weight_gradient = jnp.einsum("pon,pcn->poc", g, encoded[i])
            gradients.insert(0, (weight_gradient, live.sum(3).sum((0, 1))))
            g = layer.encode_transposed(transposes[i] @ g)
            if i > 0:
                g = live = jnp.where(inputs[i] > 0, g, 0)
        return jax.tree.map(jnp.add, totals, gradients), g

    shapes = [(t.swapaxes(1, 2), bias) for t, bias in zip(transposes, biases, strict=True)]
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    totals, chunk_gradients = lax.scan(step, zeros, (chunks, winners, cotangents))
    return chunk_gradients, [
        (layer.weights_transposed(weight), bias)
        for layer, (weight, bias) in zip(layers, totals, strict=True)
    ]


_stage.defvjp(_stage_forward, _stage_backward)


def _activate(y: jax.Array, bias: jax.Array) -> jax.Array:
    return jnp.maximum(y + bias[:, None], 0)


def _pool(y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each window's maximum, and the first of its four corners to reach it."""
    y = y.reshape(y.shape[0] // 2, 2, y.shape[1] // 2, 2, *y.shape[2:])
    a, b, c, d = (y[:, i, :, j] for i, j in np.ndindex(2, 2))
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), winner


def _unpool(g: jax.Array, winner: jax.Array) -> jax.Array:
    corners = np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1, 1)
    spread = jnp.where(winner[:, None, :, None] == corners, g[:, None, :, None], 0)
    return spread.reshape(2 * g.shape[0], 2 * g.shape[1], *g.shape[2:])
