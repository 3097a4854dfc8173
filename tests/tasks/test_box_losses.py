import types

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import hindsight_jax as hs
from hindsight_jax.data.annotated_sources import open_annotated
from hindsight_jax.data.config import Augmentation
from hindsight_jax.data.pipeline import train_batches
from hindsight_jax.data.targets import BoxTargets
from hindsight_jax.models.detectors import Guesses
from hindsight_jax.tasks import box_losses
from hindsight_jax.tasks.box_losses import Truth
from hindsight_jax.tasks.scene_graphs import mirrors, relation_targets
from tests.annotated import write_blocks
from tests.support import COLOURS


def truth_of(boxes, excused=()):
    ignored = np.isin(np.arange(len(boxes)), excused)[None]
    return Truth(np.array([boxes], np.float32), np.zeros((1, len(boxes)), int), ~ignored, ignored)


def test_boxes_follow_crops_and_flips(tmp_path):
    targets = BoxTargets(open_annotated(str(write_blocks(tmp_path)), "boxes"), list(COLOURS))
    options = {"position": 0, "seed": 0, "workers": 0, "max_broken": 0}
    augment = Augmentation(crop_area=0.1, flip=True)
    batch = next(train_batches(targets, size=64, batch_size=64, augment=augment, **options))
    truth = jax.device_get(jax.jit(box_losses.truth_in)(batch))
    assert truth.excused.any() and (batch["region"][:, 0] > batch["region"][:, 2]).any()
    for image, slot in np.argwhere(truth.wanted):
        channel = 2 - truth.classes[image, slot]
        rows, columns = np.nonzero(batch["image"][image, ..., channel] > 164)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(64 * truth.boxes[image, slot], seen, atol=1.1)


def test_an_object_goes_to_the_level_that_fits_it():
    patches = hs.patchify(np.zeros((32, 32, 3), np.uint8), levels=4, patch_size=4)

    def assign(truth):
        own = types.SimpleNamespace(boxes=patches.boxes[None], valid=patches.valid[None])
        return box_losses.assign_anchors(types.SimpleNamespace(patches=own), truth)

    boxes = [[0.1, 0.1, 0.9, 0.9], [0.57, 0.57, 0.93, 0.93], [0.01, 0.01, 0.02, 0.02], [0, 0, 1, 1]]
    owners, best = jax.device_get(jax.jit(assign)(truth_of(boxes, excused=[3])))
    homes = [np.flatnonzero((owners[0] == number) & best[0]) // 2 for number in range(3)]
    assert [patches.boxes[home].tolist() for home in homes] == [
        [[0, 0, 1, 1]],
        [[0.5, 0.5, 1, 1]],
        [[0, 0, 0.125, 0.125]],
    ]
    assert 3 not in owners and (owners < 0).mean() > 0.8


def test_matching_has_the_least_cost_and_ends_on_nan():
    random = np.random.default_rng(0)
    boxes = np.sort(random.random((9, 11, 2, 2), np.float32), axis=2).reshape(9, 11, 4)
    wanted = random.random((9, 5)) < 0.7
    wanted[0] = False
    truth = Truth(boxes[:, :5], np.zeros((9, 5), int), wanted, ~wanted)
    guesses = Guesses(
        boxes[:, 5:].copy(), np.zeros((9, 6), np.float32), np.zeros((9, 6, 1), np.float32)
    )
    costs = np.asarray(jax.jit(box_losses._box_loss)(boxes[:, None, 5:], boxes[:, :5, None]))
    guesses.boxes[-1] = np.nan
    matches = np.asarray(jax.jit(box_losses.match)(guesses, truth))
    assert ((matches >= 0) == wanted).all()
    for table, own, real in zip(costs[:-1], matches, wanted, strict=False):
        assert own[real].tolist() == linear_sum_assignment(table[real])[1].tolist()


def test_a_guess_in_a_crowd_costs_nothing():
    truth = truth_of([[0, 0, 0.25, 0.5], [0.5, 0, 1, 1]], excused=[1])
    boxes = np.array([[[0, 0, 0.25, 0.25], [0.6, 0.1, 0.7, 0.2], [0.3, 0.6, 0.4, 0.7]]], np.float32)
    guesses, owners = Guesses(boxes, np.ones((1, 3)), np.zeros((1, 3, 4))), np.array([[0, -1, -1]])
    sums = jax.jit(box_losses.guess_losses)(guesses, truth, owners, owners >= 0, 0.0)
    # The first guess overlaps its object by a half, and the last is plainly wrong.
    assert sums["presence"][0] == pytest.approx(2 * np.log1p(np.e) - 0.5, abs=1e-5)
    assert sums["class"][0] == pytest.approx(np.log(4), abs=1e-5)
    assert sums["box"][0] == pytest.approx(1 + np.log1p(0.25 / 0.51), abs=1e-5)


def test_a_flip_swaps_left_and_right_or_leaves_the_relation_unknown():
    predicates = ["left of", "right of", "upright on", "on the left"]
    batch = {
        "relations": np.array([[[0, 0, 1], [1, 2, 0], [0, 3, 1], [-1, -1, -1]]] * 2),
        "region": np.array([[0, 0, 1, 1], [1, 0, 0, 1]]),
    }
    holds, judged = jax.jit(
        lambda b: relation_targets(b, np.ones((2, 2), bool), mirrors(predicates))
    )(batch)
    assert np.argwhere((holds * judged)[0]).tolist() == [[0, 1, 0], [0, 1, 3], [1, 0, 2]]
    assert np.argwhere((holds * judged)[1]).tolist() == [[0, 1, 1], [1, 0, 2]]
    assert judged[:, 0, 1].tolist() == [[True] * 4, [True] * 3 + [False]]
