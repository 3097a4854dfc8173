"""A transformer decoder whose queries attend to each other and to the graph."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.errors import require
from hindsight_jax.models.attention import Attention, Memory
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.layers import FeedForward, layer_norm

UNSEEN = -1e30  # the attention bias of what must not be read


class DecoderSize(NamedTuple):
    width: int
    depth: int
    heads: int

    def check(self) -> None:
        for name, value in self._asdict().items():
            require(value >= 1, f"task.decoder_{name} must be at least 1, not {value}")
        require(
            self.width % 8 == 0 and self.width % self.heads == 0,
            f"task.decoder_width ({self.width}) must divide by 8 and by "
            f"task.decoder_heads ({self.heads})",
        )


class DecoderLayer(nnx.Module):
    def __init__(self, encoder: Encoder, width: int, heads: int, rngs: nnx.Rngs) -> None:
        spec, dtype = encoder.spec, encoder.dtype
        self.attention_norm = layer_norm(spec, width, dtype, rngs)
        self.attention = Attention(width, width, heads, dtype, rngs)
        self.graph_norm = layer_norm(spec, width, dtype, rngs)
        self.graph_attention = Attention(width, spec.width, heads, dtype, rngs)
        self.ffn_norm = layer_norm(spec, width, dtype, rngs)
        self.ffn = FeedForward(width, 4 * width, spec.activation, dtype, rngs)

    def __call__(
        self,
        x: jax.Array,
        valid: jax.Array | None,
        graph: Graph,
        own_bias: jax.Array | None = None,
        graph_bias: jax.Array | None = None,
    ) -> jax.Array:
        """x is (B * N, T, d): each of the B images may have N sequences, which stay apart."""
        normed = self.attention_norm(x)
        x += self.attention(normed, normed, valid, own_bias)
        nodes = self.graph_attention.memorise(graph.nodes)
        return self._read_graph(x, nodes, graph.patches.valid, graph_bias)

    def step(
        self, x: jax.Array, place: jax.Array, past: Memory, nodes: Memory, valid: jax.Array
    ) -> tuple[jax.Array, Memory]:
        """One more row of each sequence, (B * N, 1, d), which reads itself and those before it."""
        normed = self.attention_norm(x)
        past = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, place, axis=1),
            past,
            self.attention.memorise(normed),
        )
        later = jnp.arange(past.key.shape[1]) > place
        x += self.attention.read(normed, past, None, jnp.where(later, UNSEEN, 0))
        return self._read_graph(x, nodes, valid), past

    def _read_graph(
        self, x: jax.Array, nodes: Memory, valid: jax.Array, bias: jax.Array | None = None
    ) -> jax.Array:
        by_image = self.graph_norm(x).reshape(len(valid), -1, x.shape[-1])
        x += self.graph_attention.read(by_image, nodes, valid, bias).reshape(x.shape)
        return x + self.ffn(self.ffn_norm(x))
