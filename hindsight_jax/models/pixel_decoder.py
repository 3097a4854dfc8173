"""The decoder of masked pretraining."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.models.decoder import DecoderLayer
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.layers import layer_norm
from hindsight_jax.models.position import PositionEncoding


class PixelDecoder(nnx.Module):
    """Section 6: from the meta of masked patches to their pixels."""

    def __init__(self, encoder: Encoder, width: int, depth: int, heads: int, rngs: nnx.Rngs):
        spec, dtype = encoder.spec, encoder.dtype
        self.patch_size, self.remat = spec.patch_size, encoder.remat
        self.position = PositionEncoding(spec, width, dtype, rngs)
        self.layers = nnx.List(DecoderLayer(encoder, width, heads, rngs) for _ in range(depth))
        self.final_norm = layer_norm(spec, width, dtype, rngs)
        small = nnx.initializers.normal(0.1 * width**-0.5)
        self.pixels = nnx.Linear(
            width, 3 * spec.patch_size**2, kernel_init=small, dtype=dtype, rngs=rngs
        )

    def __call__(
        self, meta: jax.Array, valid: jax.Array, graph: Graph
    ) -> tuple[jax.Array, jax.Array]:
        """(B, T, 3) to float32 (B, T, H, H, 3), and the (B, T, width) that they are read from."""
        x = self.position(meta)
        for layer in self.layers:
            apply = functools.partial(layer, valid=valid, graph=graph)
            x = (jax.checkpoint(apply) if self.remat else apply)(x)
        x = self.final_norm(x)
        pixels = self.pixels(x).astype(jnp.float32)
        return pixels.reshape(*valid.shape, self.patch_size, self.patch_size, 3), x
