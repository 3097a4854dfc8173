"""What goes on inside a model for one image."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from hindsight_jax.data.augment import to_canvas
from hindsight_jax.errors import require
from hindsight_jax.models.encoder import Graph
from hindsight_jax.models.model import Model
from hindsight_jax.models.readouts import place_nodes, reads_token
from hindsight_jax.patches.cutting import PATCH_FIELDS, Patches
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.tasks.pretraining import Pretraining
from hindsight_jax.tasks.scoring import Rows
from hindsight_jax.tasks.task import Batch, Task

MOST_ATTENTION_WEIGHTS = 2**29  # 2 GiB


@dataclasses.dataclass(frozen=True)
class ImageGraph:
    """NumPy arrays with a row for each of the P patches; `patches.valid` marks the real ones."""

    nodes: np.ndarray  # (P, width)
    patches: Patches
    attention: np.ndarray  # (depth, P, P): row i is what node i reads, as the mean of the heads
    extractor_weights: np.ndarray  # (P, extractors), before any graph query; rows sum to 1
    embedding: np.ndarray  # (width,)
    probabilities: np.ndarray | None = None  # (classes,)
    # (P,): each node's term of the likeliest class's logit. A class token has no such terms.
    class_shares: np.ndarray | None = None
    pooling_weights: np.ndarray | None = None  # (maps, P), of a learned readout; rows sum to 1

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        first = {name: values[0] for name, values in rows.items()}
        patches = Patches(**{name: first.pop(f"patches.{name}") for name in PATCH_FIELDS})
        return cls(patches=patches, **first)


class Views(NamedTuple):
    original: np.ndarray  # uint8 (n, canvas, canvas, 3), as are the next two
    masked: np.ndarray
    reconstruction: np.ndarray
    aspect: np.ndarray  # (n,): each original's width over height


def look_inside(task: Task, model: Model, batch: Batch) -> dict[str, jax.Array]:
    spec = model.encoder.spec
    require(
        spec.depth * spec.node_count**2 <= MOST_ATTENTION_WEIGHTS,
        f"the attention of {spec.node_count} nodes in {spec.depth} layers is more than the limit "
        f"of {MOST_ATTENTION_WEIGHTS:,} weights: load the model with fewer levels or splits",
    )
    patches = model.encoder.cut(to_canvas(batch["image"], spec.canvas), batch["aspect"])
    graph = model.encoder(patches, attention=True)
    count, valid = spec.node_count, patches.valid
    attention = graph.attention
    if attention is None:  # no layers
        attention = jnp.zeros((len(valid), 0, count, count))
    if graph.log_choice is None:
        chosen = jax.nn.one_hot(jnp.minimum(patches.level, spec.extractors) - 1, spec.extractors)
    else:
        chosen = jnp.exp(graph.log_choice)
    outputs = {
        "nodes": graph.nodes.astype(jnp.float32),
        "attention": attention * valid[:, None, :, None],
        "extractor_weights": chosen * valid[..., None],
        "embedding": task.embed(model, graph),
        **{f"patches.{name}": getattr(patches, name) for name in PATCH_FIELDS},
    }
    if task.readout == "pooling":
        placed = place_nodes(spec, graph)
        outputs["pooling_weights"] = model.head.readout.weights(placed.places, placed.prior)
    if isinstance(task, Classification):
        outputs["probabilities"] = model.head.probabilities(model.head(outputs["embedding"]))
        if not reads_token(task.readout, spec):
            outputs["class_shares"] = _class_shares(task, model, graph)
    return outputs


def _class_shares(task: Task, model: Model, graph: Graph) -> jax.Array:
    """The readout and the head are linear, so a logit is its bias plus one term a node."""

    def winning_logits(embeddings: jax.Array) -> jax.Array:
        logits = model.head(embeddings)
        # A softmax sees only differences, so its logits count from their mean.
        return jnp.sum(logits.max(-1) - (0 if model.head.multilabel else logits.mean(-1)))

    nodes = graph.nodes.astype(jnp.float32)
    embeddings, pull_back = jax.vjp(
        lambda nodes: task.embed(model, dataclasses.replace(graph, nodes=nodes)), nodes
    )
    slopes = jax.grad(winning_logits)(embeddings)
    # Each map's weights sum to 1, so the features' mean is shared out among the nodes by them.
    (by_node,), (offsets,) = pull_back(slopes), pull_back(slopes * model.head.feature_mean[...])
    return jnp.sum(by_node * nodes - offsets, -1)


def reconstruct(task: Task, model: Model, batch: Batch) -> dict[str, jax.Array]:
    assert isinstance(task, Pretraining)
    views = task.views(model, batch)
    pictures = {name: jnp.round(255 * view).astype(jnp.uint8) for name, view in views.items()}
    return {**pictures, "aspect": batch["aspect"]}
