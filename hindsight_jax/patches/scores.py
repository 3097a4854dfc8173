"""How much each cell would gain from a split. Always float32."""

import jax
import jax.numpy as jnp

from hindsight_jax.errors import UserError, require
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.pyramid import Pyramid, corners, tiles


def split_scores(layout: Layout, pyramid: Pyramid) -> jax.Array:
    """One score for each cell above the last level, by cell number."""
    levels = layout.kept_levels[:-1]
    if callable(layout.score):
        return jnp.concatenate([_own_scores(layout, pyramid, level) for level in levels])
    scores = _lost_detail(layout, pyramid)
    if layout.score == "peak":
        # The most that any smallest cell within loses, so a small, sharp thing outranks wide areas.
        for level in reversed(levels[:-1]):
            side = layout.side(level)
            scores[level] = scores[level + 1].reshape(side, 2, side, 2).max((1, 3)).ravel()
    elif layout.score != "detail":
        # The squared deviation over a cell's canvas pixels is what rescaling loses plus the
        # deviation that is left in the rescaled patch, so the canvas is read only once.
        for level in levels:
            weight = 4 ** (layout.levels - level)
            scores[level] += weight * _deviation(tiles(pyramid[level], layout.side(level)))
            if layout.score == "deviation":
                scores[level] /= 3 * weight * layout.patch_size**2
    return jnp.concatenate([scores[level] for level in levels])


def _lost_detail(layout: Layout, pyramid: Pyramid) -> dict[int, jax.Array]:
    """Each cell's squared error from rescaling to H x H: its children's, plus one halving's."""
    lost = {layout.levels: jnp.zeros(layout.side(layout.levels) ** 2)}
    for level in reversed(layout.kept_levels[:-1]):
        side, size = layout.side(level), layout.patch_size
        a, b, c, d = (jnp.square(x - pyramid[level]) for x in corners(pyramid[level + 1]))
        # Without the barrier, a CPU stores the four corners for its library's sum.
        errors = jax.lax.optimization_barrier(a + b + c + d)
        halving = errors.reshape(side, size, side, -1).sum(1).sum(2)
        children = lost[level + 1].reshape(side, 2, side, 2).sum((1, 3))
        lost[level] = (children + 4 ** (layout.levels - level - 1) * halving).ravel()
    return lost


def _deviation(patches: jax.Array) -> jax.Array:
    shifted = patches - patches[:, :1, :1]  # exactly zero on a flat patch
    return jnp.square(shifted - shifted.mean((1, 2), keepdims=True)).sum((1, 2, 3))


def _own_scores(layout: Layout, pyramid: Pyramid, level: int) -> jax.Array:
    assert callable(layout.score)
    try:
        scores = jax.vmap(layout.score)(tiles(pyramid[layout.levels], layout.side(level)))
    except (TypeError, IndexError, ValueError) as error:  # JAX's tracer errors are among these
        cause = str(error).partition("\n")[0]
        raise UserError(
            "model.score must be a jax.numpy function of one (h, w, 3) array, with no NumPy and no "
            f"Python `if` on its values. It raised {type(error).__name__}: {cause}"
        ) from error
    require(
        scores.ndim == 1,
        f"model.score must return one number for a patch, not an array of {scores.shape[1:]}",
    )
    return scores.astype(jnp.float32)
