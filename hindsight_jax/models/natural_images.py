"""A fixed whitening of small windows of pixels, from a model of natural images."""

import functools

import numpy as np

# Correlations that photos roughly have: of neighbouring pixels, and of red, green and blue.
_NEIGHBOURS = 0.9
_COLOURS = np.array([[1, 0.9, 0.8], [0.9, 1, 0.9], [0.8, 0.9, 1]])
_NOISE = 0.01


@functools.cache
def whitening_matrix(side: int) -> np.ndarray:
    """Symmetric, for (side, side, 3) values of about unit variance, flattened.

    A few smooth directions hold nearly all of a window's variance, and edges hardly any. A first
    layer that sees them all at one scale learns edges from the start.
    """
    points = np.indices((side, side)).reshape(2, -1).T
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    variances, directions = np.linalg.eigh(np.kron(_NEIGHBOURS**distances, _COLOURS))
    return ((directions / np.sqrt(variances + _NOISE)) @ directions.T).astype(np.float32)
