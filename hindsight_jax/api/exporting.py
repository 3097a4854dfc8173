"""What goes into an export: the model card, and the `jax.export` artefact."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from hindsight_jax.api.batching import easy_batch
from hindsight_jax.errors import require
from hindsight_jax.storage import exports
from hindsight_jax.storage.files import run_path

if TYPE_CHECKING:
    from hindsight_jax.api.model import LoadedModel

logger = logging.getLogger(__name__)

Arrays = dict[str, jax.Array]

PLATFORMS = ("cpu", "cuda", "tpu")
_MOST_IN_BLOCK = 16
_MOST_ARTEFACT_BYTES = 2_000_000_000  # a FlatBuffer holds less than 2 GiB


def export(
    model: "LoadedModel", folder: str | os.PathLike[str], artefact: bool, overwrite: bool
) -> None:
    require(os.fspath(folder), "the export's folder is empty text")
    path = run_path(folder)
    exports.check_destination(path, overwrite)
    if not model.has_head:
        logger.warning("exporting the encoder alone: give the task's class to keep its head")
    weights = jax.device_get(model.weights)
    serialized = _artefact(model, weights) if artefact else None
    task = model.description.task | dict.fromkeys(model.task.path_fields, "")
    description = dataclasses.replace(model.description, task=task)
    exports.write_export(path, description, weights, model.card(artefact), serialized, overwrite)


def _artefact(model: "LoadedModel", weights: dict[str, np.ndarray]) -> bytes:
    """In float32, which needs no kernel that only one back end has."""
    require(
        sum(weight.nbytes for weight in weights.values()) < _MOST_ARTEFACT_BYTES,
        "an artefact holds at most 2 GB of weights: export this model without one",
    )
    skeleton = model.task.skeleton(model.spec, model.labels, "float32")
    task = model.finder.task if model.finder else None
    block = min(easy_batch(model.task, model.spec, "cpu"), _MOST_IN_BLOCK)

    # The CPU's convolutions size their chunks by the batch, so the model is traced on a fixed one.
    def fixed(batch: Arrays) -> Arrays:
        built = skeleton(jax.tree.map(jnp.asarray, weights))
        if task is None:
            return model.task.outputs(built, batch)
        graph = task.encode(built, batch)
        return {"embeddings": task.embed(built, graph), **task.infer(built.head, graph, batch)}

    def in_blocks(batch: Arrays) -> Arrays:
        count = batch["aspect"].shape[0]
        rows = jnp.arange((count + block - 1) // block * block).reshape(-1, block)
        blocks = {name: jnp.take(x, rows, axis=0, mode="clip") for name, x in batch.items()}
        places = jnp.divmod(jnp.arange(count), block)
        return {name: x[places] for name, x in jax.lax.map(fixed, blocks).items()}

    def all_at_once(batch: Arrays) -> Arrays:
        outputs = jax.vmap(fixed)({name: x[:, None] for name, x in batch.items()})
        return {name: x[:, 0] for name, x in outputs.items()}

    def any_batch(images: jax.Array, aspects: jax.Array, *questions: jax.Array) -> Arrays:
        batch = {"image": images, "aspect": aspects}
        if questions:
            batch["tokens"] = questions[0][:, None]
        return jax.lax.platform_dependent(batch, cpu=in_blocks, default=all_at_once)

    (count,), size = jax.export.symbolic_shape("n"), model.input_size
    inputs = [
        jax.ShapeDtypeStruct((count, size, size, 3), np.uint8),
        jax.ShapeDtypeStruct((count,), np.float32),
    ]
    if task and task.reads == "questions":
        length = model.description.task["max_tokens"] + 1
        inputs.append(jax.ShapeDtypeStruct((count, length), np.int32))
    with _without_source_locations():
        exported = jax.export.export(jax.jit(any_batch), platforms=PLATFORMS)(*inputs)
    return bytes(exported.serialize())


@contextlib.contextmanager
def _without_source_locations() -> Iterator[None]:
    """JAX would store the paths of this machine's files beside each operation."""
    setting = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, setting)
    jax.config.update(setting, 0)
    try:
        yield
    finally:
        jax.config.update(setting, before)
