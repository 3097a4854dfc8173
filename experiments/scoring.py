"""A trained model's outputs on held-out images."""

import contextlib
import functools
from collections.abc import Callable

import jax
import numpy as np
from flax import nnx

from hindsight_jax.data.pipeline import eval_batches
from hindsight_jax.data.scene_source import open_scenes
from hindsight_jax.data.source import Arrays, Source
from hindsight_jax.models.model import Model
from hindsight_jax.tasks.task import Batch, Task

Function = Callable[[Task, Model, Batch], dict[str, jax.Array]]
_BATCH = 100


@functools.cache
def held_out_scenes(settings: str) -> Source:
    return open_scenes(f"scenes/test:{settings}")


@functools.cache
def _batches(source: Source, size: int) -> list[Arrays]:
    with contextlib.closing(eval_batches(source, size=size, batch_size=_BATCH, workers=0)) as all_:
        return list(all_)


@nnx.jit(static_argnums=(0, 1))
def _apply(function: Function, task: Task, model: Model, batch: Batch) -> dict[str, jax.Array]:
    return function(task, model, batch)


def outputs(function: Function, task: Task, model: Model, source: Source) -> Arrays:
    size = source.longest_side() or model.encoder.spec.canvas
    rows = [_apply(function, task, model, jax.device_put(b)) for b in _batches(source, size)]
    return {name: np.concatenate([row[name] for row in rows])[: len(source)] for name in rows[0]}


def _classify(task: Task, model: Model, batch: Batch) -> dict[str, jax.Array]:
    return task.evaluate(model, batch)


def probabilities(task: Task, model: Model, source: Source) -> np.ndarray:
    return outputs(_classify, task, model, source)["probabilities"]


def accuracy(task: Task, model: Model, source: Source) -> float:
    return float(np.mean(probabilities(task, model, source).argmax(1) == source.labels()))
