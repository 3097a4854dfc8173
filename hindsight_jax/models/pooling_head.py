"""What follows the codebook: the maps, a fixed standardisation and a multilayer perceptron."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hindsight_jax.errors import require, require_at_least, require_choice
from hindsight_jax.models.codebook import Codebook
from hindsight_jax.models.codebook_spec import CodebookSpec
from hindsight_jax.models.pooling import WeightedPooling, gaussian_maps, region_maps

ACTIVATIONS = {"relu": jax.nn.relu, "gelu": jax.nn.gelu, "tanh": jnp.tanh, "sigmoid": nnx.sigmoid}
_ROOT_OFFSET = 0.01  # keeps the square root's slope finite


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadSpec:
    """The defaults are the paper's. docs/pooling.md explains each field."""

    maps: int = 4
    softmax_maps: bool = False
    p_norm: bool = False
    square_root: bool = False
    nonlinear_units: bool = False
    rank: int = 0
    hidden_units: int = 128
    hidden_layers: int = 1
    activation: str = "tanh"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require(1 <= self.maps <= 256, f"task.maps must be from 1 to 256, not {self.maps}")
        require_at_least(1, self, "task", "hidden_units", "hidden_layers")
        require_at_least(0, self, "task", "rank")
        require_choice("task.activation", self.activation, ACTIVATIONS)
        require(0 <= self.dropout < 1, f"task.dropout must be from 0 to below 1: {self.dropout}")

    def first_pooling(self, grid: tuple[int, int]) -> WeightedPooling:
        maps = (gaussian_maps if self.softmax_maps else region_maps)(self.maps, grid)
        return WeightedPooling(maps, softmax=self.softmax_maps, p_norm=self.p_norm)


class Units(nnx.Module):
    """A sigmoid with a coefficient and a bias for each pooled value, as in LeNet's sub-sampling."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.coefficient, self.bias = nnx.Param(jnp.ones(shape)), nnx.Param(jnp.zeros(shape))

    def __call__(self, x: jax.Array) -> jax.Array:
        """Centred, and with a slope of 1 at 0, so that the classifier's inputs stay standard."""
        return 4 * jax.nn.sigmoid(self.coefficient[...] * x + self.bias[...]) - 2


class PoolingHead(nnx.Module):
    def __init__(
        self, spec: HeadSpec, front: CodebookSpec, classes: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.spec, self.classes, shape = spec, classes, (spec.maps, front.code_width)
        self.pooling = spec.first_pooling(front.grid)
        self.feature_mean = nnx.Variable(jnp.zeros(shape))
        self.feature_scale = nnx.Variable(jnp.ones(shape))
        self.kept = nnx.Variable(jnp.ones(spec.maps))  # 0 for a map that has been trimmed
        self.units = Units(shape) if spec.nonlinear_units else None
        # A plain normal compiles in a fraction of a truncated one's time.
        draw = nnx.initializers.variance_scaling(1, "fan_in", "normal")
        linear = functools.partial(nnx.Linear, kernel_init=draw, dtype=dtype, rngs=rngs)
        # Linear and the same for every map: with the first hidden layer, one factorised matrix.
        low_rank = 0 < spec.rank < front.code_width
        self.projection = linear(front.code_width, spec.rank, use_bias=False) if low_rank else None
        inputs = spec.maps * (spec.rank if low_rank else front.code_width)
        widths = inputs, *[spec.hidden_units] * spec.hidden_layers
        self.hidden = nnx.List(linear(*sizes) for sizes in itertools.pairwise(widths))
        small = nnx.initializers.variance_scaling(0.01, "fan_in", "normal")
        self.logits = linear(spec.hidden_units, classes * (1 + front.mirrored), kernel_init=small)

    def features(self, pooled: jax.Array) -> jax.Array:
        """Of (..., maps, code_width), before they are standardised."""
        return jnp.sqrt(jax.nn.relu(pooled) + _ROOT_OFFSET) if self.spec.square_root else pooled

    def inputs(self, pooled: jax.Array) -> jax.Array:
        x = (self.features(pooled) - self.feature_mean[...]) / self.feature_scale[...]
        return (self.units(x) if self.units else x) * self.kept[...][:, None]

    def __call__(
        self, pooled: jax.Array, flipped: jax.Array, keys: jax.Array | None = None
    ) -> jax.Array:
        """(B, classes), float32. `flipped` (B,) marks mirror images, and `keys` draw dropout."""
        x = self.inputs(pooled)
        if self.projection:
            x = self.projection(jax.lax.collapse(x, 0, 2))
        x = x.reshape(len(pooled), -1)
        for index, layer in enumerate(self.hidden):
            x = ACTIVATIONS[self.spec.activation](layer(x))
            if keys is not None and self.spec.dropout:
                x *= _dropout_scales(keys, index, x.shape[1], self.spec.dropout).astype(x.dtype)
        shared, *apart = jnp.split(
            self.logits(x).astype(jnp.float32), self.logits.out_features // self.classes, -1
        )
        # Where a mirror changes the class, as from b to d, this part learns how.
        return shared + jnp.where(flipped[:, None], -apart[0], apart[0]) if apart else shared

    def trim(self, keep: int, products: np.ndarray) -> None:
        """Drop the maps that the others stand in for best, and hand their weights to those.

        `products` is the (maps, maps) second moment of `inputs`. This is Optimal Brain Surgeon.
        """
        maps, first = self.spec.maps, self.hidden[0].kernel
        kernel = np.array(first[...], np.float64).reshape(maps, -1)
        products = products + (1e-6 * np.trace(products) + 1e-12) * np.eye(maps)
        kept = list(range(maps))
        while len(kept) > keep:
            inverse = np.linalg.inv(products[np.ix_(kept, kept)])
            worst = int(np.argmin(np.square(kernel[kept]).sum(1) / inverse.diagonal()))
            kernel[kept] -= np.outer(inverse[worst] / inverse[worst, worst], kernel[kept[worst]])
            del kept[worst]
        first.set_value(jnp.asarray(kernel.reshape(first.shape), jnp.float32))
        self.kept.set_value(jnp.asarray(np.isin(range(maps), kept), jnp.float32))


class PoolingModel(nnx.Module):
    def __init__(self, encoder: Codebook, head: PoolingHead, multilabel: bool) -> None:
        self.encoder, self.head, self.multilabel = encoder, head, multilabel

    def views(self, images: jax.Array) -> jax.Array:
        """(B, views, maps, code_width): each image pooled and, if the codebook can, its mirror."""
        return self.encoder(images, self.views_of_codes)

    def views_of_codes(self, codes: jax.Array) -> jax.Array:
        mirrors = [self.encoder.mirror(codes)] if self.encoder.spec.mirrored else []
        return jnp.stack([self.head.pooling(view) for view in (codes, *mirrors)], axis=-3)

    def logits(self, views: jax.Array) -> jax.Array:
        """The mean over the views."""
        flipped = jnp.tile(jnp.arange(views.shape[1]) == 1, len(views))
        return (
            self.head(jax.lax.collapse(views, 0, 2), flipped).reshape(*views.shape[:2], -1).mean(1)
        )


def _dropout_scales(keys: jax.Array, layer: int, width: int, rate: float) -> jax.Array:
    def draw(key: jax.Array) -> jax.Array:
        return jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, (width,))

    return jax.vmap(draw)(keys) / (1 - rate)
