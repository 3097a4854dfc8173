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
from hindsight_jax.errors import UserError
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.presets import preset
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.description import Description, plain
from hindsight_jax.storage.stored import StoredModel, open_model
from hindsight_jax.tasks.kinds import describe_task
from hindsight_jax.tasks.task import Labels
from hindsight_jax.training import hosts, sharding
from hindsight_jax.training.accelerators import fastest_dtype
from hindsight_jax.training.config import Config

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    config: Config
    spec: EncoderSpec
    splits: Splits
    mesh: Mesh
    init: StoredModel | None  # None also when a checkpoint of this run supersedes it
    input_size: int
    labels: Labels

    @property
    def steps(self) -> int:
        return self.config.step_count(len(self.splits.train))

    @property
    def dtype(self) -> str:
        chosen = self.config.dtype
        return fastest_dtype(self.mesh.local_devices[0]) if chosen == "auto" else chosen

    @functools.cached_property
    def workers(self) -> int:
        """Every host must ask at the same point."""
        return hosts.loader_workers(self.config.data.workers)

    @functools.cached_property
    def skeleton(self) -> Skeleton[Model]:
        return self.config.task.skeleton(self.spec, self.labels, self.dtype, self.config.remat)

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


def resolve_job(config: Config, resumed: Description | None, mesh: Mesh) -> Job:
    """Everything that a user can get wrong is found here, before anything compiles."""
    sharding.check_batch(config.batch_size, config.accumulate, mesh)
    spec, init = resolve_architecture(config, resumed)
    splits = config.task.open_data(config.data, config.seed)
    logger.info("%s", splits.describe())
    input_size = resumed.input_size if resumed else splits.input_size(spec.canvas)
    if resumed:
        labels = Labels.stored_in(resumed)
    else:
        labels = config.task.labels(splits, init.description if init else None)
    return Job(config, spec, splits, mesh, init, input_size, labels)


def resolve_architecture(
    config: Config, resumed: Description | None = None
) -> tuple[EncoderSpec, StoredModel | None]:
    init = None
    if not config.init:
        spec = preset(config.preset, **config.model)
    elif resumed:  # `init` may be gone by now
        spec = resumed.spec(**config.model)
    else:
        try:
            init = open_model(config.init, config.init_step)
        except UserError as error:
            raise UserError(f"init: {error}") from error
        spec = init.description.spec(**config.model)
    config.task.check(spec, config.augment)
    return spec, init
