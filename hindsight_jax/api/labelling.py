"""Classes from a loaded model: what `Finder` is to boxes and texts."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hindsight_jax.api.findings import Questions
from hindsight_jax.api.inputs import Images
from hindsight_jax.data.pipeline import OnBroken
from hindsight_jax.data.source import LabelUse, Relabelled, Source
from hindsight_jax.data.sources import open_files, open_source, parts_of
from hindsight_jax.errors import require
from hindsight_jax.tasks.annotated import Wishes
from hindsight_jax.tasks.task import Task

if TYPE_CHECKING:
    from hindsight_jax.api.model import LoadedModel


class Results(NamedTuple):
    """Of the readable images of one batch."""

    indices: np.ndarray  # (n,): their places among the images given
    paths: list[str | None]  # None for an image given in memory
    embeddings: np.ndarray  # (n, width)
    probabilities: np.ndarray | None  # (n, classes), from a classifier


class Labeller:
    """Reads data for every model that has no `Finder`. Only a classifier predicts."""

    def __init__(self, model: "LoadedModel") -> None:
        self._model = model

    def with_beams(self, beams: int | None) -> Task:
        self._model.refuse(beams=beams)
        return self._model.task

    def test_part(self, name: str) -> str:
        return parts_of(name)[1]

    def open_labelled(self, data: str | Source, images: str, wrong: bool, tfds_dir: str) -> Source:
        """Classes are matched by name, also those of a source that is already open."""
        self._model.refuse(images=images, wrong_images=wrong)
        task, labels = self._model.task, self._model.labels
        if isinstance(data, str):
            use: LabelUse = "required" if task.labelled else "optional"
            data = open_source(data, labels=use, multilabel=labels.multilabel, tfds_dir=tfds_dir)
        require(data.classes or not self._model.classifies, "the data has no labels to score by")
        if labels.classes and data.classes:
            require(
                labels.multilabel or not data.multilabel,
                "the data has several labels an image, and the model was trained to give one",
            )
            data = Relabelled(data, labels.classes, labels.multilabel)
        return task.with_targets(data, labels)

    def open_inputs(
        self, names: Sequence[str], question: Questions, images: str, tfds_dir: str
    ) -> Source:
        self._model.refuse(images=images)
        return open_files(names, tfds_dir=tfds_dir)

    def predictions(
        self,
        images: Images,
        wishes: Wishes,
        question: Questions,
        beams: int | None,
        on_broken: OnBroken | None,
        progress: bool,
    ) -> Iterator[list[dict[str, Any]]]:
        self._model.require_classifier()
        self._model.refuse(threshold=wishes.threshold, question=question, beams=beams)
        parts = self._model.stream(images, on_broken=on_broken, progress=progress)
        return (list(self._rows(part, wishes.top_k)) for part in parts)

    def _rows(self, results: Results, top_k: int) -> Iterator[dict[str, Any]]:
        assert results.probabilities is not None
        classes, multilabel, _ = self._model.labels
        orders = np.argsort(-results.probabilities, axis=1, kind="stable")
        for path, scores, order in zip(results.paths, results.probabilities, orders, strict=True):
            top = [
                {"label": classes[index], "probability": float(str(scores[index]))}
                for index in order[:top_k]
            ]
            row: dict[str, Any] = {"path": path, **top[0]}
            if multilabel:
                row["labels"] = [classes[index] for index in order[scores[order] > 0.5]]
            yield row | {"top": top} if top_k > 1 else row
