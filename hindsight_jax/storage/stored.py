"""A stored model's weights, restored strictly. `init`, `eval`, `export` and `load` come here."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Mapping

import jax
import numpy as np
from etils import epath

from hindsight_jax.errors import require
from hindsight_jax.models.model import Weights
from hindsight_jax.storage import checkpoints, exports, public_files
from hindsight_jax.storage.description import Description, Shapes, shape_differences
from hindsight_jax.storage.files import run_path
from hindsight_jax.storage.public_config import PublicConfig
from hindsight_jax.storage.public_weights import PublicWeights
from hindsight_jax.storage.runs import Step, open_checkpoint

logger = logging.getLogger(__name__)

Wanted = Mapping[str, jax.ShapeDtypeStruct]  # each with the sharding that it is to have


@dataclasses.dataclass(frozen=True)
class StoredModel:
    path: epath.Path
    description: Description
    shapes: Shapes
    read: Callable[[Wanted], Weights]
    meta: checkpoints.Meta | None = None  # only a run has one

    def differences(self, wanted: Wanted, part: str) -> list[str]:
        """How the stored `part` ("encoder" or "head") differs from the wanted one."""
        return shape_differences(
            {name: shape for name, shape in self.shapes.items() if name.startswith(f"{part}.")},
            {name: like.shape for name, like in wanted.items() if name.startswith(f"{part}.")},
        )

    def restore(self, wanted: Wanted, *parts: str) -> Weights:
        """Every weight of the parts. One that is missing, extra or misshapen is an error."""
        for part in parts:
            lines = self.differences(wanted, part)
            require(not lines, "\n  ".join([f"the {part} in {self.path} does not fit:", *lines]))
        return self.read({n: shape for n, shape in wanted.items() if n.split(".")[0] in parts})


def open_model(path: str | os.PathLike[str], step: Step = "latest") -> StoredModel:
    """Public weights, an export, or a run's checkpoint: the latest unless another is named."""
    if files := public_files.hub_files(path):
        return _open_public(files, step)
    folder = run_path(path)
    require(not folder.is_file(), f"{folder} is a file: give the model's folder")
    if folder.is_dir():
        if files := public_files.folder_files(folder):
            return _open_public(files, step)
        if not (folder / checkpoints.FOLDER).exists() and exports.is_export(folder):
            return _open_export(folder, step)
    return _open_run(folder, step)


def _open_public(files: public_files.PublicFiles, step: Step) -> StoredModel:
    require(step == "latest", f"{files.name} holds public weights, which have no step {step}")
    config = PublicConfig(files)
    weights = PublicWeights(files, config)
    description = config.description(weights.class_count)
    logger.info("taking the public %s weights of %s", config.family, files.name)
    read = functools.partial(_place, weights.__getitem__)
    return StoredModel(epath.Path(files.name), description, weights.shapes, read)


def _open_export(folder: epath.Path, step: Step) -> StoredModel:
    description, arrays = exports.read_export(folder)
    require(
        step in ("latest", description.step),
        f"{folder} is an export of step {description.step} alone, so it has no step {step}",
    )
    logger.info("taking the exported weights of step %d from %s", description.step, folder)
    shapes = {name: array.shape for name, array in arrays.items()}
    return StoredModel(folder, description, shapes, functools.partial(_place, arrays.__getitem__))


def _place(array_of: Callable[[str], np.ndarray], wanted: Wanted) -> Weights:
    return {
        name: jax.make_array_from_callback(like.shape, like.sharding, array_of(name).__getitem__)
        for name, like in wanted.items()
    }


def _open_run(folder: epath.Path, step: Step) -> StoredModel:
    """The weight average, if the run kept one."""
    checkpoint = open_checkpoint(folder, step)
    shapes, description = checkpoint.shapes(), checkpoint.meta.description
    prefix = "average." if any(name.startswith("average.") for name in shapes) else ""
    kind = "averaged weights" if prefix else "weights"
    logger.info("taking the %s of step %d from %s", kind, description.step, folder)

    def read(wanted: Wanted) -> Weights:
        arrays = checkpoint.read({prefix + name: shape for name, shape in wanted.items()})
        return {name: arrays[prefix + name] for name in wanted}

    weights = {n: shape for n, shape in shapes.items() if n.startswith(("encoder.", "head."))}
    return StoredModel(folder, description, weights, read, checkpoint.meta)
