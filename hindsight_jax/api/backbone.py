"""The encoder as a module for your own code: pixels in, one vector an image out."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from hindsight_jax.data.augment import to_canvas
from hindsight_jax.errors import require
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.model import Skeleton, Weights
from hindsight_jax.models.readouts import check_readout, graph_pooling, read_out, readout_width
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.tasks.task import READOUT_WEIGHTS, Task


class Backbone(nnx.Module):
    """Images are (..., height, width, 3): uint8, or floats in 0..1.

    `aspect` is each one's width over height before it was squashed, and defaults to the array's.
    """

    def __init__(
        self,
        encoder: Encoder,
        readout: str = "auto",
        input_size: int | None = None,
        readout_maps: int = 4,
    ) -> None:
        check_readout(readout, encoder.spec)
        self.encoder, self.readout = encoder, readout
        self.pooling = graph_pooling(readout_maps) if readout == "pooling" else None
        self.input_size = input_size or encoder.spec.canvas
        self.width = readout_width(readout, encoder.spec, readout_maps)

    def __call__(self, images: ArrayLike, aspect: ArrayLike | None = None) -> jax.Array:
        """(..., width), float32."""
        graph = self.graph(images, aspect)
        vectors = read_out(self.readout, self.encoder.spec, graph, self.pooling)
        return vectors.reshape(*jnp.shape(images)[:-3], self.width)

    def graph(self, images: ArrayLike, aspect: ArrayLike | None = None) -> Graph:
        """Every node's vector and patch. The leading axes become one."""
        pixels, size = jnp.asarray(images), self.input_size
        require(
            pixels.ndim >= 3 and pixels.shape[-1] == 3,
            f"images must be (..., height, width, 3), not {pixels.shape}",
        )
        if pixels.dtype != jnp.uint8:
            require(
                jnp.issubdtype(pixels.dtype, jnp.floating),
                f"images must be uint8, or floats in 0..1, not {pixels.dtype}",
            )
            pixels = 255 * pixels.astype(jnp.float32)
        *leading, height, width, _ = pixels.shape
        aspects = jnp.broadcast_to(width / height if aspect is None else aspect, leading).ravel()
        pixels = pixels.reshape(-1, height, width, 3)
        if (height, width) != (size, size):
            shape = len(pixels), size, size, 3
            pixels = jax.image.resize(pixels.astype(jnp.float32), shape, "bilinear")
        return self.encoder(self.encoder.cut(to_canvas(pixels, self.encoder.spec.canvas), aspects))


def backbone_skeleton(task: Task, spec: EncoderSpec, dtype: str, size: int) -> Skeleton[Backbone]:
    def build(rngs: nnx.Rngs) -> Backbone:
        encoder = Encoder(spec, dtype=dtype, rngs=rngs)
        return Backbone(encoder, task.readout, size, task.readout_maps)

    return Skeleton(build)


def backbone_weights(weights: Weights) -> Weights:
    """A copy of those of a model's weights that its backbone has."""
    # By way of the host, so that they are tied to no mesh and the caller may donate them.
    with jax.ensure_compile_time_eval():
        return {
            name.replace(READOUT_WEIGHTS, "pooling."): jax.device_put(np.array(weight))
            for name, weight in weights.items()
            if name.startswith(("encoder.", READOUT_WEIGHTS))
        }
