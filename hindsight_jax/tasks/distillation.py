"""Distillation: on images without labels, a student learns to give a frozen teacher's features."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.data.augment import mix, to_canvas
from hindsight_jax.data.config import Augmentation
from hindsight_jax.data.splits import Splits
from hindsight_jax.errors import UserError, require, require_at_least
from hindsight_jax.models.boxes import intersection
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.model import Model
from hindsight_jax.models.readouts import read_out
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.patches.cutting import PATCH_FIELDS, Patches
from hindsight_jax.storage.description import Description
from hindsight_jax.storage.stored import StoredModel, open_model
from hindsight_jax.tasks.scoring import NeighbourScorer, Scorer
from hindsight_jax.tasks.task import (
    Batch,
    Labels,
    Phase,
    Task,
    Term,
    distorted_canvases,
    example_keys,
)


class Projections(nnx.Module):
    """From the student's vectors to the teacher's. Of equal width, it must give them itself."""

    def __init__(self, image_width: int, node_width: int, teacher_width: int, rngs: nnx.Rngs):
        def projection(width: int) -> Callable[[jax.Array], jax.Array]:
            if width == teacher_width:
                return nnx.identity
            return nnx.Linear(width, teacher_width, rngs=rngs)

        self.image, self.nodes = projection(image_width), projection(node_width)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distillation(Task):
    """The trainer puts the teacher's encoder in `model.teacher`. A loaded model has none."""

    labelled: ClassVar[bool] = False
    path_fields: ClassVar[tuple[str, ...]] = ("teacher",)

    teacher: str = ""
    node_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "task", "node_weight")

    @functools.cached_property
    def stored_teacher(self) -> StoredModel:
        require(
            self.teacher,
            "set task.teacher to public weights, a run or an export, as in "
            "--config.task.teacher=facebook/dinov2-small",
        )
        try:
            return open_model(self.teacher)
        except UserError as error:
            raise UserError(f"task.teacher: {error}") from error

    def input_canvas(self, spec: EncoderSpec) -> int:
        return max(spec.canvas, self.stored_teacher.description.spec().canvas)

    def labels(self, splits: Splits, init: Description | None) -> Labels:
        return Labels(tables={"teacher": self.teacher_table()})

    def check_labels(self, labels: Labels) -> None:
        """A teacher that is a run may have trained on since the student began."""
        old, new = labels.tables["teacher"], self.teacher_table()
        changes = [f"{n} was {old.get(n)} and is now {new[n]}" for n in new if old.get(n) != new[n]]
        require(
            not changes,
            f"the teacher {self.teacher} has changed since this run began: {'; '.join(changes)}",
        )

    def teacher_table(self) -> dict[str, Any]:
        """What the student keeps of its teacher: enough to build its head, and to see a change."""
        description = self.stored_teacher.description
        return {"step": description.step, **description.encoder}

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> Projections:
        teacher, spec = labels.tables.get("teacher") or self.teacher_table(), encoder.spec
        return Projections(self.embedding_width(spec), spec.width, teacher["width"], rngs)

    def phases(self, steps: int) -> list[Phase]:
        return [Phase(steps, remembers=True)]

    def remember(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, jax.Array]:
        """The student's patches, and what the teacher makes of the same view of the image."""
        views = _views(batch, augment)
        teacher: Encoder = model.teacher  # type: ignore[attr-defined]
        patches, taught = (
            encoder.cut(to_canvas(views, encoder.spec.canvas), batch["aspect"])
            for encoder in (model.encoder, teacher)
        )
        graph = teacher(taught)
        remembered = {f"patches.{name}": getattr(patches, name) for name in PATCH_FIELDS}
        return remembered | {
            "patches.pixels": patches.pixels.astype(jnp.float16),
            "image_target": read_out("auto", teacher.spec, graph),
            "node_targets": _unit(features_within(patches.boxes, graph)).astype(jnp.float16),
        }

    def losses(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        graph = self._student_graph(model, batch)
        return self._distances(model, batch, graph) | self.choice_terms(model.encoder.spec, graph)

    def evaluate(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        outputs, labelled = {}, "label" in batch and batch["label"].ndim == 1
        if hasattr(model, "teacher"):
            remembered = self.remember(model, batch, Augmentation())
            graph = self._student_graph(model, remembered)
            terms = self._distances(model, remembered, graph)
            outputs = {name: term.value for name, term in terms.items()}
            outputs["loss"] = jnp.asarray(sum(term.scale * term.value for term in terms.values()))
        else:
            require(
                labelled,
                "a distilled model is stored without its teacher, so it is scored by nearest "
                "neighbours: give images in one folder for each class",
            )
            graph = self.encode(model, batch)
        return outputs | ({"embedding": self.embed(model, graph)} if labelled else {})

    def scorer(self, labels: Labels) -> Scorer:
        return NeighbourScorer()

    def _student_graph(self, model: Model, remembered: Batch) -> Graph:
        fields = {name: remembered[f"patches.{name}"] for name in PATCH_FIELDS}
        return model.encoder(Patches(**fields | {"pixels": fields["pixels"].astype(jnp.float32)}))

    def _distances(self, model: Model, remembered: Batch, graph: Graph) -> dict[str, Term]:
        image = _distance(model.head.image(self.embed(model, graph)), remembered["image_target"])
        nodes = _distance(model.head.nodes(graph.nodes), remembered["node_targets"])
        return {
            "image_distance": Term(image),
            "node_distance": Term(nodes.mean(1, where=graph.patches.valid), scale=self.node_weight),
        }


def features_within(boxes: jax.Array, graph: Graph) -> jax.Array:
    """(B, P, d): for each of the (B, P, 4) boxes, the graph's leaves averaged by overlap."""
    theirs = graph.patches
    is_parent = jnp.any(theirs.parent[:, None] == jnp.arange(theirs.parent.shape[1])[:, None], -1)
    overlaps = intersection(boxes[:, :, None], theirs.boxes[:, None])
    overlaps *= (theirs.valid & ~is_parent)[:, None]
    overlaps /= jnp.maximum(overlaps.sum(-1, keepdims=True), 1e-20)
    return overlaps @ graph.nodes.astype(jnp.float32)


def _views(batch: Batch, augment: Augmentation) -> jax.Array:
    """Augmented, from 0 to 255, at the size that the host sent. Both models' canvases are of it."""
    views = distorted_canvases(batch, batch["image"].shape[1], augment)
    no_labels = jnp.zeros((len(views), 1))
    return 255 * mix(example_keys(batch, 1), views, no_labels, batch["valid"], augment)[0]


def _unit(vectors: jax.Array) -> jax.Array:
    vectors = vectors.astype(jnp.float32)
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12)


def _distance(vectors: jax.Array, targets: jax.Array) -> jax.Array:
    """One minus the cosine."""
    return 1 - jnp.sum(_unit(vectors) * _unit(targets), axis=-1)
