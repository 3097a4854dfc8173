"""The small parts that the graph and the decoders share."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.models.spec import EncoderSpec


def layer_norm(spec: EncoderSpec, width: int, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=spec.norm_epsilon, dtype=dtype, rngs=rngs)


def scaled(x: jax.Array, scale: nnx.Param | None) -> jax.Array:
    return x if scale is None else x * scale[...].astype(x.dtype)


class FeedForward(nnx.Module):
    def __init__(
        self,
        width: int,
        hidden: int,
        activation: str,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        queried: bool = False,
    ) -> None:
        linear = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.activation = activation
        inputs = 2 * hidden if activation == "swiglu" else hidden
        self.hidden = linear(width, inputs)
        if queried:
            # The same function as concatenating, and a plain transformer's weights still fit.
            self.queried = linear(width, inputs, use_bias=False)
        self.output = linear(hidden, width)

    def __call__(self, x: jax.Array, queried: jax.Array | None = None) -> jax.Array:
        hidden = self.hidden(x)
        if queried is not None:
            hidden += self.queried(queried)
        if self.activation == "relu":
            return self.output(jax.nn.relu(hidden))
        if self.activation == "swiglu":
            gate, value = jnp.split(hidden, 2, axis=-1)
            return self.output(jax.nn.silu(gate) * value)
        return self.output(jax.nn.gelu(hidden, approximate=False))
