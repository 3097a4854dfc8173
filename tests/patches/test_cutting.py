import functools

import jax
import numpy as np
import pytest

from hindsight_jax.errors import UserError
from hindsight_jax.patches.cutting import cut
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.pyramid import build_pyramid
from hindsight_jax.patches.quadtree import greedy_order
from hindsight_jax.patches.scores import split_scores
from tests import reference


def uneven_canvases(layout, count):
    """Noise whose strength varies over the picture, so that trees are lopsided."""
    random, side = np.random.default_rng(1), layout.side(layout.levels)
    strength = random.random((count, side, side, 1)) ** 4
    strength = strength.repeat(layout.patch_size, 1).repeat(layout.patch_size, 2)
    return (strength * random.random((count, layout.canvas, layout.canvas, 3))).astype(np.float32)


def cut_each(layout, canvases, aspect=1.0):
    batch = jax.device_get(jax.jit(jax.vmap(lambda x: cut(layout, x, aspect)))(canvases))
    return [jax.tree.map(lambda x, i=i: x[i], batch) for i in range(len(canvases))]


def cells_of(layout, patches):
    return [
        (level, round(top * layout.side(level)), round(left * layout.side(level)))
        for level, (left, top, _, _) in zip(
            patches.level[patches.valid].tolist(), patches.boxes[patches.valid], strict=True
        )
    ]


def test_the_papers_grid_has_341_patches_and_equals_a_full_quadtree():
    grid, tree = Layout(levels=5, patch_size=2), Layout(levels=5, patch_size=2, splits=85)
    canvases = uneven_canvases(grid, 1)
    (static,), (dynamic,) = cut_each(grid, canvases), cut_each(tree, canvases)
    assert np.bincount(static.level).tolist() == [0, 1, 4, 16, 64, 256]
    jax.tree.map(np.testing.assert_array_equal, static, dynamic)


@pytest.mark.parametrize(("aspect", "x", "y"), [(2.0, 0.5, 0.25), (0.25, 0.125, 0.5)])
def test_meta_by_hand(aspect, x, y):
    layout = Layout(levels=2, patch_size=2)
    (patches,) = cut_each(layout, uneven_canvases(layout, 1), aspect)
    expected = [(0, 0, 1), (-x, -y, 0), (x, -y, 0), (-x, y, 0), (x, y, 0)]
    np.testing.assert_allclose(patches.meta, expected, atol=1e-6)
    np.testing.assert_array_equal(patches.boxes[2], (0.5, 0, 1, 0.5))


@pytest.mark.parametrize(
    "options",
    [
        {"levels": 3},
        {"levels": 4, "splits": 7, "area_levels": 3},
        {"levels": 3, "root_grid": 3, "first_level": 2, "splits": 5},
        {"levels": 1, "root_grid": 3},
    ],
)
def test_pixels_area_and_parents_follow_from_the_boxes(options):
    layout = Layout(patch_size=4, **options)
    canvases = uneven_canvases(layout, 1)
    (patches,) = cut_each(layout, canvases)
    cells = cells_of(layout, patches)
    assert cells == sorted(set(cells)) and len(cells) == layout.node_count
    for index, (level, row, column) in enumerate(cells):
        region = reference.cell_pixels(canvases[0], layout.side(level), row, column)
        np.testing.assert_allclose(patches.pixels[index], reference.rescale(region, 4), atol=1e-6)
        ratio = region.size / canvases[0].size
        area = 1 + 2 * np.emath.logn(4, ratio) / options.get("area_levels", layout.levels)
        assert patches.meta[index, 2] == pytest.approx(area, abs=1e-6)
        parent = (level - 1, row // 2, column // 2)
        assert patches.parent[index] == (cells.index(parent) if level > layout.first_level else -1)


@pytest.mark.parametrize(
    ("score", "options"),
    [("detail", {}), ("deviation", {}), ("summed", {"root_grid": 3, "first_level": 2})],
)
def test_scores_and_quadtree_equal_a_plain_heap(score, options):
    layout = Layout(levels=5, patch_size=2, splits=19, score=score, **options)
    canvases = uneven_canvases(layout, 4)
    scores = jax.jit(jax.vmap(lambda x: split_scores(layout, build_pyramid(layout, x))))(canvases)
    for canvas, patches, ours in zip(canvases, cut_each(layout, canvases), scores, strict=True):

        def plain(level, row, column, canvas=canvas):
            region = reference.cell_pixels(canvas.astype(float), layout.side(level), row, column)
            return reference.split_score(score, region, 2)

        levels = layout.kept_levels[:-1]
        expected = [plain(n, *at) for n in levels for at in np.ndindex((layout.side(n),) * 2)]
        np.testing.assert_allclose(ours, expected, rtol=1e-4)
        assert cells_of(layout, patches) == reference.heap_quadtree(plain, 5, 19, **options)


def test_greedy_order_equals_the_heap_on_random_scores_with_ties():
    layout = Layout(levels=5, patch_size=1)
    cells = [(n, *at) for n in range(1, 5) for at in np.ndindex((2 ** (n - 1),) * 2)]
    random = np.random.default_rng(0)
    scores = random.integers(0, random.integers(1, 30, (300, 1)), (300, 85)).astype(np.float32)
    orders = np.asarray(jax.jit(jax.vmap(functools.partial(greedy_order, layout)))(scores))
    for row, order, splits in zip(scores, orders, random.integers(0, 86, 300), strict=True):
        table = dict(zip(cells, row, strict=True))
        tree = reference.heap_quadtree(lambda *cell, table=table: table[cell], 5, splits)
        parents = {(level - 1, r // 2, c // 2) for level, r, c in tree[1:]}
        assert {cells[number] for number in order[:splits]} == parents


@pytest.mark.parametrize("score", ["detail", "deviation"])
def test_a_flat_image_splits_coarse_cells_first_in_row_order(score):
    layout = Layout(levels=4, patch_size=3, splits=7, score=score)
    (patches,) = cut_each(layout, np.full((1, 24, 24, 3), 0.7, np.float32))
    assert cells_of(layout, patches) == reference.heap_quadtree(lambda *_: 0, 4, 7)


def test_a_tree_that_runs_out_of_splits_is_padded():
    layout = Layout(levels=2, patch_size=2, splits=3)
    (patches,) = cut_each(layout, uneven_canvases(layout, 1))
    assert patches.valid.tolist() == [True] * 5 + [False] * 8
    assert not patches.pixels[5:].any() and (patches.parent[5:] == -1).all()


def test_a_users_score_steers_the_tree():
    layout = Layout(levels=4, patch_size=2, splits=3, score=lambda pixels: pixels[..., 0].max())
    canvas = np.zeros((1, 16, 16, 3), np.float32)
    canvas[0, 15, 0, 0] = 1
    assert (4, 7, 0) in cells_of(layout, cut_each(layout, canvas)[0])


@pytest.mark.parametrize(
    "score", [lambda x: np.asarray(x).sum(), lambda x: 1 if x.sum() else 0, lambda x, y: x.sum()]
)
def test_a_score_that_jax_cannot_trace_is_explained(score):
    layout = Layout(levels=3, patch_size=2, splits=2, score=score)
    with pytest.raises(UserError, match=r"model\.score must be a jax\.numpy function"):
        cut_each(layout, np.zeros((1, 8, 8, 3), np.float32))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"levels": 0}, "model.levels"),
        ({"levels": 10**9}, "canvas"),
        ({"levels": 10}, "nodes"),
        ({"levels": 2, "score": "detial"}, "detial"),
        ({"levels": 2, "first_level": 3}, "first_level"),
    ],
)
def test_bad_layouts_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        Layout(patch_size=8, **options)
