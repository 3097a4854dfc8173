"""COCO's average precision, and the recall of scene graphs."""

import collections
import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from hindsight_jax.tasks.scoring import Rows, each_row

RANKS = (20, 50, 100)
_LEAST_SCORE = 0.001  # Weaker detections would cost most of the time, and change nothing.


def in_pixels(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """From fractions, given the image's height and width."""
    return boxes.astype(np.float64) * np.tile(size[::-1], 2)


def _with_sides(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


class BoxScorer:
    """By pycocotools, in the original images' pixels. A score is None where no object has it."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes, self._images, self._most = classes, 0, 1
        self._true: list[dict[str, Any]] = []
        self._found: list[dict[str, Any]] = []

    def add(self, rows: Rows) -> None:
        self._most = rows["scores"].shape[1]
        for row in each_row(rows):
            self._images += 1
            real, kept = row["true_classes"] >= 0, row["scores"] >= _LEAST_SCORE
            self._note(
                self._true,
                bbox=_with_sides(in_pixels(row["true_boxes"][real], row["size"])),
                category_id=row["true_classes"][real],
                area=row["true_areas"][real] * row["size"].prod(dtype=np.float64),
                iscrowd=row["true_crowd"][real],
            )
            boxes = _with_sides(in_pixels(row["boxes"][kept], row["size"]))
            self._note(
                self._found,
                bbox=boxes,
                category_id=row["classes"][kept],
                area=boxes[:, 2] * boxes[:, 3],
                score=row["scores"][kept],
            )

    def _note(self, notes: list[dict[str, Any]], **columns: np.ndarray) -> None:
        for values in zip(*(column.tolist() for column in columns.values()), strict=True):
            ids = {"id": len(notes) + 1, "image_id": self._images}  # It reads 0 as no match.
            notes.append(dict(zip(columns, values, strict=True)) | ids)

    def result(self) -> dict[str, Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._index(self._true), self._index(self._found), "bbox")
            evaluation.params.maxDets = [self._most]
            evaluation.evaluate()
            evaluation.accumulate()
        precision = evaluation.eval["precision"][..., 0]  # IoU, recall, class, size
        counts = collections.Counter(n["category_id"] for n in self._true if not n["iscrowd"])
        sizes = enumerate(("small", "medium", "large"), 1)
        return {
            "ap": _mean(precision[..., 0]),
            "ap50": _mean(precision[0, ..., 0]),
            "ap75": _mean(precision[5, ..., 0]),
            **{f"ap_{name}": _mean(precision[..., size]) for size, name in sizes},
            "average_recall": _mean(evaluation.eval["recall"][..., 0, 0]),
            "classes": {
                name: {
                    "count": counts[number],
                    "ap": _mean(precision[..., number, 0]),
                    "ap50": _mean(precision[0, :, number, 0]),
                }
                for number, name in enumerate(self._classes)
            },
        }

    def _index(self, notes: list[dict[str, Any]]) -> COCO:
        index = COCO()
        index.dataset = {
            "images": [{"id": number + 1} for number in range(self._images)],
            "categories": [{"id": number} for number in range(len(self._classes))],
            "annotations": notes,
        }
        index.createIndex()
        return index


class GraphScorer(BoxScorer):
    """Adds the share of an image's true triples that are among its first K, averaged over images.

    A triple is found if its three names are right and both boxes have an IoU of 0.5. The mean
    recall does the same for each predicate alone, and averages those.
    """

    def __init__(self, classes: Sequence[str], predicates: Sequence[str]) -> None:
        super().__init__(classes)
        self._predicates = predicates
        self._recalls: list[np.ndarray] = []  # of each image, at each K
        self._by_predicate: dict[int, list[np.ndarray]] = collections.defaultdict(list)

    def add(self, rows: Rows) -> None:
        super().add(rows)
        for row in each_row(rows):
            true, found = row["true_relations"], row["relations"]
            if not len(true := true[true[:, 0] >= 0]):
                continue
            boxes = (_with_sides(row[name].astype(np.float64)) for name in ("true_boxes", "boxes"))
            same = mask.iou(*boxes, [0] * len(row["boxes"])) >= 0.5
            same &= row["true_classes"][:, None] == row["classes"]
            hits = (true[:, 1, None] == found[:, 1]) & (found[:, 0] != found[:, 2])
            hits &= same[np.ix_(true[:, 0], found[:, 0])] & same[np.ix_(true[:, 2], found[:, 2])]
            recalled = np.stack([hits[:, :rank].any(1) for rank in RANKS], axis=1)
            self._recalls.append(recalled.mean(0))
            for predicate in set(true[:, 1].tolist()):
                self._by_predicate[predicate].append(recalled[true[:, 1] == predicate].mean(0))

    def result(self) -> dict[str, Any]:
        def named(prefix: str, recalls: list[np.ndarray]) -> dict[str, float | None]:
            means = np.mean(recalls, axis=0).tolist() if recalls else [None] * len(RANKS)
            return {f"{prefix}_at_{rank}": mean for rank, mean in zip(RANKS, means, strict=True)}

        own = dict(sorted(self._by_predicate.items()))
        return {
            **named("recall", self._recalls),
            **named("mean_recall", [np.mean(recalls, axis=0) for recalls in own.values()]),
            **super().result(),
            "predicates": {self._predicates[n]: named("recall", each) for n, each in own.items()},
        }


def _mean(values: np.ndarray) -> float | None:
    """pycocotools marks what is absent with -1."""
    return float(values[values >= 0].mean()) if (values >= 0).any() else None
