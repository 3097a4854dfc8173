"""What the trainer asks of a task. To add one, subclass `Task` in your config file."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx

from hindsight_jax.data.augment import distort, to_canvas
from hindsight_jax.data.config import Augmentation, DataConfig
from hindsight_jax.data.source import Source
from hindsight_jax.data.splits import Splits, open_splits
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.aggregator import balance_loss, divergence_loss
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.flops import encoder_flops
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.presets import PRESETS
from hindsight_jax.models.readouts import (
    check_readout,
    graph_pooling,
    level_members,
    read_out,
    readout_width,
    resolve_readout,
)
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.description import Description
from hindsight_jax.tasks.scoring import MeanScorer, Scorer

if TYPE_CHECKING:
    from hindsight_jax.storage.stored import StoredModel

Batch = Mapping[str, jax.Array]  # see data.pipeline
READOUT_WEIGHTS = "head.readout."  # how the names of a learned readout's begin
_LAYOUT = "levels", "splits", "score", "first_level", "root_grid", "parents", "zoom_positions"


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
    rates: Mapping[str, float] = {}  # peak rates of their own, by how the parameters' names begin
    eval_every: int = 0  # in place of config.eval_every
    # Changes the model as a later phase starts. It gets batches as `calibrate` does.
    begin: Callable[[Any, Iterator[Batch]], None] | None = None

    @property
    def passes(self) -> int:
        """A step's cost in forward passes: the backward one costs two, unless the head is all."""
        return 3 if any(prefix.startswith("encoder.") for prefix in self.trains) else 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseTask(abc.ABC):
    """All that the trainer knows of a task, whatever its encoder. Its fields are `config.task.*`.

    A model is a module with an `encoder` and a `head`. A spec is a dataclass, whose fields are
    `config.model.*`, with a `canvas` and a `node_count`.
    """

    labelled: ClassVar[bool] = True
    spec_class: ClassVar[type]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    layout_fields: ClassVar[tuple[str, ...]] = ()  # the spec's, on which no weight depends
    path_fields: ClassVar[tuple[str, ...]] = ()  # its own that may name files, which exports omit

    @abc.abstractmethod
    def skeleton(
        self, spec: Any, labels: Labels, dtype: str = "float32", remat: bool = False
    ) -> Skeleton[Any]: ...

    @abc.abstractmethod
    def losses(self, model: Any, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        """The trainer leaves out the examples that are not `valid`."""

    @abc.abstractmethod
    def stored_spec(self, description: Description, **changes: Any) -> Any: ...

    @abc.abstractmethod
    def flops(self, spec: Any) -> int:
        """Of one image's forward pass."""

    @abc.abstractmethod
    def embedding_width(self, spec: Any) -> int: ...

    @abc.abstractmethod
    def node_values(self, spec: Any, platform: str) -> int:
        """About how many numbers inference holds at once for each node."""

    @abc.abstractmethod
    def outputs(self, model: Any, batch: Batch) -> dict[str, jax.Array]:
        """What a loaded model gives: "embeddings" and, from a classifier, "probabilities"."""

    def head_flops(self, spec: Any, labels: Labels) -> int:
        """What a head whose size follows the data adds to `flops`."""
        return 0

    def forward_flops(self, spec: Any, labels: Labels) -> int:
        return self.flops(spec) + self.head_flops(spec, labels)

    @property
    def stored_teacher(self) -> "StoredModel | None":
        """Training puts its encoder in `model.teacher`, and neither trains nor saves it."""
        return None

    def input_canvas(self, spec: Any) -> int:
        """The largest side at which training reads an image."""
        return spec.canvas

    def resolved(self, spec: Any) -> Self:
        """The task as it is stored, with each "auto" replaced."""
        return self

    def check(self, spec: Any, augment: Augmentation) -> None:  # noqa: B027
        """Refuse settings that cannot work, before anything compiles."""

    def check_batch(self, batch_size: int, micro_batch: int) -> None:  # noqa: B027
        """Refuse a way of splitting the batch that would change the loss."""

    def open_data(self, data: DataConfig, seed: int) -> Splits:
        return open_splits(data, labelled=self.labelled, seed=seed)

    def labels(self, splits: Splits, init: Description | None) -> Labels:
        """Asked once for a new run, and stored with the model."""
        return Labels(tuple(splits.classes), splits.multilabel) if self.labelled else Labels()

    def check_labels(self, labels: Labels) -> None:  # noqa: B027
        """Refuse to resume a run whose stored labels no longer hold."""

    def with_targets(self, source: Source, labels: Labels) -> Source:
        """The source, with whatever arrays its batches need beside the images and classes."""
        return source

    def phases(self, steps: int) -> list[Phase]:
        return [Phase(steps)]

    def prepare(self, model: Any, batches: Iterator[Batch]) -> None:  # noqa: B027
        """Set frozen state for a new head, from shuffled training batches without augmentation."""

    def remember(self, model: Any, batch: Batch, augment: Augmentation) -> dict[str, jax.Array]:
        """Arrays with a row for each example, computed once for the phases that ask for them."""
        return {}

    def calibrate(self, model: Any, batches: Iterator[Batch]) -> None:  # noqa: B027
        """After `prepare`, if the first phase remembers: the same, from what it remembers."""

    def evaluate(self, model: Any, batch: Batch) -> dict[str, jax.Array]:
        """Arrays with a row for each example, for `scorer`."""
        terms = self.losses(model, batch, Augmentation()).values()
        return {"loss": jnp.asarray(sum(term.scale * term.value for term in terms if term.scale))}

    def scorer(self, labels: Labels) -> Scorer:
        return MeanScorer()

    def merit(self, scores: Mapping[str, Any]) -> float:
        """The best checkpoint is the one with the highest merit."""
        return -scores["loss"]

    def pictures(self, model: Any, batch: Batch) -> dict[str, jax.Array]:
        """(B, height, width, 3) images in 0..1, for TensorBoard."""
        return {}

    def files(self, model: Any) -> dict[str, bytes]:
        """What a finished run leaves in its folder, by name. Every host is asked."""
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(BaseTask):
    """A task of the HindSight encoder."""

    spec_class: ClassVar[type] = EncoderSpec
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    layout_fields: ClassVar[tuple[str, ...]] = _LAYOUT

    readout: str = "auto"
    readout_maps: int = 4
    divergence: float = 0.01
    balance: float = 0.01

    def __post_init__(self) -> None:
        require_at_least(0, self, "task", "divergence", "balance")
        require(1 <= self.readout_maps <= 64, "task.readout_maps must be from 1 to 64")

    @abc.abstractmethod
    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> nnx.Module: ...

    def stored_spec(self, description: Description, **changes: Any) -> EncoderSpec:
        return description.spec(**changes)

    def resolved(self, spec: EncoderSpec) -> Self:
        return dataclasses.replace(self, readout=resolve_readout(self.readout, spec))

    def check(self, spec: EncoderSpec, augment: Augmentation) -> None:
        check_readout(self.readout, spec)

    def flops(self, spec: EncoderSpec) -> int:
        return encoder_flops(spec)

    def node_values(self, spec: EncoderSpec, platform: str) -> int:
        extractors = spec.patch_size**2 * spec.channels * spec.extractors
        return extractors + spec.heads * spec.node_count + spec.ffn_width

    def skeleton(
        self, spec: EncoderSpec, labels: Labels, dtype: str = "float32", remat: bool = False
    ) -> Skeleton[Model]:
        def build(rngs: nnx.Rngs) -> Model:
            encoder = Encoder(spec, dtype=dtype, remat=remat, rngs=rngs)
            model = Model(encoder, self.build_head(encoder, labels, rngs))
            if self.readout == "pooling":
                model.head.readout = graph_pooling(self.readout_maps)
            return model

        return Skeleton(build)

    def encode(self, model: Model, batch: Batch, canvases: jax.Array | None = None) -> Graph:
        """The graph of the batch's images, or of `canvases` made from them."""
        if canvases is None:
            canvases = to_canvas(batch["image"], model.encoder.spec.canvas)
        return model.encoder(model.encoder.cut(canvases, batch["aspect"]))

    def embed(self, model: Model, graph: Graph) -> jax.Array:
        pooling = model.head.readout if self.readout == "pooling" else None
        return read_out(self.readout, model.encoder.spec, graph, pooling)

    def outputs(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        return {"embeddings": self.embed(model, self.encode(model, batch))}

    def embedding_width(self, spec: EncoderSpec) -> int:
        return readout_width(self.readout, spec, self.readout_maps)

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadFirst(Task):
    """The head alone trains for a share of the steps, then the whole model. 1 is a linear probe."""

    frozen_share: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.frozen_share <= 1, "task.frozen_share must be from 0 to 1")

    def phases(self, steps: int) -> list[Phase]:
        frozen = Phase(round(self.frozen_share * steps), ("head.",), remembers=True)
        return [phase for phase in (frozen, Phase(steps - frozen.steps)) if phase.steps]


def mean_term(values: jax.Array, valid: jax.Array, scale: float = 1.0) -> Term:
    """Weighted by each image's count, so that the batch's loss is the mean over all its values."""
    axes = tuple(range(1, values.ndim))
    counts = valid.sum(axes)
    return Term(jnp.where(valid, values, 0).sum(axes) / jnp.maximum(counts, 1), counts, scale)


def example_keys(batch: Batch, stream: int) -> jax.Array:
    """(B,) keys that depend on the run's seed and the example's global position alone."""
    keys = jax.random.wrap_key_data(batch["seed"], impl="threefry2x32")
    return jax.vmap(lambda key: jax.random.fold_in(key, stream))(keys)


def distorted_canvases(
    batch: Batch, side: int, augment: Augmentation, moves: bool = True
) -> jax.Array:
    """Float (B, side, side, 3). This uses stream 0 of the example keys."""
    canvases, keys = to_canvas(batch["image"], side), example_keys(batch, 0)
    return jax.vmap(lambda key, canvas: distort(key, canvas, augment, moves))(keys, canvases)
