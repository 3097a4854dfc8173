"""Masked pretraining (section 6): hide cells of one level, and reconstruct the hidden patches."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.data.augment import to_canvas
from hindsight_jax.data.config import Augmentation
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.encoder import Blanks, Encoder, Graph
from hindsight_jax.models.flops import decoder_flops
from hindsight_jax.models.model import Model
from hindsight_jax.models.pixel_decoder import PixelDecoder
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.patches.masks import FILL, Masking, Targets
from hindsight_jax.patches.painting import paint
from hindsight_jax.tasks.scoring import NeighbourScorer, Scorer
from hindsight_jax.tasks.task import Batch, Labels, Task, Term, example_keys


class Reconstruction(NamedTuple):
    original: jax.Array  # (B, canvas, canvas, 3), as are the next
    masked: jax.Array
    graph: Graph
    targets: Targets
    predicted: jax.Array  # (B, T, H, H, 3), in units of `scale` about `centre`
    centre: jax.Array | float
    scale: jax.Array | float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(Task):
    labelled: ClassVar[bool] = False

    mask_ratio: float = 0.25
    normalise_targets: bool = False
    decoder_width: int = 512
    decoder_depth: int = 2
    decoder_heads: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.mask_ratio < 1, "task.mask_ratio must be between 0 and 1")
        require_at_least(1, self, "task", "decoder_width", "decoder_depth", "decoder_heads")
        require(
            self.decoder_width % 8 == 0 and self.decoder_width % self.decoder_heads == 0,
            f"task.decoder_width ({self.decoder_width}) must divide by 8 and by "
            f"task.decoder_heads ({self.decoder_heads})",
        )

    def check(self, spec: EncoderSpec, augment: Augmentation) -> None:
        super().check(spec, augment)
        Masking(spec, self.mask_ratio)
        for field in ("randaugment_ops", "mixup", "cutmix"):
            require(
                not getattr(augment, field),
                f"augment.{field} must be 0 in pretraining, where it would leak hidden pixels",
            )

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> PixelDecoder:
        return PixelDecoder(
            encoder, self.decoder_width, self.decoder_depth, self.decoder_heads, rngs
        )

    def reconstruct(self, model: Model, batch: Batch) -> Reconstruction:
        spec, aspects = model.encoder.spec, batch["aspect"]
        masking = Masking(spec, self.mask_ratio)
        original = to_canvas(batch["image"], spec.canvas)
        masks = jax.vmap(masking.draw)(example_keys(batch, 1))
        masked = jax.vmap(masking.hide)(original, masks)
        blanks = Blanks(jax.vmap(masking.blanks)(masks), masking.fewest_blanks)
        graph = model.encoder(model.encoder.cut(masked, aspects), blanks=blanks)
        targets = jax.vmap(masking.targets)(example_keys(batch, 2), original, masks, aspects)
        predicted = model.head(targets.meta, targets.valid, graph)
        if not self.normalise_targets:
            return Reconstruction(original, masked, graph, targets, predicted, FILL, 1.0)
        centre = targets.pixels.mean((2, 3, 4), keepdims=True)
        scale = jnp.sqrt(targets.pixels.var((2, 3, 4), keepdims=True) + 1e-4)
        return Reconstruction(original, masked, graph, targets, predicted, centre, scale)

    def losses(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        result = self.reconstruct(model, batch)
        choices = self.choice_terms(model.encoder.spec, result.graph)
        return {"reconstruction": _pixel_error(result), **choices}

    def evaluate(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        outputs = {"loss": _pixel_error(self.reconstruct(model, batch)).value}
        if "label" in batch and batch["label"].ndim == 1:
            outputs["embedding"] = self.embed(model, self.encode(model, batch))
        return outputs

    def scorer(self, labels: Labels) -> Scorer:
        return NeighbourScorer()

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores.get("neighbour_accuracy", -scores["loss"])

    def views(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        """Canvases to look at. Normalised targets get their true mean and spread back."""
        result = self.reconstruct(model, batch)
        pixels = jnp.clip(result.predicted * result.scale + result.centre, 0, 1)
        painted = jax.vmap(lambda *parts: paint(model.encoder.spec, *parts))(
            result.masked, result.targets._replace(pixels=pixels)
        )
        return {"original": result.original, "masked": result.masked, "reconstruction": painted}

    def pictures(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        return {"reconstructions": jnp.concatenate(list(self.views(model, batch).values()), axis=1)}

    def flops(self, spec: EncoderSpec) -> int:
        targets = Masking(spec, self.mask_ratio).target_count
        decoder = decoder_flops(spec, targets, self.decoder_width, self.decoder_depth)
        return super().flops(spec) + decoder


def _pixel_error(result: Reconstruction) -> Term:
    """Weighted by the count of targets, so that the batch's loss is the mean over all of them."""
    wanted, valid = (result.targets.pixels - result.centre) / result.scale, result.targets.valid
    errors = jnp.square(result.predicted - wanted).mean((2, 3, 4))
    counts = valid.sum(1)
    return Term(jnp.where(valid, errors, 0).sum(1) / jnp.maximum(counts, 1), counts)
