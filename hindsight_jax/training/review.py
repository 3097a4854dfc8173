"""The evaluation that ends each stretch of training."""

import contextlib
import functools
import logging
import math

import jax
import numpy as np

from hindsight_jax.data.config import Augmentation
from hindsight_jax.data.pipeline import train_batches
from hindsight_jax.models.model import Weights
from hindsight_jax.storage.metrics import Record
from hindsight_jax.tasks.task import BaseTask, Batch
from hindsight_jax.training import sharding
from hindsight_jax.training.evaluation import Inference, score
from hindsight_jax.training.job import Job
from hindsight_jax.training.journal import Journal
from hindsight_jax.training.state import State

logger = logging.getLogger(__name__)

_PREFIX = "eval/"
_PICTURES = 8


class Review:
    def __init__(self, job: Job, journal: Journal) -> None:
        self._job, self._journal, self._task = job, journal, job.config.task
        self._evaluate = Inference(self._task.evaluate, job.skeleton, job.mesh, self._task)
        self._pictures = jax.jit(self._draw, out_shardings=sharding.batch_sharding(job.mesh))

    def __call__(self, record: Record, state: State) -> None:
        """Add the scores to the step's record, and log it."""
        scores = self._scores(state)
        if scores:
            shown = ", ".join(f"{name} {value:.6g}" for name, value in scores.items())
            logger.info("step %d, evaluation: %s", record["step"], shown)
            record = record | {_PREFIX + name: value for name, value in scores.items()}
            earlier = [r for r in self._journal.records if r.get("best")][-1:]
            record["best"] = all(self._merit(record) >= self._merit(r) for r in earlier)
        self._journal.log(record)
        if self._journal.run and type(self._task).pictures is not BaseTask.pictures:
            self._show(record["step"], state)

    def _merit(self, record: Record) -> float:
        scores = {n.removeprefix(_PREFIX): x for n, x in record.items() if n.startswith(_PREFIX)}
        return self._task.merit(scores)

    def _scores(self, state: State) -> dict[str, float]:
        job, source = self._job, self._job.splits.eval
        if source is None:
            return {}
        outputs = self._evaluate.over_source(
            state.weights_for_use,
            source,
            size=job.input_size,
            batch_size=job.config.micro_batch,
            workers=job.workers,
            on_broken=lambda _, error: logger.warning("left out of the evaluation: %s", error),
        )
        with contextlib.closing(outputs):
            scores = score(self._task, job.labels, outputs)
        if missing := len(source) - scores["count"]:
            scores["broken_files"] = missing
        return {name: value for name, value in scores.items() if isinstance(value, int | float)}

    def _show(self, step: int, state: State) -> None:
        pictures = self._pictures(state.weights_for_use, self._sample)
        self._journal.show(step, {name: _first_rows(x) for name, x in pictures.items()})

    def _draw(self, weights: Weights, batch: Batch) -> dict[str, jax.Array]:
        job = self._job
        return self._task.pictures(job.skeleton(sharding.gather_weights(job.mesh, weights)), batch)

    @functools.cached_property
    def _sample(self) -> Batch:
        """The same few images each time. A pod's whole batch would give gigabytes of pictures."""
        job, shards = self._job, sharding.batch_shards(self._job.mesh)
        size = min(job.config.micro_batch, shards * math.ceil(_PICTURES / shards))
        batches = train_batches(
            job.splits.train,
            size=job.input_size,
            batch_size=size,
            position=0,
            seed=job.config.seed,
            augment=Augmentation(),
            workers=0,
            max_broken=1,
            rows=sharding.local_rows(job.mesh, size),
        )
        with contextlib.closing(batches):
            return sharding.put_batch(job.mesh, next(batches), size)


def _first_rows(array: jax.Array) -> np.ndarray:
    """Of those that this host holds."""
    shards = {shard.index[0].start or 0: shard.data for shard in array.addressable_shards}
    return np.concatenate([shards[start] for start in sorted(shards)])[:_PICTURES]
