"""Changes to the classifier that the studies try where a claim fails."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from hindsight_jax.data.augment import to_canvas
from hindsight_jax.models.encoder import Graph
from hindsight_jax.models.model import Model
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.patches.cutting import Patches
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.tasks.task import Batch, example_keys


class _Masked(EncoderSpec):
    @property
    def padded(self) -> bool:
        return True  # so that the encoder heeds `valid`


@dataclasses.dataclass(frozen=True, kw_only=True)
class Refined(Classification):
    spec_class: ClassVar[type] = _Masked
    places: bool = True  # without them, a node knows neither where it is nor how large
    strongest: bool = False  # read out each feature's largest value over the nodes
    # A training image keeps only so many neighbouring levels, ending at one of its last three.
    window: int = 0

    def patches(self, model: Model, batch: Batch, canvases: jax.Array | None) -> Patches:
        if canvases is None:
            canvases = to_canvas(batch["image"], model.encoder.spec.canvas)
        return model.encoder.cut(canvases, batch["aspect"])

    def encode(self, model: Model, batch: Batch, canvases: jax.Array | None = None) -> Graph:
        patches = self.patches(model, batch, canvases)
        if not self.places:
            patches = dataclasses.replace(patches, meta=jnp.zeros_like(patches.meta))
        if self.window and canvases is not None:  # only training gives canvases
            draw = jax.vmap(lambda key: jax.random.randint(key, (1,), 0, 3))
            last = patches.level.max(1, keepdims=True) - draw(example_keys(batch, 2))
            kept = (patches.level <= last) & (patches.level > last - self.window)
            patches = dataclasses.replace(patches, valid=kept)
        return model.encoder(patches)

    def embed(self, model: Model, graph: Graph) -> jax.Array:
        if self.strongest:
            return graph.nodes.max(1, where=graph.patches.valid[..., None], initial=-1e4)
        return super().embed(model, graph)
