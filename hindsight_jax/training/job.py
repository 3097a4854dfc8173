"""A config made definite: its data, architecture, length, precision and mesh."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any

import jax
from jax.sharding import Mesh

from hindsight_jax.data.config import Augmentation
from hindsight_jax.data.pipeline import train_batches
from hindsight_jax.data.splits import Splits
from hindsight_jax.errors import UserError, require
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.description import Description, plain
from hindsight_jax.storage.stored import StoredModel, open_model
from hindsight_jax.tasks.kinds import describe_task
from hindsight_jax.tasks.task import Labels
from hindsight_jax.training import hosts, sharding
from hindsight_jax.training.accelerators import fastest_dtype
from hindsight_jax.training.config import Config
from hindsight_jax.training.teaching import with_teacher

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    config: Config
    spec: Any  # of the task's `spec_class`
    splits: Splits
    mesh: Mesh
    init: StoredModel | None  # None also when a checkpoint of this run supersedes it
    input_size: int
    labels: Labels
    shows_progress: bool

    @property
    def steps(self) -> int:
        return self.config.step_count(len(self.splits.train))

    @property
    def dtype(self) -> str:
        chosen = self.config.dtype
        return fastest_dtype(self.mesh.local_devices[0]) if chosen == "auto" else chosen

    @property
    def flops(self) -> int:
        """Of one image's forward pass."""
        return self.config.task.forward_flops(self.spec, self.labels)

    @functools.cached_property
    def workers(self) -> int:
        """Every host must ask at the same point."""
        return hosts.loader_workers(self.config.data.workers)

    @functools.cached_property
    def skeleton(self) -> Skeleton[Model]:
        task = self.config.task
        skeleton = task.skeleton(self.spec, self.labels, self.dtype, self.config.remat)
        return with_teacher(skeleton, task, self.dtype)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The config as config.json holds it, with nothing left to resolve."""
        return plain(self.config) | {
            "task": describe_task(self.config.task),
            "model": plain(self.spec),
            "init": self.config.init.rstrip("/"),
            "steps": self.steps,
            "dtype": self.dtype,
        }

    def description(self, step: int) -> Description:
        return Description(
            encoder=self.settings["model"],
            task=self.settings["task"],
            classes=list(self.labels.classes),
            multilabel=self.labels.multilabel,
            input_size=self.input_size,
            dtype=self.dtype,
            step=step,
            tables=dict(self.labels.tables),
        )

    @contextlib.contextmanager
    def batches(self, position: int, augment: Augmentation) -> Iterator[Any]:
        """This host's rows of each micro-batch, from a global position on."""
        config = self.config
        iterator = train_batches(
            self.splits.train,
            size=self.input_size,
            batch_size=config.micro_batch,
            position=position,
            seed=config.seed,
            augment=augment,
            workers=self.workers,
            max_broken=config.data.max_broken,
            rows=sharding.local_rows(self.mesh, config.micro_batch),
        )
        with contextlib.closing(iterator):
            yield iterator

    def put(self, rows: Any) -> dict[str, jax.Array]:
        return sharding.put_batch(self.mesh, rows, self.config.micro_batch)


def resolve_job(
    config: Config,
    resumed: Description | None,
    mesh: Mesh,
    splits: Splits | None = None,
    progress: bool = True,
) -> Job:
    """Everything that a user can get wrong is found here, before anything compiles."""
    sharding.check_batch(config.batch_size, config.accumulate, mesh)
    spec, init = resolve_architecture(config, resumed)
    task = config.task.resolved(spec)
    splits = splits or task.open_data(config.data, config.seed)
    logger.info("%s", splits.describe())
    if resumed:
        input_size, labels = resumed.input_size, Labels.stored_in(resumed)
        task.check_labels(labels)
    else:
        input_size = splits.input_size(task.input_canvas(spec))
        labels = task.labels(splits, init.description if init else None)
    splits = dataclasses.replace(
        splits,
        train=task.with_targets(splits.train, labels),
        eval=splits.eval and task.with_targets(splits.eval, labels),
    )
    config = dataclasses.replace(config, task=task)
    return Job(config, spec, splits, mesh, init, input_size, labels, progress and hosts.is_first())


def resolve_architecture(
    config: Config, resumed: Description | None = None
) -> tuple[Any, StoredModel | None]:
    """The task's spec, and the model that a new run starts from."""
    task, init = config.task, None
    if not config.init:
        spec = task.spec_class(**{**task.presets[config.preset], **config.model})
    elif resumed:  # `init` may be gone by now
        spec = task.stored_spec(resumed, **config.model)
    else:
        try:
            init = open_model(config.init, config.init_step)
            spec = task.stored_spec(init.description, **config.model)
        except UserError as error:
            raise UserError(f"init: {error}") from error
        trains_encoder = any(phase.passes > 1 for phase in task.phases(config.steps or 1000))
        if is_public(config, spec) and trains_encoder and "additions" not in config.model:
            spec = dataclasses.replace(spec, additions=True)
    require(
        "score" not in config.model or "splits" in config.model or spec.splits is not None,
        "model.score chooses a quadtree's splits, and this model has static grids: also set the "
        "budget, as in --config.model.levels=4 --config.model.splits=10",
    )
    task.check(spec, config.augment)
    return spec, init


def is_public(config: Config, spec: object) -> bool:
    """Whether the run starts from a public ViT's weights."""
    return bool(config.init) and isinstance(spec, EncoderSpec) and spec.is_vit
