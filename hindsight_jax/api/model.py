"""A trained model, and what can be asked of it."""

import functools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from hindsight_jax.api import exporting, showing
from hindsight_jax.api.backbone import Backbone, backbone_skeleton, backbone_weights
from hindsight_jax.api.batching import Runner, batch_sizes
from hindsight_jax.api.card import model_card
from hindsight_jax.api.findings import Finder, Questions
from hindsight_jax.api.held_out import own_splits
from hindsight_jax.api.inputs import Given, Images, as_source, path_of
from hindsight_jax.api.inside import ImageGraph, Views, look_inside, reconstruct
from hindsight_jax.api.labelling import Labeller, Results
from hindsight_jax.data.images import ImageLike, prepare_image
from hindsight_jax.data.pipeline import OnBroken
from hindsight_jax.data.source import Source
from hindsight_jax.errors import require
from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.checkpoints import Meta
from hindsight_jax.storage.description import NO_TASK, OWN, Description
from hindsight_jax.tasks.annotated import AnnotatedTask, Wishes
from hindsight_jax.tasks.classification import ScoredByClass
from hindsight_jax.tasks.pretraining import Pretraining
from hindsight_jax.tasks.task import Batch, Labels, Task
from hindsight_jax.training.evaluation import score

logger = logging.getLogger(__name__)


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
        self._meta, self.task_name = meta, description.task["kind"].removeprefix(OWN)
        self.classifies = isinstance(task, ScoredByClass)
        self.reconstructs = isinstance(task, Pretraining)
        sizes = batch_sizes(task, spec, mesh, batch_size)
        self._run = Runner(task, skeleton, weights, mesh, self.input_size, sizes)
        annotates = isinstance(task, AnnotatedTask)
        self.finder = Finder(task, self.labels, self._run) if annotates else None  # type: ignore[arg-type]
        self._reader = self.finder or Labeller(self)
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
        wishes = Wishes(top_k, threshold)
        return self._reader.predictions(images, wishes, question, beams, on_broken, progress)

    def open_inputs(
        self, names: Sequence[str], question: Questions = None, images: str = "", tfds_dir: str = ""
    ) -> Source:
        """What `hindsight predict` makes of its paths."""
        return self._reader.open_inputs(names, question, images, tfds_dir)

    def stream(
        self, images: Images, *, on_broken: OnBroken | None = None, progress: bool = False
    ) -> Iterator[Results]:
        """Results a batch at a time, in level memory.

        A broken image raises `BrokenImageError`, unless `on_broken(index, error)` takes it.
        """
        source = as_source(images)
        for rows in self._run(self._indexed, source, on_broken=on_broken, progress=progress):
            paths = [path_of(source, index) for index in rows["index"].tolist()]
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
        require(self.task_name != NO_TASK, "this model has no head, so there is nothing to score")
        require(
            self.has_head,
            f"this model was trained for a task of your own, {self.task_name}, and code is never "
            "stored with a model: give that class again as the task",
        )
        task, folder = self._reader.with_beams(beams), os.fspath(images)

        def scores_on(data: str | Source, on_broken: OnBroken | None) -> dict[str, Any]:
            source = self._reader.open_labelled(data, folder, wrong_images, tfds_dir)
            rows = self._run(task.evaluate, source, on_broken=on_broken, progress=progress)
            return score(task, self.labels, rows)

        if isinstance(data, Source):
            return scores_on(data, on_broken)
        name = os.fspath(data)
        test_part = self._reader.test_part(name)
        scores = scores_on(test_part or name, on_broken)
        if not test_part and (splits := own_splits(task, self._meta, name, tfds_dir, folder)):
            scores["trained_on"] = len(splits.train)
            logger.warning("The model was trained on %d of these images.", len(splits.train))
            if splits.eval is not None:
                logger.warning('"held_out" has the scores of the other %d.', len(splits.eval))
                # Broken files have been reported above.
                scores["held_out"] = scores_on(splits.eval, lambda *_: None)
        return scores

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

    def require_classifier(self) -> None:
        name = self.task_name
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
            require(unset, f"{name} does not apply to a model of the task {self.task_name}")

    def _indexed(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        return {"index": batch["index"], **self.task.outputs(model, batch)}

    @functools.cached_property
    def _backbone(self) -> Skeleton[Backbone]:
        return backbone_skeleton(self.task, self.spec, self.dtype, self.input_size)


def _stacked(parts: list[Any], width: int) -> np.ndarray:
    return np.concatenate([np.empty((0, width), np.float32), *parts])
