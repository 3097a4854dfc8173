"""From a graph to one vector an image."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hindsight_jax.errors import require, require_choice
from hindsight_jax.models.encoder import Graph
from hindsight_jax.models.pooling import WeightedPooling, gaussian_maps
from hindsight_jax.models.spec import EncoderSpec

READOUTS = ("auto", "level_mean", "root", "class_token", "token_and_mean", "pooling")
_WITH_TOKEN = ("class_token", "token_and_mean")
# Points of a pooling map along the area coverage A, down and across. No layout changes them.
_MAP_GRID = (5, 8, 8)


class Placed(NamedTuple):
    """All that learned pooling reads of a graph."""

    nodes: jax.Array  # (B, P, d)
    places: jax.Array  # (B, P, 3), in the maps' grid
    prior: jax.Array  # (B, P): the weights of `level_mean`


def resolve_readout(name: str, spec: EncoderSpec) -> str:
    if name != "auto":
        return name
    return "class_token" if spec.class_token else "level_mean"


def check_readout(name: str, spec: EncoderSpec) -> None:
    require_choice("task.readout", name, READOUTS)
    require(
        name not in _WITH_TOKEN or spec.class_token,
        f"task.readout={name} needs an encoder with model.class_token=True",
    )
    require(
        name != "root" or spec.splits is None or spec.parents,
        "task.readout=root needs model.parents=True",
    )


def reads_token(name: str, spec: EncoderSpec) -> bool:
    return resolve_readout(name, spec) in _WITH_TOKEN


def readout_width(name: str, spec: EncoderSpec, maps: int) -> int:
    return spec.width * {"token_and_mean": 2, "pooling": maps}.get(name, 1)


def graph_pooling(maps: int) -> WeightedPooling:
    """Each map starts on its own part of the image, the same at every level."""
    bells = gaussian_maps(maps, _MAP_GRID[1:])
    return WeightedPooling(np.repeat(bells[:, None], _MAP_GRID[0], axis=1), softmax=True)


def level_members(spec: EncoderSpec, graph: Graph) -> jax.Array:
    """(B, P, levels kept): whether each node is a valid one of each level."""
    patches = graph.patches
    return (patches.level[..., None] == jnp.array(spec.kept_levels)) & patches.valid[..., None]


def place_nodes(spec: EncoderSpec, graph: Graph) -> Placed:
    boxes, area = graph.patches.boxes, graph.patches.meta[..., 2]
    x, y = jnp.unstack((boxes[..., :2] + boxes[..., 2:]) / 2, axis=-1)
    valid = graph.patches.valid[..., None]
    places = jnp.where(valid, jnp.stack([(1 - area) / 2, y, x], -1), 0)
    return Placed(graph.nodes, places, _level_weights(spec, graph))


def pool_nodes(pooling: WeightedPooling, placed: Placed) -> jax.Array:
    """(B, maps * d), float32."""
    weights = pooling.weights(placed.places, placed.prior)
    return jax.lax.collapse(pooling(placed.nodes.astype(jnp.float32), weights), 1)


def read_out(
    name: str, spec: EncoderSpec, graph: Graph, pooling: WeightedPooling | None = None
) -> jax.Array:
    """(B, `readout_width`), float32."""
    name = resolve_readout(name, spec)
    if name == "pooling":
        assert pooling is not None
        return pool_nodes(pooling, place_nodes(spec, graph))
    nodes = graph.nodes.astype(jnp.float32)
    if name == "root":
        return nodes[:, : spec.root_count].mean(1)
    mean = jnp.sum(_level_weights(spec, graph)[..., None] * nodes, axis=1)
    if name == "level_mean":
        return mean
    assert graph.token is not None
    token = graph.token.astype(jnp.float32)
    return token if name == "class_token" else jnp.concatenate([token, mean], -1)


def _level_weights(spec: EncoderSpec, graph: Graph) -> jax.Array:
    """A plain mean would be three quarters finest level, so each level present counts the same."""
    members = level_members(spec, graph)
    counts = members.sum(1, keepdims=True)
    return jnp.sum(members / jnp.maximum(counts, 1), axis=-1) / (counts > 0).sum(-1)
