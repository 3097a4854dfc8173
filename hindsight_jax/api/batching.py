"""Runs a function of a model over any count of images, in a few fixed batch sizes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import Mesh

from hindsight_jax.data.pipeline import OnBroken
from hindsight_jax.data.source import Source
from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.tasks.scoring import Rows
from hindsight_jax.tasks.task import BaseTask, Batch
from hindsight_jax.training.bars import progress_bar
from hindsight_jax.training.cpu import most_parts
from hindsight_jax.training.evaluation import Inference

Function = Callable[[Model, Batch], dict[str, jax.Array]]

_BUCKETS = (1, 4, 16, 64, 256)  # images on each device


def _image_values(task: BaseTask, spec: Any, platform: str) -> int:
    return spec.node_count * task.node_values(spec, platform) + 3 * spec.canvas**2


def easy_batch(task: BaseTask, spec: Any, platform: str) -> int:
    """The largest bucket whose activations one device, or one core, holds with ease."""
    values = _image_values(task, spec, platform)
    room = min(2**25 // values, 64) if platform == "cpu" else 2**30 // values
    return max(size for size in _BUCKETS if size <= max(room, 1))


def batch_sizes(task: BaseTask, spec: Any, mesh: Mesh, most: int | None) -> list[int]:
    """Ascending, over all devices."""
    platform = mesh.devices.flat[0].platform
    # One image may be more than easy, so the cores' total has a bound too.
    cores = min(most_parts(task, mesh), max(2**29 // _image_values(task, spec, platform), 1))
    easy = easy_batch(task, spec, platform) * cores
    largest = max(most // mesh.size, 1) if most else easy
    return [size * mesh.size for size in _BUCKETS if size < largest] + [largest * mesh.size]


class Runner:
    """Compiles each function once for each batch size that it meets."""

    def __init__(
        self,
        task: BaseTask,
        skeleton: Skeleton[Model],
        weights: Weights,
        mesh: Mesh,
        size: int,
        sizes: list[int],
    ) -> None:
        self._task, self._skeleton, self._weights, self._mesh = task, skeleton, weights, mesh
        self._size, self.batch_sizes = size, sizes
        self._compiled: dict[Function, Inference] = {}

    def __call__(
        self,
        function: Function,
        source: Source,
        *,
        on_broken: OnBroken | None = None,
        progress: bool = False,
    ) -> Iterator[Rows]:
        """The rows of the readable images, in order, a batch at a time."""
        if not len(source):
            return
        if function not in self._compiled:
            self._compiled[function] = Inference(function, self._skeleton, self._mesh, self._task)
        sizes = self.batch_sizes
        batch_size = next((size for size in sizes if size >= len(source)), sizes[-1])
        outputs = self._compiled[function].over_source(
            self._weights,
            source,
            size=self._size,
            batch_size=batch_size,
            # Sending pixels to another process costs more than resizing them here.
            workers=0 if source.in_memory else -1,
            on_broken=on_broken,
        )
        bar = progress_bar(len(source), progress and len(source) > batch_size, unit=" images")
        with contextlib.closing(outputs), bar:
            for rows in outputs:
                yield rows
                bar.update(min(batch_size, len(source) - bar.n))
