"""How the host runs a step on a CPU. Other devices get one part and no options.

XLA shares each operation among the cores, so activations cross between their caches at every one,
and small operations leave cores idle. So the host runs equal parts of a batch side by side.
"""

import contextlib
import ctypes
import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from hindsight_jax.data.workers import map_ahead
from hindsight_jax.errors import UserError
from hindsight_jax.models.threads import cpu_threads
from hindsight_jax.tasks.task import BaseTask, Batch
from hindsight_jax.training.config import Config
from hindsight_jax.training.sharding import AnyMesh

Result = TypeVar("Result")

_LEAST_NODES = 512  # in a part of a training step: fewer do not repay a gradient of its own
_MOST_GRADIENT_BYTES = 2**29  # of all parts together


def _is_cpu(mesh: AnyMesh) -> bool:
    return isinstance(mesh, Mesh) and mesh.devices.flat[0].platform == "cpu"


def most_parts(task: BaseTask, mesh: AnyMesh) -> int:
    """A user's task takes its batches whole, since it may compare examples without saying so."""
    shipped = type(task).__module__.startswith("hindsight_jax.")
    return cpu_threads() if shipped and _is_cpu(mesh) and mesh.size == 1 else 1


def part_counts(rows: int, most: int) -> list[int]:
    """Those that a batch of so many rows allows, from the most down to 1."""
    return [count for count in range(most, 0, -1) if rows % count == 0]


def training_parts(config: Config, spec: Any, mesh: AnyMesh, gradient_bytes: int) -> int:
    """The most parts of a micro-batch that pay, and that leave the loss as it is."""
    most = min(
        most_parts(config.task, mesh),
        spec.node_count * config.micro_batch // _LEAST_NODES,
        _MOST_GRADIENT_BYTES // max(gradient_bytes, 1),
    )
    for count in part_counts(config.micro_batch, most):
        with contextlib.suppress(UserError):  # from the checks of accumulation
            dataclasses.replace(config, accumulate=config.accumulate * count)
            return count
    return 1


def part_of(batch: Batch, index: jax.Array, count: int) -> Batch:
    """Inside jit, so that one compilation serves every part."""
    if count == 1:
        return batch
    size = len(batch["valid"]) // count
    return {n: jax.lax.dynamic_slice_in_dim(x, index * size, size) for n, x in batch.items()}


def parts_in_use(batch: Batch, count: int) -> list[int]:
    """Those that hold more than padding, or else the first."""
    if count == 1:
        return [0]
    return np.flatnonzero(np.asarray(batch["valid"]).reshape(count, -1).any(1)).tolist() or [0]


def side_by_side(run: Callable[[int], Result], parts: Sequence[int]) -> list[Result]:
    """Each part's result, in order. JAX overlaps calls only if different threads make them."""
    if len(parts) == 1:
        return [run(parts[0])]
    return list(map_ahead(lambda part: jax.block_until_ready(run(part)), parts, len(parts)))


def training_options(config: Config, mesh: AnyMesh) -> dict[str, str]:
    """With its YNNPACK kernels on, XLA takes six times as long over a bfloat16 step."""
    slow = _is_cpu(mesh) and config.dtype == "bfloat16"
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if slow else {}


def release_freed_memory() -> None:
    """glibc would keep what the compiler has freed, which rivals a step's own needs."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
