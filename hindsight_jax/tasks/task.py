"""What the trainer asks of a task. To add one, subclass `Task` in your config file."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.data.augment import distort, to_canvas
from hindsight_jax.data.config import Augmentation, DataConfig
from hindsight_jax.data.splits import Splits, open_splits
from hindsight_jax.errors import require_at_least
from hindsight_jax.models.aggregator import balance_loss, divergence_loss
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.flops import encoder_flops
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.readouts import check_readout, level_members, read_out
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.description import Description
from hindsight_jax.tasks.scoring import MeanScorer, Scorer

Batch = Mapping[str, jax.Array]  # see data.pipeline


class Labels(NamedTuple):
    classes: tuple[str, ...] = ()
    multilabel: bool = False
    tables: Mapping[str, Any] = {}  # what else a head takes from its data, as plain JSON

    @classmethod
    def stored_in(cls, description: Description) -> Self:
        return cls(tuple(description.classes), description.multilabel, description.tables)


class Term(NamedTuple):
    """A value for each example. Its weighted mean over the whole batch is logged.

    `scale` times that mean is added to the loss; a scale of 0 makes it a statistic. The weight must
    not depend on the model, because accumulation totals it before the forward pass.
    """

    value: jax.Array  # (B, ...)
    weight: jax.Array | float = 1.0  # (B, ...), or one number
    scale: float = 1.0


class Phase(NamedTuple):
    """A stretch of training with a schedule and an optimiser state of its own."""

    steps: int
    trains: tuple[str, ...] = ("encoder.", "head.")  # how the names of its parameters begin
    optimizer: Mapping[str, Any] = {}  # fields that differ from config.optimizer
    # Its batches hold what `Task.remember` gives, and may have no image. None of the weights that
    # this reads may train. Augmented images are not kept, so they go through it at every step.
    remembers: bool = False

    @property
    def passes(self) -> int:
        """A step's cost in forward passes: the backward one costs two, unless the head is all."""
        return 3 if any(prefix.startswith("encoder.") for prefix in self.trains) else 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """A subclass's fields are `config.task.*`."""

    labelled: ClassVar[bool] = True

    readout: str = "level_mean"
    divergence: float = 0.01
    balance: float = 0.01

    def __post_init__(self) -> None:
        require_at_least(0, self, "task", "divergence", "balance")

    @abc.abstractmethod
    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> nnx.Module: ...

    @abc.abstractmethod
    def losses(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        """The trainer leaves out the examples that are not `valid`."""

    def check(self, spec: EncoderSpec, augment: Augmentation) -> None:
        """Refuse settings that cannot work, before anything compiles."""
        check_readout(self.readout, spec)

    def check_batch(self, batch_size: int, micro_batch: int) -> None:  # noqa: B027
        """Refuse a way of splitting the batch that would change the loss."""

    def open_data(self, data: DataConfig, seed: int) -> Splits:
        return open_splits(data, labelled=self.labelled, seed=seed)

    def labels(self, splits: Splits, init: Description | None) -> Labels:
        """Asked once for a new run, and stored with the model."""
        return Labels(tuple(splits.classes), splits.multilabel) if self.labelled else Labels()

    def phases(self, steps: int) -> list[Phase]:
        return [Phase(steps)]

    def prepare(self, model: Model, batches: Iterator[Batch]) -> None:  # noqa: B027
        """Set frozen state in a new head, from shuffled training batches without augmentation."""

    def remember(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, jax.Array]:
        """Arrays with a row for each example, computed once for the phases that ask for them."""
        return {}

    def calibrate(self, model: Model, batches: Iterator[Batch]) -> None:  # noqa: B027
        """After `prepare`, if the first phase remembers: the same, from what it remembers."""

    def evaluate(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        """Arrays with a row for each example, for `scorer`."""
        terms = self.losses(model, batch, Augmentation()).values()
        return {"loss": jnp.asarray(sum(term.scale * term.value for term in terms if term.scale))}

    def scorer(self, labels: Labels) -> Scorer:
        return MeanScorer()

    def merit(self, scores: Mapping[str, Any]) -> float:
        """The best checkpoint is the one with the highest merit."""
        return -scores["loss"]

    def pictures(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        """(B, height, width, 3) images in 0..1, for TensorBoard."""
        return {}

    def flops(self, spec: EncoderSpec) -> int:
        """Of one image's forward pass."""
        return encoder_flops(spec)

    def skeleton(
        self, spec: EncoderSpec, labels: Labels, dtype: str = "float32", remat: bool = False
    ) -> Skeleton[Model]:
        def build(rngs: nnx.Rngs) -> Model:
            encoder = Encoder(spec, dtype=dtype, remat=remat, rngs=rngs)
            return Model(encoder, self.build_head(encoder, labels, rngs))

        return Skeleton(build)

    def encode(self, model: Model, batch: Batch, canvases: jax.Array | None = None) -> Graph:
        """The graph of the batch's images, or of `canvases` made from them."""
        if canvases is None:
            canvases = to_canvas(batch["image"], model.encoder.spec.canvas)
        return model.encoder(model.encoder.cut(canvases, batch["aspect"]))

    def embed(self, model: Model, graph: Graph) -> jax.Array:
        return read_out(self.readout, model.encoder.spec, graph)

    def embedding_width(self, spec: EncoderSpec) -> int:
        return spec.width

    def choice_terms(self, spec: EncoderSpec, graph: Graph) -> dict[str, Term]:
        """The aggregator's two losses, and each extractor's share by level."""
        if graph.log_choice is None:
            return {}
        members = level_members(spec, graph)[..., None]
        counts = members.sum(1)
        shares = jnp.sum(members * jnp.exp(graph.log_choice)[:, :, None], axis=1)
        valid = graph.patches.valid
        return {
            "divergence": Term(divergence_loss(graph.log_choice, valid), scale=self.divergence),
            "balance": Term(balance_loss(graph.log_choice, valid), scale=self.balance),
            "extractor_shares": Term(shares / jnp.maximum(counts, 1), counts, scale=0),
        }


def example_keys(batch: Batch, stream: int) -> jax.Array:
    """(B,) keys that depend on the run's seed and the example's global position alone."""
    keys = jax.random.wrap_key_data(batch["seed"], impl="threefry2x32")
    return jax.vmap(lambda key: jax.random.fold_in(key, stream))(keys)


def distorted_canvases(batch: Batch, spec: EncoderSpec, augment: Augmentation) -> jax.Array:
    """Float (B, canvas, canvas, 3). This uses stream 0 of the example keys."""
    canvases = to_canvas(batch["image"], spec.canvas)
    return jax.vmap(lambda key, x: distort(key, x, augment))(example_keys(batch, 0), canvases)
