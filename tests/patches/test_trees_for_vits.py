import jax
import numpy as np
import pytest

from hindsight_jax.models.vit_embedding import zoomed
from hindsight_jax.patches.layout import Layout
from tests import reference
from tests.patches.test_cutting import cells_of, cut_each, uneven_canvases


@pytest.mark.parametrize("splits", [6, 30])
def test_a_tree_without_parents_is_the_leaves_of_the_heaps(splits):
    layout = Layout(levels=3, root_grid=2, patch_size=2, splits=splits, score="peak", parents=False)
    canvases = uneven_canvases(layout, 3)
    for canvas, patches in zip(canvases, cut_each(layout, canvases), strict=True):

        def score(level, *cell, canvas=canvas):
            pixels = reference.cell_pixels(canvas, layout.side(level), *cell)
            return reference.split_score("peak", pixels, 2)

        tree = reference.heap_quadtree(score, 3, splits, root_grid=2)
        leaves = [(n, row, col) for n, row, col in tree if (n + 1, 2 * row, 2 * col) not in tree]
        assert cells_of(layout, patches) == leaves and len(leaves) == layout.node_count
        assert (patches.parent == -1).all()


def test_zoom_by_hand():
    """A root and its two left children. The last node is padding."""
    boxes = np.array([[[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0, 0.5, 0.5, 1], [0, 0, 0, 0]]])
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    places = jax.jit(zoomed)(centres, boxes, np.array([[True, True, True, False]]))
    expected = np.array([[2.5, 1.5], [1.25, 0.75], [1.25, 2.25]]) / 3
    np.testing.assert_allclose(places[0, :3], expected, atol=1e-6)
