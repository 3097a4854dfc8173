"""Multi-head attention over padded sets, fused where the back end can."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike


class Memory(NamedTuple):
    """What attention needs of its source, to be computed once and read many times."""

    key: jax.Array  # (B, S, heads, channels), as is the next
    value: jax.Array


class Attention(nnx.Module):
    def __init__(
        self, width: int, source_width: int, heads: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        linear = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.heads = heads
        self.query = linear(width, width)
        self.key = linear(source_width, width)
        self.value = linear(source_width, width)
        self.output = linear(width, width)

    def __call__(
        self,
        x: jax.Array,
        source: jax.Array,
        valid: jax.Array | None,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        """x (B, T, d) reads `source`: all rows, or the `valid` (B, S) ones, which come first.

        `bias` is added to the logits, (B, heads, T, S).
        """
        return self.read(x, self.memorise(source), valid, bias)

    def memorise(self, source: jax.Array) -> Memory:
        return Memory(self._split(self.key(source)), self._split(self.value(source)))

    def read(
        self, x: jax.Array, memory: Memory, valid: jax.Array | None, bias: jax.Array | None = None
    ) -> jax.Array:
        query = self._split(self.query(x))
        if bias is None and _has_fused_kernel(query):
            return self.output(fused_attention(query, *memory, valid).reshape(x.shape))
        return self.output(plain_attention(query, *memory, valid, bias).reshape(x.shape))

    def weights(self, x: jax.Array, source: jax.Array, valid: jax.Array | None) -> jax.Array:
        """(B, heads, T, S), for looking inside."""
        return _weights(self._split(self.query(x)), self._split(self.key(source)), valid)

    def _split(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.heads, -1)


def plain_attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    valid: jax.Array | None,
    bias: jax.Array | None = None,
) -> jax.Array:
    weights = _weights(query, key, valid, bias).astype(value.dtype)
    return (weights @ value.swapaxes(1, 2)).swapaxes(1, 2)


def fused_attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    valid: jax.Array | None,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> jax.Array:
    # cuDNN refuses an odd length under `grad`, and 1 + 4D is always odd.
    def even(x: jax.Array) -> jax.Array:
        return jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)))

    lengths = jnp.full(len(key), key.shape[1]) if valid is None else valid.sum(-1)
    return jax.nn.dot_product_attention(
        even(query),
        even(key),
        even(value),
        key_value_seq_lengths=lengths.astype(jnp.int32),
        implementation=implementation,
    )[:, : query.shape[1]]


def _weights(
    query: jax.Array, key: jax.Array, valid: jax.Array | None, bias: jax.Array | None = None
) -> jax.Array:
    # With the heads first, XLA transposes these small arrays and not the (T, S) ones.
    query, key = (query * query.shape[-1] ** -0.5).swapaxes(1, 2), key.swapaxes(1, 2)
    logits = jnp.matmul(query, key.swapaxes(2, 3), preferred_element_type=jnp.float32)
    if bias is not None:
        logits += bias
    if valid is not None:
        logits = jnp.where(valid[:, None, None], logits, -1e30)
    return jax.nn.softmax(logits)


def _has_fused_kernel(query: jax.Array) -> bool:
    """cuDNN's limits. JAX asks for the library while tracing, so only a GPU host can choose it."""
    channels = query.shape[-1]
    if query.dtype != jnp.bfloat16 or channels % 8 or channels > 128:
        return False
    device = jax.local_devices()[0]
    return (
        "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8
    )
