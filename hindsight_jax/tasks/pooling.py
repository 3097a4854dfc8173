"""Classification by learned weighted pooling of a codebook's codes. See docs/pooling.md."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hindsight_jax.data.augment import label_targets
from hindsight_jax.data.config import Augmentation
from hindsight_jax.errors import require, require_at_least, require_choice
from hindsight_jax.models.codebook import Codebook, random_patches
from hindsight_jax.models.codebook_spec import CODEBOOK_PRESETS, CodebookSpec
from hindsight_jax.models.model import Skeleton
from hindsight_jax.models.pooling_head import HeadSpec, PoolingHead, PoolingModel
from hindsight_jax.storage.description import Description
from hindsight_jax.tasks.classification import ScoredByClass, cross_entropy, standard_scale
from hindsight_jax.tasks.sampling import host_sample, on_host
from hindsight_jax.tasks.task import BaseTask, Batch, Labels, Phase, Term, example_keys

logger = logging.getLogger(__name__)

MAPS = ("head.pooling.", "head.units.")
CLASSIFIER = ("head.projection.", "head.hidden.", "head.logits.")
_CODEBOOK_IMAGES, _CODEBOOK_BYTES = 10_000, 2**28  # the most that patches are drawn from
_FREE_FIELDS = {"image_height", "image_width", "stride", "cell", "cell_pooling"}  # of a codebook
_STATISTICS_EXAMPLES = 2048
_RETRAINING_SHARE = 1 / 3  # of the steps, after trimming


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pooling(ScoredByClass, BaseTask, HeadSpec):
    """The defaults are the paper's, and configs/pooling.py has the recipes."""

    spec_class: ClassVar[type] = CodebookSpec
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = CODEBOOK_PRESETS

    loss: str = "squared_error"
    training: str = "alternate"
    rounds: int = 1
    map_share: float = 15 / 265
    map_rate: float = 5e-5
    map_eval_every: int = 0
    diversity: float = 0.0
    keep_maps: int = 0
    jitter: float = 0.0
    cache: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("task.loss", self.loss, ("squared_error", "cross_entropy"))
        require_choice("task.training", self.training, ("alternate", "simultaneous", "fixed"))
        require_choice("task.cache", self.cache, ("auto", "cells", "pooled"))
        require_at_least(1, self, "task", "rounds")
        require_at_least(0, self, "task", "map_rate", "map_eval_every", "diversity", "jitter")
        require(0 < self.map_share < 1, "task.map_share must be above 0 and below 1")
        require(
            0 <= self.keep_maps <= self.maps,
            f"task.keep_maps must be from 0 (all) to task.maps ({self.maps}), not {self.keep_maps}",
        )

    def stored_spec(self, description: Description, **changes: Any) -> CodebookSpec:
        stored, spec = description.codebook_spec(), description.codebook_spec(**changes)
        for name in set(changes) - _FREE_FIELDS:
            require(
                getattr(stored, name) == getattr(spec, name),
                f"its codebook was learned with model.{name}={getattr(stored, name)}, "
                f"not {getattr(spec, name)}",
            )
        return spec

    def resolved(self, spec: CodebookSpec) -> Self:
        if self.cache != "auto":
            return self
        return dataclasses.replace(self, cache="cells" if spec.cell > 1 else "pooled")

    def check(self, spec: CodebookSpec, augment: Augmentation) -> None:
        for name in ("shift", "randaugment_ops", "mixup", "cutmix"):
            require(not getattr(augment, name), f"augment.{name} does not apply to pooling")
        require(
            not self.jitter or self.resolved(spec).cache == "cells",
            "task.jitter moves the maps over remembered cells: set it to 0, or model.cell above 1",
        )
        require(
            self.cache != "cells" or spec.cell > 1,
            "task.cache=cells with model.cell=1 would keep the whole mid-level in memory",
        )

    def skeleton(
        self, spec: CodebookSpec, labels: Labels, dtype: str = "float32", remat: bool = False
    ) -> Skeleton[PoolingModel]:
        def build(rngs: nnx.Rngs) -> PoolingModel:
            head = PoolingHead(self, spec, len(labels.classes), dtype, rngs)
            return PoolingModel(Codebook(spec), head, labels.multilabel)

        return Skeleton(build)

    def flops(self, spec: CodebookSpec) -> int:
        """Of the codes, beside which the rest is small."""
        columns = spec.patch_values + spec.codewords // (1 + spec.mirrored)
        return 2 * math.prod(spec.positions) * spec.patch_values * columns

    def node_values(self, spec: CodebookSpec, platform: str) -> int:
        """A CPU holds the codes of one image at a time."""
        return spec.code_width * (1 if platform == "cpu" else spec.cell**2)

    def embedding_width(self, spec: CodebookSpec) -> int:
        return (self.keep_maps or self.maps) * spec.code_width

    def phases(self, steps: int) -> list[Phase]:
        cells = self.cache == "cells"
        classifier = Phase(0, CLASSIFIER, remembers=True)
        maps = Phase(0, MAPS, {"learning_rate": self.map_rate}, cells)
        maps = maps._replace(eval_every=self.map_eval_every)
        both = Phase(0, MAPS + CLASSIFIER, {}, cells, {"head.pooling.": self.map_rate})
        main = both if self.training == "simultaneous" else classifier
        shares = [(main, 1.0)]
        if self.training == "alternate":
            turn = [(classifier, 1 - self.map_share), (maps, self.map_share)]
            shares = [(phase, share / self.rounds) for phase, share in turn] * self.rounds
        if 0 < self.keep_maps < self.maps:
            shares = [(phase, share * (1 - _RETRAINING_SHARE)) for phase, share in shares]
            shares.append((main._replace(begin=self._trim), _RETRAINING_SHARE))
        require(
            steps >= len(shares),
            f"steps ({steps}) must be at least the {len(shares)} phases' count",
        )
        # However short the run, each phase gets a step.
        ends = np.round(np.cumsum([share for _, share in shares]) * steps).astype(int)
        order = np.arange(1, len(ends) + 1)
        ends = np.maximum.accumulate((ends - order).clip(0, steps - len(ends))) + order
        counts = np.diff(ends, prepend=0).tolist()
        return [phase._replace(steps=n) for (phase, _), n in zip(shares, counts, strict=True)]

    def prepare(self, model: PoolingModel, batches: Iterator[Batch]) -> None:
        """Learn the codebook, unless `init` gave one. No label is read."""
        spec = model.encoder.spec
        if not model.encoder.is_learned:
            most = min(_CODEBOOK_IMAGES, math.ceil(_CODEBOOK_BYTES / (3 * spec.canvas**2)))
            logger.info("learning %d codewords", spec.codewords)
            sample = host_sample(batches, most, lambda b: {"image": b["image"], "seed": b["seed"]})
            model.encoder.learn(sample_patches(spec, sample))
        if not self.phases(2**20)[0].remembers:
            self.calibrate(model, batches)

    def calibrate(self, model: PoolingModel, batches: Iterator[Batch]) -> None:
        features = np.asarray(model.head.features(self._sample_pooled(model, batches)))
        model.head.feature_mean.set_value(jnp.asarray(features.mean(0)))
        model.head.feature_scale.set_value(standard_scale(features.var(0)))

    def remember(
        self, model: PoolingModel, batch: Batch, augment: Augmentation
    ) -> dict[str, jax.Array]:
        if self.cache != "cells":
            return {"views": model.views(batch["image"])}
        unit = model.encoder.unit[...]

        def as_bytes(codes: jax.Array) -> jax.Array:
            return jnp.round(codes / unit).astype(jnp.uint8)

        return {"cells": model.encoder(batch["image"], as_bytes)}

    def losses(self, model: PoolingModel, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        pooled, flipped = self._training_view(model, batch)
        logits = model.head(pooled, flipped, example_keys(batch, 1))
        terms = {self.loss: Term(self._loss(model, logits, batch, augment.label_smoothing))}
        pooling = model.head.pooling
        if self.diversity:
            overlap = pooling.overlap(model.head.kept[...])
            terms["map_overlap"] = Term(jnp.full(len(logits), overlap), scale=self.diversity)
        if pooling.log_power is not None:
            terms["power"] = Term(jnp.full(len(logits), jnp.exp(pooling.log_power[...])), scale=0)
        return terms

    def outputs(self, model: PoolingModel, batch: Batch) -> dict[str, jax.Array]:
        """An embedding is the pooled codes, h of equation 1, of each map that was kept."""
        views = model.views(batch["image"])
        kept = jnp.argsort(-model.head.kept[...], stable=True)[: self.keep_maps or self.maps]
        return {
            "embeddings": jax.lax.collapse(views[:, 0, kept], 1),
            "probabilities": self._probabilities(model, model.logits(views)),
        }

    def evaluate(self, model: PoolingModel, batch: Batch) -> dict[str, jax.Array]:
        logits = model.logits(model.views(batch["image"]))
        outputs = {"probabilities": self._probabilities(model, logits)}
        return outputs | ({"loss": self._loss(model, logits, batch, 0)} if "label" in batch else {})

    def files(self, model: PoolingModel) -> dict[str, bytes]:
        from hindsight_jax.figures.pooling import codebook_picture, maps_picture  # slow to import

        model, spec = on_host(model), model.encoder.spec
        before, after = (
            np.asarray(pooling.weights()).reshape(-1, *spec.grid)
            for pooling in (self.first_pooling(spec.grid), model.head.pooling)
        )
        return {
            "codebook.png": codebook_picture(np.asarray(model.encoder.codewords[...])),
            "maps.png": maps_picture(before, after, np.asarray(model.head.kept[...]) > 0),
        }

    def _training_view(self, model: PoolingModel, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Each example's pooled codes, and whether they are its mirror image's."""
        spec = model.encoder.spec
        draws = jax.vmap(lambda key: jax.random.uniform(key, (5,)))(example_keys(batch, 0))
        flipped = (draws[:, 0] < 0.5) & spec.mirrored
        if "views" in batch:
            views = batch["views"]
            return jnp.where(flipped[:, None, None], views[:, -1], views[:, 0]), flipped
        places = None
        if self.jitter:
            grid = np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in spec.grid), indexing="ij"))
            # The maps' first and last rows and columns each move on their own.
            first, last = jnp.split(self.jitter * (2 * draws[:, None, 1:] - 1), 2, -1)
            points = jnp.asarray(grid.reshape(2, -1).T)
            places = points + first + (last - first) * points
        pooling = model.head.pooling
        return pooling(_codes(model.encoder, batch, flipped), pooling.weights(places)), flipped

    def _loss(
        self, model: PoolingModel, logits: jax.Array, batch: Batch, smoothing: float
    ) -> jax.Array:
        targets = label_targets(batch["label"], logits.shape[1], smoothing)
        if self.loss == "squared_error":
            return jnp.square(jax.nn.sigmoid(logits) - targets).sum(-1) / 2
        return cross_entropy(logits, targets, model.multilabel)

    def _probabilities(self, model: PoolingModel, logits: jax.Array) -> jax.Array:
        if model.multilabel:
            return jax.nn.sigmoid(logits)
        return jax.nn.softmax(
            logits if self.loss == "cross_entropy" else jax.nn.log_sigmoid(logits)
        )

    def _sample_pooled(self, model: PoolingModel, batches: Iterator[Batch]) -> jax.Array:
        pool = jax.jit(lambda model, batch: {"pooled": self._training_view(model, batch)[0]})
        sample = host_sample(batches, _STATISTICS_EXAMPLES, lambda batch: pool(model, batch))
        return jnp.asarray(sample["pooled"])

    def _trim(self, model: PoolingModel, batches: Iterator[Batch]) -> None:
        head = on_host(model.head)
        inputs = np.asarray(head.inputs(self._sample_pooled(model, batches))).swapaxes(0, 1)
        inputs = inputs.reshape(self.maps, -1)
        head.trim(self.keep_maps, np.float64(inputs @ inputs.T) / inputs.shape[1])
        model.head = head
        logger.info("kept the maps %s", (np.flatnonzero(head.kept[...]) + 1).tolist())


def sample_patches(spec: CodebookSpec, images: Mapping[str, np.ndarray]) -> np.ndarray:
    """`spec.sample_patches` of them, one from each "image" in turn, drawn by its "seed"."""
    each = math.ceil(spec.sample_patches / len(images["image"]))

    def draw(images: Batch) -> jax.Array:
        patches = random_patches(spec, images["image"], example_keys(images, 2), each)
        return patches.swapaxes(0, 1).reshape(-1, spec.patch_values)[: spec.sample_patches]

    return np.asarray(jax.jit(draw)(images))


def _codes(codebook: Codebook, batch: Batch, flipped: jax.Array) -> jax.Array:
    codes = batch["cells"] if "cells" in batch else codebook(batch["image"])
    if codebook.spec.mirrored:
        codes = jnp.where(flipped[:, None, None], codebook.mirror(codes), codes)
    return codes * codebook.unit[...] if "cells" in batch else codes
