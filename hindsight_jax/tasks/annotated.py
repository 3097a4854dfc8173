"""What detection, scene graphs, captions and questions share."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from hindsight_jax.data.annotated_sources import open_annotated_splits
from hindsight_jax.data.annotations import Annotated, Kind
from hindsight_jax.data.config import Augmentation, DataConfig
from hindsight_jax.data.source import Source
from hindsight_jax.data.splits import Splits
from hindsight_jax.data.targets import Targets
from hindsight_jax.errors import require
from hindsight_jax.models.decoder import DecoderSize
from hindsight_jax.models.encoder import Graph
from hindsight_jax.models.flops import decoder_layer_flops
from hindsight_jax.models.model import Model
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.patches.cutting import Patches
from hindsight_jax.storage.description import Description
from hindsight_jax.tasks.kinds import kind_of
from hindsight_jax.tasks.task import Batch, HeadFirst, Labels, Term, distorted_canvases

Arrays = dict[str, jax.Array]
# From one example's row of `evaluate` to plain JSON: one dict, or one for each question.
Describe = Callable[[Mapping[str, np.ndarray]], list[dict[str, Any]]]

_PATCH_FIELDS = ("meta", "boxes", "level", "parent", "valid")


class Wishes(NamedTuple):
    """What a user asks of predictions."""

    top_k: int = 1
    threshold: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnnotatedTask(HeadFirst):
    reads: ClassVar[Kind]
    truth: ClassVar[tuple[str, ...]]  # the arrays of a batch that the scorer needs

    decoder_width: int = 256
    decoder_depth: int = 3
    decoder_heads: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.decoder.check()

    @abc.abstractmethod
    def labels_of(self, source: Annotated, earlier: Labels | None) -> Labels:
        """`earlier` are those of an `init` of this same task. Returning them keeps its head."""

    @abc.abstractmethod
    def targets(self, source: Annotated, labels: Labels) -> Targets: ...

    @abc.abstractmethod
    def head_losses(
        self, head: Any, graph: Graph, batch: Batch, smoothing: float
    ) -> dict[str, Term]: ...

    @abc.abstractmethod
    def infer(self, head: Any, graph: Graph, batch: Batch) -> Arrays:
        """What the model finds, as arrays with a row for each example."""

    @abc.abstractmethod
    def describer(self, labels: Labels, wishes: Wishes) -> Describe: ...

    @property
    def decoder(self) -> DecoderSize:
        return DecoderSize(self.decoder_width, self.decoder_depth, self.decoder_heads)

    def layer_flops(self, spec: EncoderSpec, rows: int) -> int:
        return self.decoder_depth * decoder_layer_flops(spec, rows, self.decoder_width)

    def check(self, spec: EncoderSpec, augment: Augmentation) -> None:
        super().check(spec, augment)
        for field in ("shift", "mixup", "cutmix"):
            require(not getattr(augment, field), f"augment.{field} must be 0 with {self.reads}")

    def open_data(self, data: DataConfig, seed: int) -> Splits:
        return open_annotated_splits(data, self.reads, seed)

    def labels(self, splits: Splits, init: Description | None) -> Labels:
        assert isinstance(splits.train, Annotated)
        same = init is not None and init.task["kind"] == kind_of(type(self))
        return self.labels_of(splits.train, Labels.stored_in(init) if init and same else None)

    def with_targets(self, source: Source, labels: Labels) -> Source:
        assert isinstance(source, Annotated)
        return self.targets(source, labels)

    def remember(self, model: Model, batch: Batch, augment: Augmentation) -> Arrays:
        graph = self._augmented(model, batch, augment)
        return {
            **{name: x for name, x in batch.items() if name not in ("image", "seed", "valid")},
            **{f"patches.{name}": getattr(graph.patches, name) for name in _PATCH_FIELDS},
            "nodes": graph.nodes,
        }

    def losses(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        if "nodes" in batch:
            fields = {name: batch[f"patches.{name}"] for name in _PATCH_FIELDS}
            patches = Patches(pixels=batch["nodes"][..., :0], **fields)
            graph = Graph(batch["nodes"], patches, log_choice=None, token=None, attention=None)
        else:
            graph = self._augmented(model, batch, augment)
        terms = self.head_losses(model.head, graph, batch, augment.label_smoothing)
        return terms | self.choice_terms(model.encoder.spec, graph)

    def evaluate(self, model: Model, batch: Batch) -> Arrays:
        """Without targets in the batch, this is prediction."""
        given = {name: batch[name] for name in self.truth if name in batch}
        return {
            **{name: batch[name] for name in ("index", "size")},
            **{f"true_{name}": values for name, values in given.items()},
            **self.infer(model.head, self.encode(model, batch), batch),
        }

    def _augmented(self, model: Model, batch: Batch, augment: Augmentation) -> Graph:
        canvases = distorted_canvases(batch, model.encoder.spec.canvas, augment, moves=False)
        return self.encode(model, batch, canvases)


def covers(known: Sequence[str], needed: Sequence[str]) -> bool:
    return set(needed) <= set(known)


def rounded(value: Any, digits: int = 4) -> Any:
    return np.asarray(value, np.float64).round(digits).tolist()
