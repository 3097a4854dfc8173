"""Masked pretraining (section 6), with the losses that the sized presets add to it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.data.augment import to_canvas
from hindsight_jax.data.config import Augmentation
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.contrast import Projector, contrast, group_size, match_nodes
from hindsight_jax.models.decoder import DecoderSize
from hindsight_jax.models.encoder import Blanks, Encoder, Graph
from hindsight_jax.models.flops import decoder_flops, encoder_flops
from hindsight_jax.models.model import Model
from hindsight_jax.models.pixel_decoder import PixelDecoder
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.patches.histograms import gradient_histograms, histogram_width
from hindsight_jax.patches.masks import FILL, Masking, Targets, drop_blanks
from hindsight_jax.patches.painting import paint
from hindsight_jax.patches.views import boxes_in_image, crop, draw_region, recolour
from hindsight_jax.tasks.scoring import NeighbourScorer, Scorer
from hindsight_jax.tasks.task import Batch, Labels, Task, Term, example_keys, mean_term

_MASK, _TARGETS, _VIEWS, _PAIRS = range(1, 5)  # streams of the example keys
_PAIRS_AN_IMAGE = 4
_HISTOGRAM_MEAN, _HISTOGRAM_SPREAD = 0.3, 0.2


class Reconstruction(NamedTuple):
    original: jax.Array  # (B, canvas, canvas, 3), as is the next
    masked: jax.Array
    graph: Graph
    seen: jax.Array  # (B, P): the nodes that show something of the image
    targets: Targets
    decoded: jax.Array  # (B, T, decoder_width)
    predicted: jax.Array  # (B, T, H, H, 3), in units of `scale` about `centre`
    centre: jax.Array | float
    scale: jax.Array | float


class PretrainingHead(PixelDecoder):
    def __init__(self, task: "Pretraining", encoder: Encoder, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, task.decoder_width, task.decoder_depth, task.decoder_heads, rngs)
        spec, dtype = encoder.spec, encoder.dtype
        if task.histograms:
            bins = histogram_width(spec.patch_size)
            self.histograms = nnx.Linear(task.decoder_width, bins, dtype=dtype, rngs=rngs)
        if task.wholes:
            self.wholes = Projector(spec.width, dtype, rngs)
        if task.parts:
            self.parts = Projector(spec.width, dtype, rngs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(Task):
    labelled: ClassVar[bool] = False

    mask_ratio: float = 0.25
    drop_masked: bool = False
    normalise_targets: bool = False
    decoder_width: int = 512
    decoder_depth: int = 2
    decoder_heads: int = 8
    # The weight of each loss. The last two compare two views of each image.
    pixels: float = 1.0
    histograms: float = 0.0
    wholes: float = 0.0
    parts: float = 0.0
    view_area: float = 0.3
    view_colour: float = 0.4
    group: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.mask_ratio < 1, "task.mask_ratio must be between 0 and 1")
        DecoderSize(self.decoder_width, self.decoder_depth, self.decoder_heads).check()
        require_at_least(0, self, "task", "pixels", "histograms", "wholes", "parts")
        require_at_least(2, self, "task", "group")
        require(self.pixels or self.histograms, "task.pixels or task.histograms must be above 0")
        require(0 < self.view_area <= 1, "task.view_area must be above 0 and at most 1")
        require(0 <= self.view_colour < 1, "task.view_colour must be from 0 to below 1")

    @property
    def view_count(self) -> int:
        return 2 if self.wholes or self.parts else 1

    def masking(self, spec: EncoderSpec) -> Masking:
        return Masking(spec, self.mask_ratio)

    def dropped(self, spec: EncoderSpec) -> int:
        """How many nodes stay out of the graph."""
        return self.masking(spec).fewest_finest_blanks if self.drop_masked else 0

    def check(self, spec: EncoderSpec, augment: Augmentation) -> None:
        super().check(spec, augment)
        self.masking(spec)
        require(not augment.shift, "augment.shift must be 0 in pretraining, which crops instead")
        for field in ("randaugment_ops", "mixup", "cutmix"):
            require(
                not getattr(augment, field),
                f"augment.{field} must be 0 in pretraining, where it would leak hidden pixels",
            )

    def check_batch(self, batch_size: int, micro_batch: int) -> None:
        if self.view_count == 1:
            return
        group = group_size(batch_size, self.group)
        require(
            group > 1 or batch_size == 1,
            f"examples are compared in equal groups of at most task.group ({self.group}), and "
            f"batch_size ({batch_size}) divides into none",
        )
        require(
            micro_batch % group == 0,
            f"examples are compared in groups of {group}, which batch_size / accumulate "
            f"({micro_batch}) would split: set task.group={micro_batch}, or accumulate less",
        )

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> PretrainingHead:
        return PretrainingHead(self, encoder, rngs)

    def reconstruct(self, model: Model, batch: Batch) -> Reconstruction:
        """Of the images as they are."""
        canvases = to_canvas(batch["image"], model.encoder.spec.canvas)
        keys = example_keys(batch, _MASK), example_keys(batch, _TARGETS)
        return self._reconstruct(model, canvases, batch["aspect"], *keys)

    def _reconstruct(
        self,
        model: Model,
        original: jax.Array,
        aspects: jax.Array,
        mask_keys: jax.Array,
        target_keys: jax.Array,
    ) -> Reconstruction:
        spec = model.encoder.spec
        masking, dropped = self.masking(spec), self.dropped(spec)
        masks = jax.vmap(masking.draw)(mask_keys)
        masked = jax.vmap(masking.hide)(original, masks)
        patches = model.encoder.cut(masked, aspects)
        blank = jax.vmap(masking.blank_nodes)(masks, patches)
        if dropped:
            patches, blank = jax.vmap(functools.partial(drop_blanks, count=dropped))(patches, blank)
        graph = model.encoder(patches, blanks=Blanks(blank, masking.fewest_blanks - dropped))
        targets = jax.vmap(masking.targets)(target_keys, original, masks, aspects)
        predicted, decoded = model.head(targets.meta, targets.valid, graph)
        parts = original, masked, graph, patches.valid & ~blank, targets, decoded, predicted
        if not self.normalise_targets:
            return Reconstruction(*parts, FILL, 1.0)
        centre = targets.pixels.mean((2, 3, 4), keepdims=True)
        scale = jnp.sqrt(targets.pixels.var((2, 3, 4), keepdims=True) + 1e-4)
        return Reconstruction(*parts, centre, scale)

    def losses(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        if self.view_count == 1:
            return self._masked_terms(model, self.reconstruct(model, batch))

        # An image's views are neighbours in the batch, so that they stay on its device.
        def keys(stream: int) -> jax.Array:
            return jax.vmap(jax.random.split)(example_keys(batch, stream))

        view = functools.partial(self._view, model.encoder.spec.canvas, augment.flip)
        canvases, regions = jax.vmap(jax.vmap(view, (0, None)))(keys(_VIEWS), batch["image"])
        width, height = jnp.moveaxis(jnp.abs(regions[..., 2:] - regions[..., :2]), -1, 0)
        both = canvases, batch["aspect"][:, None] * width / height, keys(_MASK), keys(_TARGETS)
        result = self._reconstruct(model, *(jax.lax.collapse(x, 0, 2) for x in both))
        terms = self._masked_terms(model, result)
        terms = {name: _of_both_views(term) for name, term in terms.items()}
        return terms | self._contrast_terms(model, batch, result, regions)

    def _view(
        self, canvas: int, flip: bool, key: jax.Array, image: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        region_key, colour_key = jax.random.split(key)
        region = draw_region(region_key, self.view_area, flip)
        pixels = crop(image.astype(jnp.float32) / 255, region, canvas)
        return recolour(colour_key, pixels, self.view_colour), region

    def _masked_terms(self, model: Model, result: Reconstruction) -> dict[str, Term]:
        terms = {"reconstruction": _pixel_error(result)._replace(scale=self.pixels)}
        if self.histograms:
            wanted = gradient_histograms(result.targets.pixels) - _HISTOGRAM_MEAN
            errors = jnp.square(model.head.histograms(result.decoded) - wanted / _HISTOGRAM_SPREAD)
            terms["histograms"] = mean_term(errors.mean(-1), result.targets.valid, self.histograms)
        return terms | self.choice_terms(model.encoder.spec, result.graph)

    def _contrast_terms(
        self, model: Model, batch: Batch, result: Reconstruction, regions: jax.Array
    ) -> dict[str, Term]:
        """Whole images must agree across views, and so must nodes that show one region."""
        valid, terms = batch["valid"][:, None], {}
        group = group_size(len(valid), self.group)
        if self.wholes:
            points = _by_image(model.head.wholes(self.embed(model, result.graph)))[:, :, None]
            terms["wholes"] = mean_term(contrast(points, valid, group), valid, self.wholes)
        if self.parts:
            boxes = jax.vmap(boxes_in_image)(result.graph.patches.boxes, regions.reshape(-1, 4))
            pairs = jax.vmap(functools.partial(match_nodes, count=_PAIRS_AN_IMAGE))(
                example_keys(batch, _PAIRS), _by_image(boxes), _by_image(result.seen)
            )
            chosen = jnp.stack([pairs.first, pairs.second], axis=1)[..., None]
            nodes = jnp.take_along_axis(_by_image(result.graph.nodes), chosen, axis=2)
            losses = contrast(model.head.parts(nodes), pairs.valid & valid, group)
            terms["parts"] = mean_term(losses, pairs.valid, self.parts)
        return terms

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
        targets, dropped = self.masking(spec).target_count, self.dropped(spec)
        decoder = decoder_flops(spec, targets, self.decoder_width, self.decoder_depth, dropped)
        return self.view_count * (encoder_flops(spec, dropped) + decoder)


def _pixel_error(result: Reconstruction) -> Term:
    wanted = (result.targets.pixels - result.centre) / result.scale
    return mean_term(jnp.square(result.predicted - wanted).mean((2, 3, 4)), result.targets.valid)


def _by_image(values: jax.Array) -> jax.Array:
    return values.reshape(-1, 2, *values.shape[1:])


def _of_both_views(term: Term) -> Term:
    weight = jnp.broadcast_to(term.weight, term.value.shape)
    total = _by_image(weight).sum(1)
    return Term(
        _by_image(weight * term.value).sum(1) / jnp.where(total, total, 1), total, term.scale
    )
