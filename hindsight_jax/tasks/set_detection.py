"""Set detection: each object is matched to one query, so nothing is left to suppress."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.data.annotations import Annotated
from hindsight_jax.data.targets import BoxTargets
from hindsight_jax.errors import require_at_least
from hindsight_jax.models.detectors import Found, SetDetector
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.tasks import box_losses
from hindsight_jax.tasks.annotated import Arrays
from hindsight_jax.tasks.box_losses import Truth
from hindsight_jax.tasks.detection import BoxTask, best_of
from hindsight_jax.tasks.task import Batch, Labels, Term

_LEAST_QUERIES = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetDetection(BoxTask):
    queries: int | None = None  # None is twice the objects of the fullest training image

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "task", "queries")

    def labels_of(self, source: Annotated, earlier: Labels | None) -> Labels:
        return self.with_queries(super().labels_of(source, earlier), source, earlier)

    def with_queries(self, labels: Labels, source: Annotated, earlier: Labels | None) -> Labels:
        fullest = BoxTargets.fullest_in(source, labels.classes)
        queries = max(2 * fullest, _LEAST_QUERIES)
        if earlier and earlier.classes == labels.classes and earlier.tables["queries"] >= fullest:
            queries = earlier.tables["queries"]
        return labels._replace(tables={**labels.tables, "queries": self.queries or queries})

    def room(self, labels: Labels) -> dict[str, int]:
        return super().room(labels) | {"queries": labels.tables["queries"]}

    def query_count(self, labels: Labels) -> int:
        return labels.tables.get("queries", self.queries or self.detections)  # A plan may lack it.

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> SetDetector:
        queries = self.query_count(labels)
        return SetDetector(encoder, self.decoder, queries, len(labels.classes), rngs)

    def head_flops(self, spec: EncoderSpec, labels: Labels) -> int:
        queries, width, depth = self.query_count(labels), self.decoder_width, self.decoder_depth
        ends = 2 * queries * width * (spec.width + width + depth * (5 + len(labels.classes)))
        return self.node_flops(spec, labels, 1) + self.layer_flops(spec, queries) + ends

    def head_losses(
        self, head: SetDetector, graph: Graph, batch: Batch, smoothing: float
    ) -> dict[str, Term]:
        return set_terms(head(graph), graph, box_losses.truth_in(batch), smoothing)[0]

    def infer(self, head: SetDetector, graph: Graph, batch: Batch) -> Arrays:
        return best_of(head(graph).stages[-1], self.detections)


def set_terms(
    found: Found, graph: Graph, truth: Truth, smoothing: float
) -> tuple[dict[str, Term], jax.Array]:
    """The nodes' losses and the mean of the layers', and each object's query in the last layer."""

    def losses(guesses: box_losses.Guesses) -> tuple[dict[str, jax.Array], jax.Array]:
        matches = box_losses.match(guesses, truth)
        owners = box_losses.owners_of(matches, guesses.presence.shape[1])
        return box_losses.guess_losses(guesses, truth, owners, owners >= 0, smoothing), matches

    sums, matches = jax.vmap(losses)(jax.tree.map(lambda *x: jnp.stack(x), *found.stages))
    terms = box_losses.per_object({name: each.mean(0) for name, each in sums.items()}, truth)
    nodes = box_losses.node_terms(found.proposals, graph, truth, smoothing, one_each=True)
    return terms | {f"node_{name}": term for name, term in nodes.items()}, matches[-1]
