import numpy as np
import pytest

from hindsight_jax.tasks.box_scoring import BoxScorer, GraphScorer

LEFT, RIGHT, CORNER = [0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0.8, 0.8, 0.9, 0.9]


def image(true, found, crowd=(), **more):
    """Of 200 x 100 pixels. The boxes come with their classes, and those found by rank."""
    boxes, classes = map(np.array, zip(*true, strict=True))
    row = {
        "size": [100, 200],
        "true_boxes": boxes,
        "true_classes": classes,
        "true_crowd": np.isin(np.arange(len(true)), crowd),
        "true_areas": np.prod(boxes[:, 2:] - boxes[:, :2], axis=1),
        "boxes": [box for box, _ in found],
        "classes": [number for _, number in found],
        "scores": np.linspace(0.9, 0.5, len(found)),
    }
    return {name: np.array([values]) for name, values in (row | more).items()}


def test_average_precision_by_hand(capsys):
    scorer, in_crowd = BoxScorer(["a", "b", "absent"]), [0.1, 0.6, 0.2, 0.7]
    true = [(LEFT, 0), (RIGHT, 1), ([0, 0.5, 0.5, 1], 0), (CORNER, -1)]
    # For b, one mistake comes first, and then a box with an IoU of 0.72.
    found = [(in_crowd, 0), (CORNER, 1), (LEFT, 0), ([0.5, 0, 1, 0.36], 1)]
    scorer.add(image(true, found, crowd=[2]))
    scores = scorer.result()
    assert [scores[name] for name in ("ap50", "ap75", "ap")] == pytest.approx([0.75, 0.5, 0.625])
    assert scores["ap_small"] is None and scores["ap_medium"] == pytest.approx(0.75)
    assert scores["classes"]["a"] == pytest.approx({"count": 1, "ap": 1, "ap50": 1})
    assert scores["classes"]["absent"]["ap"] is None and not capsys.readouterr().out


def test_recall_by_hand():
    scorer, things = GraphScorer(["a", "b"], ["on", "by"]), [(LEFT, 0), (RIGHT, 1)]
    found = [(RIGHT, 1), (LEFT, 0), (CORNER, 0), (LEFT, 1)]
    # The wrong box, the wrong class, the wrong way round; a hit; and a hit past rank 20.
    guesses = [[2, 1, 0], [3, 1, 0], [0, 1, 1], [1, 0, 0], *[[2, 0, 3]] * 20, [0, 0, 1]]
    for true in ([[0, 0, 1], [0, 1, 1], [1, 0, 0]], [[0, 0, 1], [-1] * 3], [[-1] * 3]):
        scorer.add(image(things, found, true_relations=true, relations=guesses))
    scores = scorer.result()
    assert [scores[f"recall_at_{k}"] for k in (20, 50)] == pytest.approx([2 / 3, 5 / 6])
    assert [scores[f"mean_recall_at_{k}"] for k in (20, 50)] == pytest.approx([3 / 8, 1 / 2])
    assert scores["predicates"]["by"]["recall_at_100"] == 0
