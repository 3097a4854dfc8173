"""A fixed whitening of small windows of pixels, from a model of natural images."""

import functools

import numpy as np

# Photos vary mostly in brightness, and less and more smoothly in tint. Each part has a covariance
# of red, green and blue, and a correlation of c^(distance^p). They fit 3 x 3 windows of CIFAR-10.
_PARTS = (
    (np.full((3, 3), 0.87), 0.92, 1.4),
    (0.13 * np.array([[1, 0, -0.6], [0, 0.5, 0], [-0.6, 0, 1]]), 0.96, 1.6),
)
_NOISE = 0.01


@functools.cache
def whitening_matrix(side: int) -> np.ndarray:
    """Symmetric, for (side, side, 3) values of about unit variance, flattened.

    A few smooth directions hold nearly all of a window's variance, and edges hardly any. A first
    layer that sees them all at one scale learns edges from the start.
    """
    points = np.indices((side, side)).reshape(2, -1).T
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    covariance = sum(np.kron(c ** (distances**p), colours) for colours, c, p in _PARTS)
    variances, directions = np.linalg.eigh(covariance)
    return ((directions / np.sqrt(variances + _NOISE)) @ directions.T).astype(np.float32)
