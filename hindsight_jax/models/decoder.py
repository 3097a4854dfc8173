"""A transformer decoder whose queries attend to each other and to the graph."""

import jax
from flax import nnx

from hindsight_jax.models.attention import Attention
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.layers import FeedForward, layer_norm


class DecoderLayer(nnx.Module):
    def __init__(self, encoder: Encoder, width: int, heads: int, rngs: nnx.Rngs) -> None:
        spec, dtype = encoder.spec, encoder.dtype
        self.attention_norm = layer_norm(spec, width, dtype, rngs)
        self.attention = Attention(width, width, heads, dtype, rngs)
        self.graph_norm = layer_norm(spec, width, dtype, rngs)
        self.graph_attention = Attention(width, spec.width, heads, dtype, rngs)
        self.ffn_norm = layer_norm(spec, width, dtype, rngs)
        self.ffn = FeedForward(width, 4 * width, spec.activation, dtype, rngs)

    def __call__(self, x: jax.Array, valid: jax.Array, graph: Graph) -> jax.Array:
        normed = self.attention_norm(x)
        x += self.attention(normed, normed, valid)
        x += self.graph_attention(self.graph_norm(x), graph.nodes, graph.patches.valid)
        return x + self.ffn(self.ffn_norm(x))
