"""Detection: the nodes of a fitting level give boxes and classes, and repeats are suppressed."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hindsight_jax.data.annotations import Annotated, Kind
from hindsight_jax.data.source import Source
from hindsight_jax.data.targets import BoxTargets
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.boxes import suppress
from hindsight_jax.models.detectors import Guesses, NodeDetector, node_widths, take
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.tasks.annotated import AnnotatedTask, Arrays, Describe, Wishes, covers, rounded
from hindsight_jax.tasks.box_losses import node_terms, truth_in
from hindsight_jax.tasks.box_scoring import BoxScorer, in_pixels
from hindsight_jax.tasks.scoring import Scorer
from hindsight_jax.tasks.task import Batch, Labels, Term

logger = logging.getLogger(__name__)

THRESHOLD = 0.3  # the least score that `predict` reports, unless it is told another
_CANDIDATES = 10  # for each detection, before suppression


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxTask(AnnotatedTask):
    """`infer` gives "boxes" as fractions, "scores" (the highest first; 0 pads) and "classes"."""

    reads: ClassVar[Kind] = "boxes"
    truth: ClassVar[tuple[str, ...]] = ("boxes", "classes", "crowd", "areas", "relations")

    detections: int = 100  # the most in an image

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "task", "detections")

    def labels_of(self, source: Annotated, earlier: Labels | None) -> Labels:
        known = earlier is not None and covers(earlier.classes, source.classes)
        return Labels(earlier.classes if earlier and known else source.classes)

    def targets(self, source: Annotated, labels: Labels, strict: bool = False) -> BoxTargets:
        targets = BoxTargets(source, labels.classes, labels.tables.get("predicates"))
        field, most = min(self.room(labels).items(), key=lambda setting: setting[1])
        if targets.most_objects > most:
            excess = (
                f"{targets.fullest} has {targets.most_objects:,} objects, more than a model can "
                f"report with task.{field}={most}."
            )
            require(not strict, f"{excess} Raise it.")
            logger.warning("%s The rest count as missed.", excess)
        return targets

    def with_targets(self, source: Source, labels: Labels) -> Source:
        assert isinstance(source, Annotated)
        return self.targets(source, labels, strict=True)

    def room(self, labels: Labels) -> dict[str, int]:
        """The settings that limit the objects in an image."""
        return {"detections": self.detections}

    def node_flops(self, spec: EncoderSpec, labels: Labels, depth: int) -> int:
        widths = node_widths(spec.width, self.decoder_width, depth, len(labels.classes))
        return 2 * spec.node_count * sum(map(math.prod, itertools.pairwise(widths)))

    def scorer(self, labels: Labels) -> Scorer:
        return BoxScorer(labels.classes)

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores.get("ap", 0.0)

    def describer(self, labels: Labels, wishes: Wishes) -> Describe:
        require(wishes.top_k == 1, "a detector has no top-k: it takes a threshold")
        threshold = THRESHOLD if wishes.threshold is None else wishes.threshold

        def describe(row: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
            (height, width), scores = row["size"].tolist(), row["scores"]
            count = np.sum((scores >= threshold) & (scores > 0))
            boxes = rounded(in_pixels(row["boxes"][:count], row["size"]), 1)
            objects = [
                {"label": labels.classes[number], "score": rounded(score), "box": box}
                for number, score, box in zip(row["classes"], scores, boxes, strict=False)
            ]
            return [{"width": width, "height": height, "objects": objects}]

        return describe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Detection(BoxTask):
    decoder_depth: int = 2
    most_overlap: float = 0.5  # above this IoU, the weaker of two boxes of a class is a repeat

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.most_overlap <= 1, "task.most_overlap must be from 0 to 1")

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> NodeDetector:
        classes = len(labels.classes)
        return NodeDetector(encoder, self.decoder_width, self.decoder_depth, classes, rngs)

    def head_flops(self, spec: EncoderSpec, labels: Labels) -> int:
        return self.node_flops(spec, labels, self.decoder_depth)

    def head_losses(
        self, head: NodeDetector, graph: Graph, batch: Batch, smoothing: float
    ) -> dict[str, Term]:
        guesses, objects = head(graph), batch["classes"].shape[1]
        if objects > guesses.presence.shape[1]:  # shapes, so this is said as the step compiles
            logger.warning(
                "An image has %d objects, and the nodes make only %d guesses, so some objects are "
                "not learned. Raise model.levels.",
                *(objects, guesses.presence.shape[1]),
            )
        return node_terms(guesses, graph, truth_in(batch), smoothing)

    def infer(self, head: NodeDetector, graph: Graph, batch: Batch) -> Arrays:
        found = best_of(head(graph), _CANDIDATES * self.detections)
        count = min(self.detections, found["scores"].shape[1])
        each = functools.partial(suppress, most_overlap=self.most_overlap, count=count)
        kept, scores = jax.vmap(each)(found["boxes"], found["scores"], found["classes"])
        return {name: take(values, kept) for name, values in found.items()} | {"scores": scores}


def best_of(guesses: Guesses, count: int) -> Arrays:
    """The likeliest pairs of a box and a class."""
    scores = guesses.scores()
    flat = scores.reshape(len(scores), -1)
    best, pairs = jax.lax.top_k(flat, min(count, flat.shape[1]))
    chosen, classes = jnp.divmod(pairs, scores.shape[-1])
    return {
        "boxes": jnp.clip(take(guesses.boxes, chosen), 0, 1),
        "scores": best,
        "classes": classes,
    }
