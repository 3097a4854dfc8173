"""A phase's batches: images from the loader, or what the task remembers of them."""

import contextlib
import itertools
import logging
from collections.abc import Generator, Iterator
from typing import Any

import jax
import numpy as np

from hindsight_jax.data import seeds
from hindsight_jax.data.config import Augmentation
from hindsight_jax.data.pipeline import shuffled_order, skip_broken
from hindsight_jax.models.model import Model, Weights
from hindsight_jax.tasks.task import Batch, Phase
from hindsight_jax.training import sharding
from hindsight_jax.training.bars import progress_bar
from hindsight_jax.training.evaluation import Inference
from hindsight_jax.training.job import Job

logger = logging.getLogger(__name__)

MOST_BYTES = 8 * 2**30  # of each host's memory
_IMAGES_A_DEVICE = 32


class Feed:
    """Remembered arrays last until a phase that does not remember, which may change them."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._table: dict[str, np.ndarray] = {}
        self._fits = True  # until a table is found too large

    @property
    def recalls(self) -> bool:
        """Whether the latest phase's batches come from memory."""
        return bool(self._table)

    def batches(
        self, phase: Phase, weights: Weights, position: int
    ) -> contextlib.AbstractContextManager[Any]:
        """This host's rows of each micro-batch, from a global position on."""
        if self._fill(phase, weights):
            return contextlib.nullcontext(_Recalled(self.job, self._table, position))
        return self.job.batches(position, self.job.config.augment)

    def remembered(self, phase: Phase, weights: Weights) -> Generator[Batch, None, None]:
        """Batches on the devices, with what the task remembers of images without augmentation."""
        job = self.job
        if self._fill(phase, weights):
            yield from map(job.put, _Recalled(job, self._table, 0))
        else:
            remember = jax.jit(lambda weights, batch: self._remember(job.skeleton(weights), batch))
            yield from ({**batch, **remember(weights, batch)} for batch in self.plain())

    def plain(self) -> Iterator[Batch]:
        """Shuffled images on the devices, without augmentation."""
        with self.job.batches(0, Augmentation()) as batches:
            yield from map(self.job.put, batches)

    def _remember(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        return self.job.config.task.remember(model, batch, Augmentation())

    def _fill(self, phase: Phase, weights: Weights) -> bool:
        """Whether the table serves this phase. It does not pay unless examples come again."""
        config, count = self.job.config, len(self.job.splits.train)
        steps = sum(each.steps for each in config.task.phases(self.job.steps) if each.remembers)
        if not phase.remembers or config.augment.changes_pixels:
            self._table = {}
        elif not self._table and self._fits and steps * config.batch_size > count:
            self._table = self._compute(weights)
            self._fits = self.recalls
        return self.recalls

    def _compute(self, weights: Weights) -> dict[str, np.ndarray]:
        job, source = self.job, self.job.splits.train
        count, broken = len(source), itertools.count(1)

        def indexed(model: Model, batch: Batch) -> dict[str, jax.Array]:
            return {"index": batch["index"], **self._remember(model, batch)}

        outputs = Inference(indexed, job.skeleton, job.mesh, job.config.task).over_source(
            weights,
            source,
            size=job.input_size,
            batch_size=_IMAGES_A_DEVICE * sharding.batch_shards(job.mesh),
            workers=job.workers,
            on_broken=lambda index, error: skip_broken(
                error, next(broken), index + 1, count, job.config.data.max_broken
            ),
        )
        table: dict[str, np.ndarray] = {}
        bar = progress_bar(count, job.shows_progress, desc="encoding once", unit=" images", delay=2)
        with contextlib.closing(outputs), bar:
            for rows in outputs:
                size = count * sum(x.itemsize * np.prod(x.shape[1:]) for x in rows.values())
                if size > MOST_BYTES:
                    logger.info("%.3g GB is too much to keep, so each step encodes", size / 1e9)
                    return {}
                for name, x in {**rows, "valid": np.ones(len(rows["index"]), bool)}.items():
                    if name not in table:
                        table[name] = np.zeros((count, *x.shape[1:]), x.dtype)
                    table[name][rows["index"]] = x
                bar.update(len(rows["index"]))
        return table


class _Recalled(Iterator[dict[str, np.ndarray]]):
    """The examples that the loader would give, in its order, from the table."""

    def __init__(self, job: Job, table: dict[str, np.ndarray], position: int) -> None:
        self._config, self._table = job.config, table
        self._order = shuffled_order(len(job.splits.train), job.config.seed)
        self._positions = position + np.array(sharding.local_rows(job.mesh, job.config.micro_batch))
        self.broken = int(np.sum(~table["valid"]))

    def __next__(self) -> dict[str, np.ndarray]:
        positions = self._positions
        self._positions = positions + self._config.micro_batch
        indices = [self._order(position) for position in positions.tolist()]
        rows = {name: values[indices] for name, values in self._table.items()}
        return rows | {"seed": seeds.key_data(self._config.seed, positions)}
