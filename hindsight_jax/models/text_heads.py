"""Heads that read or write text. Tokens are (B, N, T): N texts an image, padded with -1."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hindsight_jax.models.attention import Memory
from hindsight_jax.models.decoder import UNSEEN, DecoderLayer, DecoderSize
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.layers import layer_norm
from hindsight_jax.models.search import Beams, beam_search

_LONGEST_WAVE = 1000.0


class TextHead(nnx.Module):
    """`end`, the last token, closes each text. No shape depends on a text's length."""

    def __init__(
        self, encoder: Encoder, size: DecoderSize, end: int, outputs: int, rngs: nnx.Rngs
    ) -> None:
        self.size, self.end, self.dtype, self.remat = size, end, encoder.dtype, encoder.remat
        self.embedding = nnx.Param(0.5 * jax.random.normal(rngs.params(), (end + 1, size.width)))
        self.layers = nnx.List(
            DecoderLayer(encoder, size.width, size.heads, rngs) for _ in range(size.depth)
        )
        self.final_norm = layer_norm(encoder.spec, size.width, self.dtype, rngs)
        small = nnx.initializers.normal(0.02)
        self.logits = nnx.Linear(
            size.width, outputs, kernel_init=small, dtype=self.dtype, rngs=rngs
        )

    def _embed(self, tokens: jax.Array, places: jax.Array) -> jax.Array:
        rates = _LONGEST_WAVE ** -np.linspace(0, 1, self.size.width // 2, dtype=np.float32)
        angles = places[..., None] * rates
        position = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
        return (self.embedding[...][tokens] + 0.5 * position).astype(self.dtype)

    def _decode(self, graph: Graph, tokens: jax.Array, bias: jax.Array) -> jax.Array:
        """(B, N, T, width). `bias` says which tokens of its own text each one reads."""
        length = tokens.shape[-1]
        x = self._embed(tokens.reshape(-1, length), jnp.arange(length))
        for layer in self.layers:
            apply = functools.partial(layer, valid=None, graph=graph, own_bias=bias)
            x = (jax.checkpoint(apply) if self.remat else apply)(x)
        return x.reshape(*tokens.shape, -1)

    def _logits(self, x: jax.Array) -> jax.Array:
        return self.logits(self.final_norm(x)).astype(jnp.float32)


class Answerer(TextHead):
    def __call__(self, graph: Graph, tokens: jax.Array) -> jax.Array:
        """(B, N, answers) logits, from the mean of each question's tokens."""
        real = tokens >= 0
        bias = jnp.where(real, 0, UNSEEN).reshape(-1, 1, 1, tokens.shape[-1])
        x = jnp.where(real[..., None], self._decode(graph, tokens, bias), 0)
        return self._logits(x.sum(2) / jnp.maximum(real.sum(2, keepdims=True), 1))


class Captioner(TextHead):
    def __call__(self, graph: Graph, tokens: jax.Array) -> jax.Array:
        """(B, N, T, vocabulary): the logits of each token, given those before it."""
        before = jnp.pad(tokens[..., :-1], ((0, 0), (0, 0), (1, 0)), constant_values=self.end)
        causal = jnp.where(jnp.tri(tokens.shape[-1], dtype=bool), 0, UNSEEN)
        return self._logits(self._decode(graph, before, causal))

    def write(self, graph: Graph, beams: int, length: int) -> Beams:
        """Each token costs one row of each layer: the nodes' and the past's keys are kept."""
        nodes = [layer.graph_attention.memorise(graph.nodes) for layer in self.layers]
        images, (width, _, heads) = len(graph.nodes), self.size
        empty = jnp.zeros((images * beams, length, heads, width // heads), self.dtype)

        def step(
            tokens: jax.Array, place: jax.Array, cache: list[Memory]
        ) -> tuple[jax.Array, list[Memory]]:
            x, updated = self._embed(tokens[:, None], place), []
            for layer, past, memory in zip(self.layers, cache, nodes, strict=True):
                x, past = layer.step(x, place, past, memory, graph.patches.valid)
                updated.append(past)
            return jax.nn.log_softmax(self._logits(x[:, 0])), updated

        cache = [Memory(empty, empty) for _ in self.layers]
        return beam_search(step, cache, images, beams, length, self.end)
