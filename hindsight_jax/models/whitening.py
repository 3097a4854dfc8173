"""Dense patches, their contrast normalisation, and ZCA whitening. Pixels run from 0 to 255."""

import jax
import jax.numpy as jnp
import numpy as np


def exact_dot(left: jax.Array, right: jax.Array | np.ndarray) -> jax.Array:
    """In full float32, which GPUs and TPUs do not use unasked."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def patches_at(image: jax.Array, corners: jax.Array | np.ndarray, size: int) -> jax.Array:
    """(n, size * size * 3) from a (height, width, 3) image and (n, 2) top left corners."""
    rows = image.reshape(len(image), -1)  # longer runs to copy

    def cut(corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(rows, (corner[0], 3 * corner[1]), (size, 3 * size)).ravel()

    return jax.vmap(cut)(jnp.asarray(corners))


def normalise_contrast(patches: jax.Array, epsilon: float) -> jax.Array:
    centred = patches - patches.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)


def mirror_order(size: int) -> np.ndarray:
    """The permutation of a patch's values that swaps left and right."""
    return np.arange(3 * size * size).reshape(size, size, 3)[:, ::-1].ravel()


def mirror_bases(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns for the patches that a mirror keeps, and for those that it negates."""
    order = mirror_order(size)
    own, identity = np.arange(len(order)), np.eye(len(order), dtype=np.float32)
    even = (identity + identity[order])[:, own <= order]
    odd = (identity - identity[order])[:, own < order]
    return even / np.linalg.norm(even, axis=0), odd / np.linalg.norm(odd, axis=0)


def fit_whitening(
    patches: jax.Array, epsilon: float, mirror: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the ZCA matrix: of the patches and, given its order, their mirror images."""
    mean, covariance = (np.asarray(moment, np.float64) for moment in _moments(patches))
    if mirror is not None:
        apart = (mean - mean[mirror]) / 2
        covariance = (covariance + covariance[mirror][:, mirror]) / 2 + np.outer(apart, apart)
        mean = mean - apart
    variances, axes = np.linalg.eigh(covariance)
    matrix = axes / np.sqrt(variances.clip(0) + epsilon) @ axes.T
    return mean.astype(np.float32), matrix.astype(np.float32)


@jax.jit
def _moments(patches: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = patches.mean(0)
    centred = patches - mean
    return mean, exact_dot(centred.T, centred) / len(patches)
