"""Scoring a model on a source, the same at any batch size, device count and process count."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from hindsight_jax.data.pipeline import OnBroken, eval_batches
from hindsight_jax.data.source import Source
from hindsight_jax.data.workers import map_ahead
from hindsight_jax.errors import require
from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.tasks.scoring import Rows
from hindsight_jax.tasks.task import BaseTask, Batch, Labels
from hindsight_jax.training import cpu, sharding


class Inference:
    """A function of a model and a batch, run on the mesh with its rows brought to every host."""

    def __init__(
        self,
        function: Callable[[Model, Batch], dict[str, jax.Array]],
        skeleton: Skeleton[Model],
        mesh: Mesh,
        task: BaseTask,
    ) -> None:
        def part(weights: Weights, batch: Batch, index: jax.Array, count: int) -> dict[str, Any]:
            batch = cpu.part_of(batch, index, count)
            outputs = function(skeleton(sharding.gather_weights(mesh, weights)), batch)
            return {name: batch[name] for name in ("valid", "label") if name in batch} | outputs

        self._mesh, self._most_parts = mesh, cpu.most_parts(task, mesh)
        self._part = jax.jit(part, static_argnums=3, out_shardings=sharding.replicated(mesh))

    def __call__(self, weights: Weights, batch: Batch) -> list[dict[str, jax.Array]]:
        """The outputs of each part of the batch, which may still be running."""
        count = cpu.part_counts(len(batch["valid"]), self._most_parts)[0]
        parts = cpu.parts_in_use(batch, count)
        return cpu.side_by_side(lambda index: self._part(weights, batch, index, count), parts)

    def over_source(
        self,
        weights: Weights,
        source: Source,
        *,
        size: int,
        batch_size: int,
        workers: int = -1,
        on_broken: OnBroken | None = None,
    ) -> Generator[Rows, None, None]:
        """The valid rows of each batch. The next batch runs while the caller reads these."""
        batches = eval_batches(
            source,
            size=size,
            batch_size=batch_size,
            workers=workers,
            rows=sharding.local_rows(self._mesh, batch_size),
            on_broken=on_broken,
        )

        def run(rows: Rows) -> list[dict[str, jax.Array]]:
            return self(weights, sharding.put_batch(self._mesh, rows, batch_size))

        running = None
        with contextlib.closing(batches):
            if self._most_parts > 1 and len(source) > batch_size:
                # A call waits for its slowest part, so a second one keeps the other cores busy.
                yield from map(_valid_rows, map_ahead(run, batches, 2))
                return
            for rows in batches:
                finished, running = running, run(rows)
                if finished is not None:
                    yield _valid_rows(finished)
            if running is not None:
                yield _valid_rows(running)


def score(task: BaseTask, labels: Labels, outputs: Iterable[Rows]) -> dict[str, Any]:
    """The task's metrics and "count", from the rows of its `evaluate`."""
    scorer, count = task.scorer(labels), 0
    for rows in outputs:
        scorer.add(rows)
        count += len(next(iter(rows.values())))
    require(count, "none of the evaluation images could be read")
    return {"count": count, **scorer.result()}


def _valid_rows(parts: list[dict[str, jax.Array]]) -> Rows:
    rows = jax.tree.map(lambda *values: np.concatenate(values), *jax.device_get(parts))
    valid = rows.pop("valid")
    return {name: values[valid] for name, values in rows.items()}
