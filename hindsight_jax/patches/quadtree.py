"""The greedy quadtree of section 5, without a loop over its splits."""

import jax
import jax.numpy as jnp

from hindsight_jax.patches import cells
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.pyramid import Pyramid
from hindsight_jax.patches.scores import split_scores


def quadtree_cells(layout: Layout, pyramid: Pyramid) -> jax.Array:
    """The numbers of the tree's nodes, ascending; fewer than the budget if it runs out of cells."""
    assert layout.splits is not None
    roots = jnp.arange(layout.root_count)
    if layout.splits >= layout.start(layout.levels):
        return jnp.arange(0 if layout.parents else layout.start(layout.levels), layout.cell_count)
    split = greedy_order(layout, split_scores(layout, pyramid))[: layout.splits]
    children = cells.child_numbers(layout, cells.locate(layout, split))
    numbers = jnp.concatenate([roots, jnp.sort(children.ravel())])
    if layout.parents:
        return numbers
    leaves = jnp.where(jnp.isin(numbers, split), layout.cell_count, numbers)
    return jnp.sort(leaves)[: layout.node_count]


def greedy_order(layout: Layout, scores: jax.Array) -> jax.Array:
    """Cell numbers in the order in which "split the best leaf" reaches them.

    A cell waits for the worst-ranked cell on its path from the root. Cells that wait for the same
    one are ordered by the worst below that, and so on: a lexicographic sort on suffix maxima.
    """
    # The sort is stable, so ties go to the coarser level and then to row order.
    rank = jnp.argsort(jnp.argsort(-scores))
    levels = layout.kept_levels[:-1]
    keys = []
    for level in levels:
        side = layout.side(level)
        path = []
        for ancestor in levels[: level - layout.first_level + 1]:
            ranks = rank[layout.start(ancestor) : layout.start(ancestor + 1)]
            coarse, repeat = layout.side(ancestor), 2 ** (level - ancestor)
            spread = jnp.broadcast_to(ranks.reshape(coarse, 1, coarse, 1), (coarse, repeat) * 2)
            path.append(spread.ravel())
        path += [jnp.full(side * side, -1)] * (len(levels) - len(path))
        keys.append(jnp.stack(path))
    worst = jax.lax.cummax(jnp.concatenate(keys, axis=1), axis=0, reverse=True)
    return jnp.lexsort(worst[::-1])
