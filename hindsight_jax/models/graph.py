"""Section 4.5: one iteration of the attention graph."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models.attention import Attention
from hindsight_jax.models.layers import FeedForward, layer_norm, scaled
from hindsight_jax.models.spec import EncoderSpec

# From the nodes' graph queries to the feature vectors that they choose, both (B, P, d).
Ask = Callable[[jax.Array], jax.Array]


class GraphLayer(nnx.Module):
    def __init__(self, spec: EncoderSpec, queries: bool, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        width = spec.width
        self.pre_norm = spec.norm == "pre"
        self.attention = Attention(width, width, spec.heads, dtype, rngs)
        self.attention_norm = layer_norm(spec, width, dtype, rngs)
        self.ffn = FeedForward(width, spec.ffn_width, spec.activation, dtype, rngs, queries)
        self.ffn_norm = layer_norm(spec, width, dtype, rngs)
        # Folded into a kernel, a small scale would multiply its column's learning rate.
        self.attention_scale = nnx.Param(jnp.ones(width)) if spec.layer_scale else None
        self.ffn_scale = nnx.Param(jnp.ones(width)) if spec.layer_scale else None

    def __call__(self, x: jax.Array, valid: jax.Array | None, ask: Ask | None) -> jax.Array:
        def attend(x: jax.Array) -> jax.Array:
            return scaled(self.attention(x, x, valid), self.attention_scale)

        def feed_forward(query: jax.Array) -> jax.Array:
            return scaled(self.ffn(query, ask(query) if ask else None), self.ffn_scale)

        if self.pre_norm:
            x += attend(self.attention_norm(x))
            return x + feed_forward(self.ffn_norm(x))
        query = self.attention_norm(x + attend(x))
        return self.ffn_norm(query + feed_forward(query))

    def attention_weights(self, x: jax.Array, valid: jax.Array | None) -> jax.Array:
        x = self.attention_norm(x) if self.pre_norm else x
        return self.attention.weights(x, x, valid)
