import jax
import numpy as np
from pycocotools import mask

from hindsight_jax.models import boxes as geometry


def random_boxes(count):
    corners = np.random.default_rng(0).random((count, 2, 2), np.float32)
    return np.sort(corners, axis=1).reshape(count, 4)


def overlaps(boxes):
    sized = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1).astype(float)
    return mask.iou(sized, sized, [0] * len(boxes))


def test_overlaps():
    boxes = random_boxes(30)
    np.testing.assert_allclose(
        jax.jit(geometry.iou)(boxes[:, None], boxes), overlaps(boxes), atol=1e-5
    )
    apart = jax.jit(geometry.generalised_iou)(np.array([0.0, 0, 1, 1]), np.array([2.0, 0, 3, 2]))
    np.testing.assert_allclose(apart, -3 / 6, atol=1e-6)


def test_suppression_is_the_greedy_one_within_each_class():
    random, boxes = np.random.default_rng(1), random_boxes(60)
    scores, classes, table, wanted = (
        random.random(60),
        random.integers(0, 2, 60),
        overlaps(boxes),
        [],
    )
    for box in np.argsort(-scores):
        if all(table[box, other] <= 0.2 or classes[box] != classes[other] for other in wanted):
            wanted.append(box)
    kept, left = jax.jit(geometry.suppress, static_argnums=4)(boxes, scores, classes, 0.2, 60)
    assert 5 < len(wanted) < 55 and kept[: len(wanted)].tolist() == wanted
    np.testing.assert_allclose(left, np.pad(scores[wanted], (0, 60 - len(wanted))), rtol=1e-6)
