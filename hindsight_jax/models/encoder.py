"""The HindSight encoder: from a batch of patches to a graph of node vectors."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models.aggregator import Aggregator, Candidates
from hindsight_jax.models.extractors import Extractors
from hindsight_jax.models.graph import GraphLayer
from hindsight_jax.models.layers import layer_norm, scaled
from hindsight_jax.models.position import PositionEncoding
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.models.vit_embedding import VitEmbedding
from hindsight_jax.patches.cutting import Patches, cut

_ADDITION = re.compile(
    r"encoder\.(extractors|aggregator|position|gates|layers\.\d+\.ffn\.queried)\."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Graph:
    nodes: jax.Array  # (B, P, d); zero in padding
    patches: Patches
    log_choice: jax.Array | None  # (B, P, k): log C before any query, if there is a choice
    token: jax.Array | None  # (B, d), with `class_token`
    attention: jax.Array | None  # (B, depth, P, P): the mean of the heads, if asked for


class Blanks(NamedTuple):
    """Patches known to hold nothing but the mask's fill."""

    which: jax.Array  # (B, P)
    fewest: int  # in any image


class Gates(nnx.Module):
    """Scales on what HindSight adds to a ViT. At zero, the encoder is that ViT exactly."""

    def __init__(self, spec: EncoderSpec) -> None:
        def gate() -> nnx.Param | None:
            return nnx.Param(jnp.zeros(spec.width)) if spec.is_vit else None

        self.features, self.position = gate(), gate()
        self.answers = nnx.List(gate() for _ in spec.querying_layers)


def is_addition(name: str) -> bool:
    """Whether a model's weight is one that a public ViT does not have."""
    return bool(_ADDITION.match(name))


class Encoder(nnx.Module):
    def __init__(
        self,
        spec: EncoderSpec,
        *,
        dtype: DTypeLike = jnp.float32,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        self.spec, self.dtype, self.remat = spec, jnp.dtype(dtype), remat
        if spec.is_vit:
            self.embedding = VitEmbedding(spec, self.dtype, rngs)
        if spec.additions:
            self.extractors = Extractors(spec, self.dtype, rngs)
            if spec.aggregates:
                self.aggregator = Aggregator(spec, self.dtype, rngs)
            self.position = PositionEncoding(spec, spec.width, self.dtype, rngs)
            self.gates = Gates(spec)
        if spec.class_token:
            self.token = nnx.Param(0.02 * jax.random.normal(rngs.params(), (spec.width,)))
        self.layers = nnx.List(
            GraphLayer(spec, index in spec.querying_layers, self.dtype, rngs)
            for index in range(spec.depth)
        )
        if spec.norm == "pre":
            self.final_norm = layer_norm(spec, spec.width, self.dtype, rngs)

    def cut(self, canvases: jax.Array, aspects: jax.Array) -> Patches:
        """Float (B, canvas, canvas, 3) images and their (B,) widths over heights, to patches."""
        return jax.vmap(functools.partial(cut, self.spec))(canvases, aspects)

    def __call__(
        self, patches: Patches, *, blanks: Blanks | None = None, attention: bool = False
    ) -> Graph:
        spec, valid = self.spec, patches.valid
        pixels = _zero_padding(patches.pixels, valid) if spec.padded else patches.pixels
        branches, log_choice = [], None
        if spec.is_vit:
            branches.append(self.embedding(pixels, _zero_padding(patches.boxes, valid), valid))
        if spec.additions:
            features = self._maybe_remat(lambda: self._extract(pixels, patches.level, blanks))()
            if spec.aggregates:
                candidates = self.aggregator.prepare(features)
                chosen, log_choice = self.aggregator(candidates)
            else:
                candidates, chosen = Candidates(features, features), features[:, :, 0]
            position = self.position(_zero_padding(patches.meta, valid))
            branches += scaled(chosen, self.gates.features), scaled(position, self.gates.position)
        x = functools.reduce(jnp.add, branches)

        tokens = int(spec.class_token)
        if tokens:
            token = jnp.broadcast_to(self.token[...].astype(x.dtype), (len(x), 1, spec.width))
            x = jnp.concatenate([token, x], axis=1)
        keys = jnp.pad(valid, ((0, 0), (tokens, 0)), constant_values=True) if spec.padded else None

        weights = []
        for index, layer in enumerate(self.layers):
            if attention:
                weights.append(layer.attention_weights(x, keys).mean(1)[:, tokens:, tokens:])
            ask = None
            if index in spec.querying_layers:
                ask = functools.partial(self._answer, candidates, spec.querying_layers.index(index))
            x = self._maybe_remat(functools.partial(layer, valid=keys, ask=ask))(x)
        if spec.norm == "pre":
            x = self.final_norm(x)
        return Graph(
            nodes=_zero_padding(x[:, tokens:], valid),
            patches=patches,
            log_choice=log_choice,
            token=x[:, 0] if tokens else None,
            attention=jnp.stack(weights, axis=1) if weights else None,
        )

    def _extract(self, pixels: jax.Array, level: jax.Array, blanks: Blanks | None) -> jax.Array:
        if self.spec.routing == "own_level":
            return self.extractors.by_own_level(pixels, level)
        if blanks is not None and blanks.fewest > 1:
            return self.extractors.skipping_blanks(pixels, *blanks)
        return self.extractors(pixels)

    def _answer(self, candidates: Candidates, turn: int, query: jax.Array) -> jax.Array:
        tokens = int(self.spec.class_token)  # a class token has no patch to ask about
        if self.spec.aggregates:
            answer = self.aggregator(candidates, query[:, tokens:], turn).features
        else:
            answer = candidates.features[:, :, 0]
        return jnp.pad(scaled(answer, self.gates.answers[turn]), ((0, 0), (tokens, 0), (0, 0)))

    def _maybe_remat(self, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
        return jax.checkpoint(function) if self.remat else function


def _zero_padding(values: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(valid, tuple(range(2, values.ndim))), values, 0)
