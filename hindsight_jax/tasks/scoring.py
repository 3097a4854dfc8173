"""Metrics, finished on the host from what each example gave."""

import collections
import heapq
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

Rows = Mapping[str, np.ndarray]  # a task's outputs for the valid examples, and their "label"


def each_row(rows: Rows) -> Iterator[dict[str, np.ndarray]]:
    return (dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True))


class Scorer(Protocol):
    def add(self, rows: Rows) -> None: ...

    def result(self) -> dict[str, Any]: ...


class MeanScorer:
    """The mean of each output that is one number an example."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._counts: dict[str, int] = collections.defaultdict(int)

    def add(self, rows: Rows) -> None:
        for name, values in rows.items():
            if name != "label" and values.ndim == 1:
                self._sums[name] += float(values.sum(dtype=np.float64))
                self._counts[name] += len(values)

    def result(self) -> dict[str, Any]:
        return {name: total / self._counts[name] for name, total in self._sums.items()}


class NeighbourScorer(MeanScorer):
    """Adds the share of labelled embeddings whose nearest other one has the same label."""

    MOST_NEIGHBOURS = 10_000  # a fixed random sample, so that memory stays level

    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)
        self._sample: list[tuple[float, int, np.ndarray]] = []  # a heap, by lot

    def add(self, rows: Rows) -> None:
        super().add(rows)
        if "embedding" in rows:
            for label, point in zip(rows["label"].tolist(), rows["embedding"], strict=True):
                heapq.heappush(self._sample, (self._random.random(), label, point.copy()))
                if len(self._sample) > self.MOST_NEIGHBOURS:
                    heapq.heappop(self._sample)

    def result(self) -> dict[str, Any]:
        labels = np.array([label for _, label, _ in self._sample])
        if len(set(labels)) < 2:
            return super().result()
        points = np.stack([point for *_, point in self._sample])
        points -= points.mean(0)
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
        everyone, right = np.arange(len(points)), 0
        for rows in np.array_split(everyone, -(-len(points) // 1024)):
            similarity = np.where(rows[:, None] == everyone, -np.inf, points[rows] @ points.T)
            right += int(np.sum(labels[similarity.argmax(1)] == labels[rows]))
        return {**super().result(), "neighbour_accuracy": right / len(points)}


class ClassScorer(MeanScorer):
    """Accuracy, top-5, each class's scores and the confusion matrix (a row for each true class)."""

    MOST_CLASSES_IN_MATRIX = 2_000

    def __init__(self, classes: tuple[str, ...]) -> None:
        super().__init__()
        self._classes = classes
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, rows: Rows) -> None:
        scores, labels = rows["probabilities"], rows["label"]
        guesses = scores.argmax(1)
        top5 = np.argsort(-scores, axis=1, kind="stable")[:, :5]
        hits = {"accuracy": guesses == labels, "top5_accuracy": (top5 == labels[:, None]).any(1)}
        super().add({**hits, **rows})
        self._pairs.update(zip(labels.tolist(), guesses.tolist(), strict=True))

    def result(self) -> dict[str, Any]:
        size = len(self._classes)
        truth, guess = np.array(list(self._pairs)).T
        counts = np.array(list(self._pairs.values()))
        actual, guessed = np.bincount(truth, counts, size), np.bincount(guess, counts, size)
        right = np.bincount(truth, counts * (truth == guess), size)
        result = super().result()
        result["classes"] = {
            name: {
                "count": int(actual[i]),
                "precision": _ratio(right[i], guessed[i]),
                "recall": _ratio(right[i], actual[i]),
                "f1": _ratio(2 * right[i], actual[i] + guessed[i]),
            }
            for i, name in enumerate(self._classes)
        }
        if size <= self.MOST_CLASSES_IN_MATRIX:
            matrix = np.zeros((size, size), int)
            matrix[truth, guess] = counts
            result["confusion"] = matrix.tolist()
        return result


class MultilabelScorer(MeanScorer):
    """Mean average precision over the classes present. `accuracy` needs every label right."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        super().__init__()
        self._classes = classes
        self._scores: list[np.ndarray] = []
        self._truth: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        scores, truth = rows["probabilities"], rows["label"] > 0.5
        super().add({"accuracy": ((scores > 0.5) == truth).all(1), **rows})
        self._scores.append(scores)
        self._truth.append(truth)

    def result(self) -> dict[str, Any]:
        from sklearn.metrics import average_precision_score  # slow to import

        scores, truth = np.concatenate(self._scores).T, np.concatenate(self._truth).T
        precisions = [
            float(average_precision_score(positives, own)) if positives.any() else None
            for positives, own in zip(truth, scores, strict=True)
        ]
        present = [precision for precision in precisions if precision is not None]
        return {
            "mean_average_precision": _ratio(sum(present), len(present)) or 0.0,
            **super().result(),
            "classes": {
                name: {"count": int(positives.sum()), "average_precision": precision}
                for name, positives, precision in zip(self._classes, truth, precisions, strict=True)
            },
        }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
