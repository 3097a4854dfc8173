"""`load`: a run or an export, on whatever devices are here."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from hindsight_jax.api.model import LoadedModel
from hindsight_jax.errors import require, require_choice
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.description import NO_TASK, OWN, Description, plain
from hindsight_jax.storage.runs import Step
from hindsight_jax.storage.stored import open_model
from hindsight_jax.tasks.kinds import KINDS, kind_of, task_class
from hindsight_jax.tasks.task import Labels, Task
from hindsight_jax.training import sharding
from hindsight_jax.training.accelerators import fastest_dtype
from hindsight_jax.training.config import MeshConfig
from hindsight_jax.training.fields import convert_fields

# No weight's shape or meaning depends on these.
LAYOUT_FIELDS = ("levels", "splits", "score", "first_level", "root_grid")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderAlone(Task):
    """Stands for no task, or for one whose code is not here."""

    def build_head(self, *_: Any, **__: Any) -> nnx.Module:
        return nnx.Module()

    def losses(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}


def load(
    path: str | os.PathLike[str],
    *,
    step: Step = "latest",
    dtype: str = "auto",
    task: type[Task] | None = None,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
    **layout: Any,
) -> LoadedModel:
    """Open a run or an export.

    Args:
        path: the folder, on a disk or in an object store.
        step: a run's checkpoint: a number, "latest" or "best".
        dtype: "float32" or "bfloat16"; "auto" is the training's where the hardware has it.
        task: the class of a task of your own. Without it, such a model opens with no head.
        batch_size: the most images in a batch; by default it follows the model's size.
        devices: those that share each batch; by default all of this host's.
        **layout: `levels`, `splits` (None for static grids), `score`, `first_level` or
            `root_grid`, to cut images otherwise than in training.
    """
    require_choice("dtype", dtype, ("auto", "float32", "bfloat16"))
    require(batch_size is None or batch_size > 0, f"batch size {batch_size} is not at least 1")
    require(devices is None or len(devices), "the list of devices is empty")
    for name in layout:
        require_choice("what load changes in a model", name, LAYOUT_FIELDS)
    stored = open_model(path, step)
    trained = stored.description
    spec = trained.spec(**convert_fields(EncoderSpec, layout, "model"))
    mesh = sharding.build_mesh(
        MeshConfig(), list(jax.local_devices() if devices is None else devices)
    )
    if dtype == "auto":
        fastest = fastest_dtype(mesh.devices.flat[0])
        dtype = trained.dtype if fastest == trained.dtype else "float32"

    built = _build_task(trained, task)
    has_head = not isinstance(built, EncoderAlone)
    skeleton = built.skeleton(spec, Labels.stored_in(trained), dtype)
    wanted = sharding.with_shardings(mesh, skeleton.shapes)
    weights = stored.restore(wanted, *(("encoder", "head") if has_head else ("encoder",)))
    same_canvas = spec.canvas == trained.spec(splits=None).canvas
    description = dataclasses.replace(
        trained, encoder=plain(spec), input_size=trained.input_size if same_canvas else spec.canvas
    )
    return LoadedModel(
        description=description,
        spec=spec,
        task=built,
        has_head=has_head,
        dtype=dtype,
        skeleton=skeleton,
        weights=weights,
        mesh=mesh,
        batch_size=batch_size,
        meta=stored.meta,
    )


def _build_task(description: Description, own: type[Task] | None) -> Task:
    fields = dict(description.task)
    kind = fields.pop("kind")
    if own is not None:
        require(isinstance(own, type) and issubclass(own, Task), f"{own!r} is no subclass of Task")
        require(
            kind == kind_of(own),
            f"the model was trained for {kind.removeprefix(OWN)}, not for {plain(own)[len(OWN) :]}",
        )
    elif kind == NO_TASK or kind.startswith(OWN):
        return EncoderAlone(readout=fields["readout"])
    else:
        require(kind in KINDS, f"this release has no task {kind!r}: upgrade hindsight-jax")
        own = task_class(kind)
    return own(**convert_fields(own, fields, "task"))
