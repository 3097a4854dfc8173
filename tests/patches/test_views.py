import jax
import numpy as np
import pytest
from PIL import Image

from hindsight_jax.models.contrast import match_nodes
from hindsight_jax.patches.cutting import cut
from hindsight_jax.patches.histograms import gradient_histograms
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.masks import Masking, drop_blanks
from hindsight_jax.patches.views import boxes_in_image, crop, draw_region, recolour

KEYS = jax.random.split(jax.random.key(0), 200)
IMAGE = np.random.default_rng(0).random((16, 16, 3), np.float32)


def test_a_flipped_crop_equals_pillows():
    found = jax.jit(crop, static_argnums=2)(IMAGE, np.array([0.75, 0.125, 0.25, 0.875]), 16)
    green = Image.fromarray(IMAGE[..., 1]).resize((16, 16), Image.BILINEAR, (4, 2, 12, 14))
    np.testing.assert_allclose(found[..., 1], np.fliplr(green), atol=1e-5)


def test_regions_fit_and_keep_the_least_area():
    regions = np.asarray(jax.jit(jax.vmap(lambda key: draw_region(key, 0.3, True)))(KEYS))
    width, height = (regions[:, 2:] - regions[:, :2]).T
    assert regions.min() >= -1e-6 and regions.max() <= 1 + 1e-6
    assert 0.3 <= abs(width * height).min() < 0.35
    assert 0.4 < np.mean(width < 0) < 0.6


def test_recolouring_treats_each_pixel_alone():
    run = jax.jit(jax.vmap(recolour, (0, None, None)))
    changed = IMAGE.copy()
    changed[8:] = 0
    views = np.asarray(run(KEYS, IMAGE, 0.4))
    np.testing.assert_array_equal(views[:, :8], np.asarray(run(KEYS, changed, 0.4))[:, :8])
    assert 0.1 < np.mean(np.ptp(views, axis=-1).max((1, 2)) < 1e-6) < 0.3
    np.testing.assert_allclose(run(KEYS, IMAGE, 0.0)[0], IMAGE, atol=1e-6)


def test_a_part_of_one_view_matches_the_whole_of_another():
    quarters = [[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]
    boxes = np.array([[0, 0, 1, 1], *quarters], np.float32)
    # The second view is the top right quarter, flipped. The first one's root is hidden.
    regions, seen = np.array([[0, 0, 1, 1], [1, 0, 0.5, 0.5]]), np.arange(10).reshape(2, 5) > 0
    placed = jax.jit(jax.vmap(boxes_in_image, (None, 0)))(boxes, regions)
    np.testing.assert_allclose(placed[1, 1], [0.75, 0, 1, 0.25])
    pairs = jax.device_get(jax.jit(match_nodes, static_argnums=3)(KEYS[0], placed, seen, 3))
    assert (pairs.first[0], pairs.second[0], list(pairs.valid)) == (2, 0, [True, False, False])


def test_histograms_see_an_edges_direction_and_not_its_colour():
    across = np.broadcast_to(np.linspace(0, 1, 8, dtype=np.float32)[:, None], (8, 8, 3))
    patches = np.stack([across, 0.9 - across * [0.9, 0.6, 0.9], across.swapaxes(0, 1), 0 * across])
    found = np.asarray(jax.jit(gradient_histograms)(patches)).reshape(4, 8, 4)
    assert found[:3].argmax(1).tolist() == [[0] * 4, [0] * 4, [4] * 4]
    np.testing.assert_allclose(found[1], found[0], atol=0.01)
    np.testing.assert_allclose(np.linalg.norm(found, axis=1)[:, 0], [1, 1, 1, 0], atol=0.01)


@pytest.mark.parametrize("splits", [None, 6])
def test_blank_nodes_are_those_of_nothing_but_fill_and_only_they_are_dropped(splits):
    layout = Layout(levels=4, patch_size=2, splits=splits, score="deviation")
    masking = Masking(layout, 0.5)

    def run(key):
        mask = masking.draw(key)
        patches = cut(layout, masking.hide(IMAGE, mask))
        blank = masking.blank_nodes(mask, patches)
        return blank.sum(), *drop_blanks(patches, blank, masking.fewest_finest_blanks)

    blanks, kept, blank = jax.device_get(jax.jit(jax.vmap(run))(KEYS[:12]))
    np.testing.assert_array_equal(blank, (kept.pixels == 0.5).all((2, 3, 4)))
    np.testing.assert_array_equal(blanks - blank.sum(1), 0 if splits else 32)
    parents = np.take_along_axis(kept.level, kept.parent[:, 1:], 1)
    np.testing.assert_array_equal(parents, kept.level[:, 1:] - 1)
