"""Heads that find objects, and the relations between them."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models import boxes as geometry
from hindsight_jax.models.decoder import DecoderLayer, DecoderSize
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.layers import layer_norm
from hindsight_jax.models.position import periodic

# A node makes two guesses, from its patch at these scales, so that it can hold a whole and a part.
ANCHOR_SCALES = (0.75, 1.75)
_RARE = -3.0  # the first logit of a presence or a relation
_SMALL = nnx.initializers.normal(0.01)


class Guesses(NamedTuple):
    boxes: jax.Array  # (B, N, 4), as fractions of the canvas
    presence: jax.Array  # (B, N): the logit of how well the box fits some object
    classes: jax.Array  # (B, N, classes): logits

    def scores(self) -> jax.Array:
        return jax.nn.sigmoid(self.presence)[..., None] * jax.nn.softmax(self.classes)

    def changed(self, change: jax.Array) -> "Guesses":
        """By (B, N, 5 + classes) outputs of a network."""
        change = change.astype(jnp.float32)
        boxes = geometry.shifted(self.boxes, change[..., :4])
        return Guesses(boxes, self.presence + change[..., 4], self.classes + change[..., 5:])


def take(values: jax.Array, chosen: jax.Array) -> jax.Array:
    """Rows (B, K) of each image's (B, N, ...)."""
    return jax.vmap(lambda rows, own: rows[own])(values, chosen)


def anchors_of(graph: Graph) -> tuple[jax.Array, jax.Array]:
    """(B, 2P, 4) boxes, node by node, and which are valid."""
    valid, count = graph.patches.valid, len(ANCHOR_SCALES)
    patches = jnp.where(valid[..., None], graph.patches.boxes, jnp.array([0.0, 0.0, 1.0, 1.0]))
    patches = patches.repeat(count, axis=1)
    scales = jnp.tile(jnp.array(ANCHOR_SCALES), valid.shape[1])[:, None]
    anchors = geometry.around(geometry.centres(patches), scales * geometry.sides(patches))
    return anchors, valid.repeat(count, axis=1)


def node_widths(inputs: int, width: int, depth: int, classes: int) -> list[int]:
    """Of a `NodeDetector`, from its input to its output."""
    return [inputs, *[2 * width] * depth, len(ANCHOR_SCALES) * (5 + classes)]


class NodeDetector(nnx.Module):
    """Each node's own guesses, relative to its patch."""

    def __init__(
        self, encoder: Encoder, width: int, depth: int, classes: int, rngs: nnx.Rngs
    ) -> None:
        linear = functools.partial(nnx.Linear, dtype=encoder.dtype, rngs=rngs)
        *widths, outputs = node_widths(encoder.spec.width, width, depth, classes)
        self.hidden = nnx.List(itertools.starmap(linear, itertools.pairwise(widths)))
        # Neighbouring pixels of a large canvas are the same number in bfloat16.
        self.output = nnx.Linear(widths[-1], outputs, kernel_init=_SMALL, rngs=rngs)

    def __call__(self, graph: Graph) -> Guesses:
        x = graph.nodes
        for layer in self.hidden:
            x = jax.nn.relu(layer(x))
        anchors, valid = anchors_of(graph)
        start = Guesses(anchors, jnp.where(valid, _RARE, -1e4), jnp.zeros(()))
        return start.changed(self.output(x).reshape(*valid.shape, -1))


class Found(NamedTuple):
    proposals: Guesses  # the nodes'
    stages: list[Guesses]  # the queries', after each layer
    vectors: jax.Array  # (B, queries, width)


class SetDetector(nnx.Module):
    """Learned queries, of which the i-th starts at the nodes' i-th most confident guess.

    From nowhere in particular, queries take many times as long to learn. For the same reason,
    attention has a learned bias by how the two boxes lie to each other.
    """

    def __init__(
        self, encoder: Encoder, size: DecoderSize, queries: int, classes: int, rngs: nnx.Rngs
    ) -> None:
        spec, dtype, (width, depth, heads) = encoder.spec, encoder.dtype, size
        self.remat = encoder.remat
        self.proposer = NodeDetector(encoder, width, 1, classes, rngs)
        self.queries = nnx.Param(0.3 * jax.random.normal(rngs.params(), (queries, width)))
        self.start = nnx.Linear(spec.width + width + 1, width, dtype=dtype, rngs=rngs)
        self.layers = nnx.List(DecoderLayer(encoder, width, heads, rngs) for _ in range(depth))
        # Before any learning, a query attends to the queries and the patches that it overlaps.
        overlap = jnp.zeros((geometry.PAIR_FEATURES, heads)).at[:3].set(jnp.linspace(0, 1, heads))
        self.pair_weights = nnx.Param(jnp.tile(overlap, (depth, 2, 1, 1)))
        self.final_norm = layer_norm(spec, width, dtype, rngs)
        self.output = nnx.Linear(width, 5 + classes, kernel_init=_SMALL, rngs=rngs)

    def __call__(self, graph: Graph) -> Found:
        proposals, (queries, width) = self.proposer(graph), self.queries.shape
        # With more queries than guesses, the ranking starts again.
        ranks = jnp.arange(queries) % anchors_of(graph)[1].sum(1, keepdims=True)
        chosen = take(jnp.argsort(-jax.lax.stop_gradient(proposals.presence), axis=1), ranks)
        boxes, presence, classes = (take(values, chosen) for values in proposals)
        guesses = Guesses(*jax.lax.stop_gradient((boxes, presence)), classes)
        size = jnp.log(geometry.area(guesses.boxes) + 1e-8)[..., None] / 4
        meta = jnp.concatenate([2 * geometry.centres(guesses.boxes) - 1, size], axis=-1)
        parts = [
            take(graph.nodes, chosen // len(ANCHOR_SCALES)),
            periodic(meta, width, 10.0, spread=True),
            guesses.presence[..., None],
        ]
        x = self.start(jnp.concatenate(parts, axis=-1))
        x += self.queries[...].astype(x.dtype)

        stages = []
        for layer, weights in zip(self.layers, self.pair_weights[...], strict=True):
            attend = functools.partial(_attend, layer, graph)
            x = (jax.checkpoint(attend) if self.remat else attend)(x, guesses.boxes, weights)
            vectors = self.final_norm(x)
            stages.append(guesses.changed(self.output(vectors)))
            guesses = guesses._replace(boxes=jax.lax.stop_gradient(stages[-1].boxes))
        return Found(proposals, stages, vectors)


def _attend(
    layer: DecoderLayer, graph: Graph, x: jax.Array, boxes: jax.Array, weights: jax.Array
) -> jax.Array:
    own_bias, graph_bias = (
        jnp.einsum("btsf,fh->bhts", geometry.pair_features(boxes, others), weight)
        for others, weight in zip((boxes, graph.patches.boxes), weights, strict=True)
    )
    return layer(x, None, graph, own_bias, graph_bias)


class RelationHead(nnx.Module):
    def __init__(self, width: int, predicates: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        linear = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.subject, self.object = linear(width, width), linear(width, width)
        self.geometry = linear(geometry.PAIR_FEATURES, width)
        self.output = linear(width, predicates, kernel_init=_SMALL)

    def __call__(self, vectors: jax.Array, boxes: jax.Array) -> jax.Array:
        """(B, N, width) and (B, N, 4) to logits: (B, subject, object, predicate)."""
        boxes = jax.lax.stop_gradient(boxes)
        x = self.subject(vectors)[:, :, None] + self.object(vectors)[:, None]
        x += self.geometry(geometry.pair_features(boxes, boxes))
        return self.output(jax.nn.relu(x)).astype(jnp.float32) + _RARE
