"""The extractors' convolutions, in the form that suits the back end."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from hindsight_jax.models.cpu_convolutions import convolve_on_cpu
from hindsight_jax.models.tiling import split_evenly

# The most activations of one image that an accelerator keeps for the backward pass.
KEPT_VALUES = 2**26
# For one image with no more pixel values than this, a CPU's transforms cost more than they save.
_FEW_VALUES = 2**12


@partial(jax.jit, static_argnames="pools")
def convolve_stack(
    patches: jax.Array,
    kernels: Sequence[jax.Array],
    biases: Sequence[jax.Array],
    pools: tuple[bool, ...],
) -> jax.Array:
    """Run k stacked CNNs on every patch.

    A layer is a valid convolution of stride 1, a bias and a ReLU, then a 2x2 max-pool if its entry
    in `pools` is set. The last layer must end at 1x1. B may be sharded. On a CPU, derivatives are
    in reverse mode only.

    Args:
        patches: (B, N, H, H, 3), N patches of each of B images.
        kernels: (k, kh, kw, cin, cout) for each layer.
        biases: (k, cout) for each layer.
        pools: whether each layer pools. An odd size loses its last row and column.

    Returns:
        (B, N, k, cout of the last layer).
    """
    if patches.size == 0:
        return jnp.zeros((*patches.shape[:2], *biases[-1].shape), patches.dtype)
    if len(patches) == 1 and patches.size <= _FEW_VALUES:
        return _extract(patches, kernels, biases, pools)
    return lax.platform_dependent(
        patches,
        kernels,
        biases,
        cpu=partial(convolve_on_cpu, pools=pools),
        default=partial(convolve_on_accelerator, pools=pools),
    )


def convolve_on_accelerator(
    patches: jax.Array,
    kernels: Sequence[jax.Array],
    biases: Sequence[jax.Array],
    pools: tuple[bool, ...],
) -> jax.Array:
    """Native convolutions. Large jobs go a chunk at a time, recomputed in the backward pass."""
    batch, count, side = patches.shape[:3]
    values = 0
    for kernel, bias, pool in zip(kernels, biases, pools, strict=True):
        side -= kernel.shape[1] - 1
        values += side * side * bias.size
        side //= 2 if pool else 1
    # Chunks cut N and never B, which may be sharded.
    chunks, size = split_evenly(count, math.ceil(KEPT_VALUES / values))
    extract = partial(_extract, kernels=kernels, biases=biases, pools=pools)
    if chunks == 1:
        return extract(patches)
    x = jnp.pad(patches, [(0, 0), (0, chunks * size - count), (0, 0), (0, 0), (0, 0)])
    x = x.reshape(batch, chunks, size, *x.shape[2:]).swapaxes(0, 1)
    y = lax.map(jax.checkpoint(extract, prevent_cse=False), x).swapaxes(0, 1)
    return y.reshape(batch, chunks * size, *y.shape[3:])[:, :count]


def _extract(
    patches: jax.Array,
    kernels: Sequence[jax.Array],
    biases: Sequence[jax.Array],
    pools: tuple[bool, ...],
) -> jax.Array:
    # The extractors share their input, so their first layers are one wide convolution.
    merged = jnp.moveaxis(kernels[0], 0, 3).reshape(*kernels[0].shape[1:4], -1)
    first = _layer(patches.reshape(-1, *patches.shape[2:]), merged, biases[0].ravel(), pools[0])
    features = []
    for extractor, x in enumerate(jnp.split(first, len(kernels[0]), axis=-1)):
        for kernel, bias, pool in zip(kernels[1:], biases[1:], pools[1:], strict=True):
            x = _layer(x, kernel[extractor], bias[extractor], pool)
        features.append(x.reshape(*patches.shape[:2], -1))
    return jnp.stack(features, axis=2)


def _layer(x: jax.Array, kernel: jax.Array, bias: jax.Array, pool: bool) -> jax.Array:
    if x.shape[1:3] == kernel.shape[:2]:  # one output, so a plain product
        return jax.nn.relu(lax.collapse(x, 1) @ lax.collapse(kernel, 0, 3) + bias)[:, None, None]
    x = lax.conv_general_dilated(
        x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    if pool:  # It commutes with the bias and ReLU, and leaves them a quarter of the work.
        height, width = x.shape[1] // 2, x.shape[2] // 2
        x = x[:, : 2 * height, : 2 * width].reshape(len(x), height, 2, width, 2, -1).max((2, 4))
    return jax.nn.relu(x + bias)
