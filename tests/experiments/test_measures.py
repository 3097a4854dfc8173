import numpy as np
import pytest

from experiments import needles, part_probe
from experiments.megapixels import share_seen
from experiments.twins import twin_accuracy
from hindsight_jax.data.scene_drawing import draw_scene
from hindsight_jax.data.scene_source import open_scenes
from hindsight_jax.data.scenes import CLASSES
from hindsight_jax.patches.layout import Layout


def test_twins_are_judged_against_each_other_alone():
    boat, cart, projector = map(CLASSES.index, ("boat", "cart", "projector"))
    probabilities = np.zeros((4, len(CLASSES)))
    probabilities[:, [boat, cart, projector]] = 0.7, 0.2, 0.1
    assert twin_accuracy(probabilities, np.array([cart, cart, projector, boat])) == 2 / 3


def test_the_pairs_that_belong_are_the_scenes_own_relations():
    source = open_scenes(f"scenes:count=8,{part_probe.SCENES}")
    pairs, wanted = part_probe.pairs_in(source), set()
    for scene in map(source.scene, range(8)):
        boxes = [entity.box for entity in scene.entities()]
        related = [r for r in scene.relations() if r.predicate == "part of" and scene.objects[1:]]
        wanted |= {(*boxes[r.subject], *boxes[r.object]) for r in related}
    assert {tuple(boxes.ravel()) for boxes in pairs.boxes[pairs.belongs]} == wanted
    assert 0.2 < pairs.belongs.mean() <= 0.5


def test_a_box_gets_the_cell_of_its_own_size():
    cells = np.array([[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5]])
    boxes = np.array([[0.1, 0.1, 0.9, 0.9], [0.6, 0.1, 0.9, 0.4]])
    assert part_probe.nodes_for(boxes, cells).tolist() == [0, 2]


def test_needles_hold_the_patches_of_their_scenes():
    coarse, clear = (Layout(levels=1, patch_size=16, root_grid=grid) for grid in (1, 16))
    source = needles.Needles(range(13, 15), coarse, (coarse, clear))
    scene = needles.needle_scene(14)
    assert scene.objects[0].name == CLASSES[source.labels()[1]] and len(scene.objects) == 4
    averaged = np.asarray(draw_scene(scene, 1024)).reshape(16, 64, 16, 64, 3).mean((1, 3))
    pixels = source.targets([1], [None])[0]["patch_pixels"][0, 0]
    np.testing.assert_allclose(pixels, averaged, atol=0.51)
    assert share_seen(source) == 0
    assert share_seen(needles.Needles(source.seeds, clear, (coarse, clear))) == pytest.approx(
        1, 1e-3
    )
