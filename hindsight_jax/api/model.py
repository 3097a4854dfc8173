"""A trained model, and what can be asked of it."""

import contextlib
import functools
import logging
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from hindsight_jax.api import exporting, showing
from hindsight_jax.api.backbone import Backbone, backbone_skeleton, backbone_weights
from hindsight_jax.api.batching import Runner, batch_sizes
from hindsight_jax.api.card import model_card
from hindsight_jax.api.findings import Finder, Questions
from hindsight_jax.api.inputs import Given, Images, as_source
from hindsight_jax.api.inside import ImageGraph, Views, look_inside, reconstruct
from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.images import ImageLike, prepare_image
from hindsight_jax.data.source import Source
from hindsight_jax.data.sources import open_files, open_source, parts_of
from hindsight_jax.data.splits import Splits
from hindsight_jax.errors import UserError, require
from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.checkpoints import Meta
from hindsight_jax.storage.description import NO_TASK, OWN, Description
from hindsight_jax.tasks.annotated import AnnotatedTask, Wishes
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.tasks.pretraining import Pretraining
from hindsight_jax.tasks.task import Batch, Labels, Task
from hindsight_jax.training.evaluation import OnBroken, score

logger = logging.getLogger(__name__)


class Results(NamedTuple):
    """Of the readable images of one batch."""

    indices: np.ndarray  # (n,): their places among the images given
    paths: list[str | None]  # None for an image given in memory
    embeddings: np.ndarray  # (n, width)
    probabilities: np.ndarray | None  # (n, classes), from a classifier


class LoadedModel:
    """What `load` returns.

    `images` is one image, a list or an (n, height, width, 3) array of them, or the name of a
    folder or another data source. An image is a path, bytes, a Pillow image or an array.
    """

    def __init__(
        self,
        *,
        description: Description,
        spec: EncoderSpec,
        task: Task,
        has_head: bool,
        dtype: str,
        skeleton: Skeleton[Model],
        weights: Weights,
        mesh: Mesh,
        batch_size: int | None,
        meta: Meta | None = None,
    ) -> None:
        self.description, self.spec, self.task, self.dtype = description, spec, task, dtype
        self.has_head, self.skeleton, self.weights = has_head, skeleton, weights
        self.classes, self.input_size = tuple(description.classes), description.input_size
        self.labels = Labels.stored_in(description)
        self._meta = meta
        self.classifies = isinstance(task, Classification)
        self.reconstructs = isinstance(task, Pretraining)
        sizes = batch_sizes(spec, mesh, batch_size)
        self._run = Runner(skeleton, weights, mesh, self.input_size, sizes)
        annotates = isinstance(task, AnnotatedTask)
        self.finder = Finder(task, self.labels, self._run) if annotates else None  # type: ignore[arg-type]
        # Bound once, since a function is compiled once for each identity that it has.
        self._look_inside = functools.partial(look_inside, task)
        self._reconstruct = functools.partial(reconstruct, task)

    def __repr__(self) -> str:
        return (
            f"<HindSight {self.description.task['kind']} model of step {self.description.step}: "
            f"{self.spec.node_count} nodes of width {self.spec.width}, {len(self.classes)} classes>"
        )

    def embed(self, images: Images) -> np.ndarray:
        """(n, width), float32."""
        width = self.task.embedding_width(self.spec)
        return _stacked([part.embeddings for part in self.stream(images)], width)

    def probabilities(self, images: Images) -> np.ndarray:
        """(n, classes), in the order of `classes`."""
        self.require_classifier()
        return _stacked([part.probabilities for part in self.stream(images)], len(self.classes))

    def predict(
        self,
        images: Images,
        top_k: int = 1,
        *,
        threshold: float | None = None,
        question: Questions = None,
        beams: int | None = None,
    ) -> list[dict[str, Any]]:
        """For each image its "path", and what the model finds in it.

        A classifier gives "label" and "probability" and, with several labels an image, the "labels"
        that are likelier than not. A detector gives the "objects" that score `threshold` or more,
        with boxes in the image's own pixels, and a scene graph adds "relations". A captioner gives
        a "caption", by a search of `beams`. Each `question` gets a row, with its "answer".
        With `top_k` above 1, "top" lists the likeliest classes, captions or answers.
        """
        batches = self.predictions(
            images, top_k, threshold=threshold, question=question, beams=beams
        )
        return [row for rows in batches for row in rows]

    def predictions(
        self,
        images: Images,
        top_k: int = 1,
        *,
        threshold: float | None = None,
        question: Questions = None,
        beams: int | None = None,
        on_broken: OnBroken | None = None,
        progress: bool = False,
    ) -> Iterator[list[dict[str, Any]]]:
        """`predict`'s rows a batch at a time, in level memory. `on_broken` is as in `stream`."""
        require(top_k >= 1, f"top-k must be at least 1, not {top_k}")
        if self.finder:
            wishes = Wishes(top_k, threshold)
            return self.finder.predictions(images, wishes, question, beams, on_broken, progress)
        self.require_classifier()
        self.refuse(threshold=threshold, question=question, beams=beams)
        parts = self.stream(images, on_broken=on_broken, progress=progress)
        return (list(self._class_rows(part, top_k)) for part in parts)

    def open_inputs(
        self, names: Sequence[str], question: Questions = None, images: str = "", tfds_dir: str = ""
    ) -> Source:
        """What `hindsight predict` makes of its paths."""
        if self.finder:
            return self.finder.open_inputs(names, question, images, tfds_dir)
        self.refuse(images=images)
        return open_files(names, tfds_dir=tfds_dir)

    def _class_rows(self, results: Results, top_k: int) -> Iterator[dict[str, Any]]:
        assert results.probabilities is not None
        orders = np.argsort(-results.probabilities, axis=1, kind="stable")
        for path, scores, order in zip(results.paths, results.probabilities, orders, strict=True):
            top = [
                {"label": self.classes[index], "probability": float(str(scores[index]))}
                for index in order[:top_k]
            ]
            row: dict[str, Any] = {"path": path, **top[0]}
            if self.labels.multilabel:
                row["labels"] = [self.classes[index] for index in order[scores[order] > 0.5]]
            yield row | {"top": top} if top_k > 1 else row

    def stream(
        self, images: Images, *, on_broken: OnBroken | None = None, progress: bool = False
    ) -> Iterator[Results]:
        """Results a batch at a time, in level memory.

        A broken image raises `BrokenImageError`, unless `on_broken(index, error)` takes it.
        """
        source = as_source(images)
        path = source.path if isinstance(source, Given) else source.name
        for rows in self._run(self._indexed, source, on_broken=on_broken, progress=progress):
            paths = [path(index) for index in rows["index"].tolist()]
            yield Results(rows["index"], paths, rows["embeddings"], rows.get("probabilities"))

    def evaluate(
        self,
        data: str | os.PathLike[str] | Source,
        *,
        on_broken: OnBroken | None = None,
        progress: bool = False,
        tfds_dir: str = "",
        images: str | os.PathLike[str] = "",
        beams: int | None = None,
        wrong_images: bool = False,
    ) -> dict[str, Any]:
        """The task's scores, as in training. A data set of several parts gives its test part.

        Data that the run split itself adds the count "trained_on", and the "held_out" scores.
        `images` is their folder, if they are not beside their annotations. `wrong_images` gives
        each caption or question another's image, which shows what is had without looking.
        """
        require(self._task_name != NO_TASK, "this model has no head, so there is nothing to score")
        require(
            self.has_head,
            f"this model was trained for a task of your own, {self._task_name}, and code is never "
            "stored with a model: give that class again as the task",
        )
        task, folder = self.task, os.fspath(images)
        if self.finder:
            task = self.finder.with_beams(beams)
            source = self.finder.open_labelled(data, folder, wrong_images)
        else:
            self.refuse(images=folder, beams=beams, wrong_images=wrong_images)
            source = self._open_labelled(data, tfds_dir)
        rows = self._run(task.evaluate, source, on_broken=on_broken, progress=progress)
        scores = score(task, self.labels, rows)
        splits = (
            None
            if isinstance(data, Source)
            else self._own_splits(os.fspath(data), tfds_dir, folder)
        )
        if splits:
            scores["trained_on"] = len(splits.train)
            logger.warning("The model was trained on %d of these images.", len(splits.train))
            if splits.eval is not None:
                logger.warning('"held_out" has the scores of the other %d.', len(splits.eval))
                # Broken files have been reported above.
                scores["held_out"] = self.evaluate(
                    splits.eval, on_broken=lambda *_: None, beams=beams, wrong_images=wrong_images
                )
        return scores

    def _open_labelled(self, data: str | os.PathLike[str] | Source, tfds_dir: str) -> Source:
        if not isinstance(data, Source):
            data = open_source(
                parts_of(os.fspath(data))[1] or os.fspath(data),
                labels="required" if self.task.labelled else "optional",
                classes=self.classes or None,
                multilabel=self.labels.multilabel,
                tfds_dir=tfds_dir,
            )
        require(
            not (self.classes and data.multilabel) or self.labels.multilabel,
            "the data has several labels an image, and the model was trained to give one",
        )
        return data

    def graph(self, image: ImageLike) -> ImageGraph:
        """One image's node vectors, their patches, attention and extractor weights."""
        (rows,) = self._run(self._look_inside, Given([image]))
        return ImageGraph.from_rows(rows)

    def reconstruct(self, images: Images) -> Views:
        """Each image, the same under a mask, and with the hidden patches filled in."""
        require(self.reconstructs, "only a pretraining run has a decoder to reconstruct with")
        parts = list(self._run(self._reconstruct, as_source(images)))
        require(parts, "No images were given.")
        return Views(*(np.concatenate([part[name] for part in parts]) for name in Views._fields))

    def prepare(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """uint8 (n, input_size, input_size, 3) squares and their (n,) aspects, for `apply`."""
        source, size = as_source(images), self.input_size
        squares = np.empty((len(source), size, size, 3), np.uint8)
        aspects = np.empty(len(source), np.float32)
        for index in range(len(source)):
            prepared = prepare_image(source.read([index])[0][0], size)
            squares[index], aspects[index] = prepared["image"], prepared["aspect"]
        return squares, aspects

    @functools.cached_property
    def params(self) -> Weights:
        """A copy of the encoder's weights by name, for `apply`."""
        return backbone_weights(self.weights)

    def apply(
        self, params: Weights, images: ArrayLike, aspect: ArrayLike | None = None
    ) -> jax.Array:
        """Embeddings as a pure function, for `jit`, `grad` and `vmap`. `Backbone` has the rest."""
        return self._backbone(params)(images, aspect)

    def backbone(self) -> Backbone:
        """The encoder as an NNX module, with its own copy of the weights."""
        return self._backbone(backbone_weights(self.weights))

    def show(
        self,
        image: ImageLike,
        out: str | os.PathLike[str],
        *,
        node: int | None = None,
        overwrite: bool = False,
        **wishes: Any,
    ) -> None:
        """Write a page to explore (.html) or a figure (.png, .jpg, .pdf, .svg).

        `wishes` are `predict`'s `threshold`, `question` and `beams`.
        """
        showing.show(self, image, out, node, overwrite, **wishes)

    def export(
        self, folder: str | os.PathLike[str], *, artefact: bool = False, overwrite: bool = False
    ) -> None:
        """Write safetensors, the config, class names and a model card, which `load` opens.

        `artefact` adds a `jax.export` function that runs without this package.
        """
        exporting.export(self, folder, artefact, overwrite)

    def card(self, artefact: bool) -> str:
        return model_card(self, artefact)

    def outputs(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        """The pure function behind `embed` and `predict`."""
        outputs = {"embeddings": self.task.embed(model, self.task.encode(model, batch))}
        if self.classifies:
            outputs["probabilities"] = model.head.probabilities(model.head(outputs["embeddings"]))
        return outputs

    def require_classifier(self) -> None:
        name = self._task_name
        origin = "has no head" if name == NO_TASK else f"was trained for {name}"
        require(
            self.classifies,
            f"this model {origin}, so it has no classifier. Embed with it, or fine-tune one from "
            "it: hindsight train --config=finetune:tiny --config.init=MODEL",
        )

    def refuse(self, **options: object) -> None:
        """Those that are given, which only other tasks take."""
        for name, value in options.items():
            unset = value is None or value is False or value in ("", [])
            require(unset, f"{name} does not apply to a model of the task {self._task_name}")

    @property
    def _task_name(self) -> str:
        return self.description.task["kind"].removeprefix(OWN)

    def _own_splits(self, name: str, tfds_dir: str, images: str) -> Splits | None:
        """How the run split this data, if it is the data that it was trained on."""
        if self._meta is None or not self.task.labelled:
            return None
        config = self._meta.config
        # Splitting may read every file, so only data of the same name is compared.
        names = {pathlib.Path(path).resolve().name for path in (name, config["data"]["train"])}
        if len(names) > 1 or config["data"]["eval"]:
            return None
        if self.finder.test_part(name) if self.finder else parts_of(name)[1]:
            return None
        with contextlib.suppress(UserError):  # data that cannot be split was not trained on
            holdout = config["data"]["holdout"]
            data = DataConfig(train=name, holdout=holdout, tfds_dir=tfds_dir, images=images)
            splits = self.task.open_data(data, config["seed"])
            if splits.fingerprint == self._meta.fingerprint:
                return splits
        return None

    def _indexed(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        return {"index": batch["index"], **self.outputs(model, batch)}

    @functools.cached_property
    def _backbone(self) -> Skeleton[Backbone]:
        return backbone_skeleton(self.task, self.spec, self.dtype, self.input_size)


def _stacked(parts: list[Any], width: int) -> np.ndarray:
    return np.concatenate([np.empty((0, width), np.float32), *parts])
