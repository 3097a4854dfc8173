"""Scene graphs: set detection, and a predicate for pairs of the objects found."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from hindsight_jax.data.annotations import Annotated, Kind
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.boxes import PAIR_FEATURES
from hindsight_jax.models.detectors import RelationHead, SetDetector, take
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.tasks.annotated import Arrays, Describe, Wishes, covers, rounded
from hindsight_jax.tasks.box_losses import truth_in
from hindsight_jax.tasks.box_scoring import RANKS, GraphScorer
from hindsight_jax.tasks.detection import THRESHOLD
from hindsight_jax.tasks.scoring import Scorer
from hindsight_jax.tasks.set_detection import SetDetection, set_terms
from hindsight_jax.tasks.task import Batch, Labels, Term


class GraphHead(nnx.Module):
    def __init__(self, detector: SetDetector, relations: RelationHead, mirrors: list[int]) -> None:
        self.detector, self.relations, self.mirrors = detector, relations, tuple(mirrors)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SceneGraphs(SetDetection):
    """`infer` adds "relations" (subject, predicate, object), the likeliest whole triple first."""

    reads: ClassVar[Kind] = "graphs"

    # The commonest names are learned. These two are the usual choice for Visual Genome.
    most_classes: int = 150
    most_predicates: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "task", "most_classes", "most_predicates")

    def labels_of(self, source: Annotated, earlier: Labels | None) -> Labels:
        names = (thing.name for each in source.survey() for thing in each.things)
        classes = _commonest(names, self.most_classes)
        known = set(classes)
        used = (
            predicate
            for each in source.survey()
            for subject, predicate, target in each.relations
            if each.things[subject].name in known and each.things[target].name in known
        )
        predicates = _commonest(used, self.most_predicates)
        require(predicates, f"{source.annotation(0).where} and the rest have no relationships.")
        if (
            earlier
            and covers(earlier.classes, classes)
            and covers(earlier.tables["predicates"], predicates)
        ):
            classes, predicates = list(earlier.classes), earlier.tables["predicates"]
        labels = Labels(tuple(classes), tables={"predicates": predicates})
        return self.with_queries(labels, source, earlier)

    def predicates(self, labels: Labels) -> list[str]:
        return labels.tables.get("predicates", [""] * self.most_predicates)  # A plan may lack them.

    def head_flops(self, spec: EncoderSpec, labels: Labels) -> int:
        """Training pairs up the fullest image's objects, which are about half of the queries."""
        objects, width = self.query_count(labels) // 2, self.decoder_width
        each = 2 * width + objects * (PAIR_FEATURES + len(self.predicates(labels)))
        return super().head_flops(spec, labels) + 2 * objects * width * each

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> GraphHead:  # type: ignore[override]
        predicates = self.predicates(labels)
        relations = RelationHead(self.decoder_width, len(predicates), encoder.dtype, rngs)
        return GraphHead(super().build_head(encoder, labels, rngs), relations, mirrors(predicates))

    def head_losses(
        self, head: Any, graph: Graph, batch: Batch, smoothing: float
    ) -> dict[str, Term]:
        found, truth = head.detector(graph), truth_in(batch)
        terms, matches = set_terms(found, graph, truth, smoothing)
        logits = head.relations(take(found.vectors, matches), take(found.stages[-1].boxes, matches))
        holds, judged = relation_targets(batch, truth.wanted, head.mirrors)
        total = jnp.sum(optax.sigmoid_binary_cross_entropy(logits, holds) * judged, axis=(1, 2, 3))
        count = jnp.maximum(jnp.sum(holds * judged, axis=(1, 2, 3)), 1)
        return terms | {"relation": Term(total / count, count)}

    def infer(self, head: Any, graph: Graph, batch: Batch) -> Arrays:
        found = head.detector(graph)
        guesses = found.stages[-1]
        count = min(self.detections, guesses.presence.shape[1])
        scores, chosen = jax.lax.top_k(guesses.scores().max(-1), count)
        boxes = take(guesses.boxes, chosen)
        # A pair gets its one likeliest predicate: the field's "graph constraint".
        logits = jax.lax.collapse(head.relations(take(found.vectors, chosen), boxes), 1, 3)
        probabilities = jax.nn.sigmoid(logits.max(-1)) * (1 - jnp.eye(count)).ravel()
        ends = (scores[:, :, None] * scores[:, None]).reshape(probabilities.shape)
        pairs = jax.lax.top_k(ends * probabilities, min(max(RANKS), count**2))[1]
        triples = [pairs // count, take(logits.argmax(-1), pairs), pairs % count]
        return {
            "boxes": jnp.clip(boxes, 0, 1),
            "scores": scores,
            "classes": take(guesses.classes.argmax(-1), chosen),
            "relations": jnp.stack(triples, axis=-1),
            "relation_probabilities": take(probabilities, pairs),
        }

    def scorer(self, labels: Labels) -> Scorer:
        return GraphScorer(labels.classes, labels.tables["predicates"])

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores.get("recall_at_50", 0.0)

    def describer(self, labels: Labels, wishes: Wishes) -> Describe:
        objects, predicates = super().describer(labels, wishes), labels.tables["predicates"]
        least = THRESHOLD if wishes.threshold is None else wishes.threshold

        def describe(row: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
            (found,), triples = objects(row), row["relations"].tolist()
            relations = [
                {"subject": a, "predicate": predicates[n], "object": b, "probability": rounded(p)}
                for (a, n, b), p in zip(triples, row["relation_probabilities"], strict=True)
                if a != b and max(a, b) < len(found["objects"]) and p >= least
            ]
            return [found | {"relations": relations}]

        return describe


def mirrors(predicates: Sequence[str]) -> list[int]:
    """What each predicate becomes in a flipped image, or -1 if the data has no such predicate."""
    swap = {"left": "right", "right": "left"}
    names = (
        re.sub(r"(?<![a-z])(left|right)(?![a-z])", lambda m: swap[m[0]], p) for p in predicates
    )
    numbers = {name: number for number, name in enumerate(predicates)}
    return [numbers.get(name, -1) for name in names]


def relation_targets(
    batch: Batch, wanted: jax.Array, mirrored: Sequence[int]
) -> tuple[jax.Array, jax.Array]:
    """(B, M, M, predicates): which relations hold on the canvas, and of which that is known."""
    count, mirror = wanted.shape[1], jnp.array(mirrored)

    def table(relations: jax.Array) -> jax.Array:
        subject, predicate, target = relations.T
        return (
            jnp.zeros((count, count, len(mirror))).at[subject, target, predicate].max(subject >= 0)
        )

    holds = jax.vmap(table)(batch["relations"])
    flipped = (batch["region"][:, 0] > batch["region"][:, 2])[:, None, None, None]
    pairs = wanted[:, :, None] & wanted[:, None] & ~jnp.eye(count, dtype=bool)
    known = pairs[..., None] & (~flipped | (mirror >= 0))
    return jnp.where(flipped, holds[..., mirror], holds), known


def _commonest(names: Iterable[str], most: int) -> list[str]:
    counts = collections.Counter(names)
    return sorted(sorted(counts, key=lambda name: (-counts[name], name))[:most])
