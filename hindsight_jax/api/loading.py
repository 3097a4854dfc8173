"""`load`: a run or an export, on whatever devices are here."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from hindsight_jax.api.model import LoadedModel
from hindsight_jax.api.pooling_model import LoadedPoolingModel
from hindsight_jax.errors import require, require_choice
from hindsight_jax.storage.description import NO_TASK, OWN, Description, plain
from hindsight_jax.storage.runs import Step
from hindsight_jax.storage.stored import open_model
from hindsight_jax.tasks.kinds import KINDS, kind_of, task_class
from hindsight_jax.tasks.task import READOUT_WEIGHTS, BaseTask, Labels, Task
from hindsight_jax.training import sharding
from hindsight_jax.training.accelerators import DTYPES, fastest_dtype
from hindsight_jax.training.config import MeshConfig
from hindsight_jax.training.fields import convert_fields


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
    task: type[BaseTask] | None = None,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
    **layout: Any,
) -> LoadedModel:
    """Open a run, an export, or public ViT weights by their Hugging Face name or folder.

    Args:
        path: the folder, on a disk or in an object store.
        step: a run's checkpoint: a number, "latest" or "best".
        dtype: "float32" or "bfloat16"; "auto" is the training's where the hardware has it.
        task: the class of a task of your own. Without it, such a model opens with no head.
        batch_size: the most images in a batch; by default it follows the model's size.
        devices: those that share each batch; by default all of this host's.
        **layout: `levels`, `splits` (None for static grids), `score`, `first_level`, `root_grid`,
            `parents` or `zoom_positions`, to cut images otherwise than in training.
    """
    require_choice("dtype", dtype, DTYPES)
    require(batch_size is None or batch_size > 0, f"batch size {batch_size} is not at least 1")
    require(devices is None or len(devices), "the list of devices is empty")
    stored = open_model(path, step)
    trained = stored.description
    built = _build_task(trained, task)
    known = ", ".join(built.layout_fields) or "nothing"
    for name in layout:
        require(
            name in built.layout_fields, f"this model has no {name} to change; load can set {known}"
        )
    spec = built.stored_spec(trained, **convert_fields(built.spec_class, layout, "model"))
    same_canvas = not layout or spec.canvas == built.stored_spec(trained, splits=None).canvas
    mesh = sharding.build_mesh(
        MeshConfig(), list(jax.local_devices() if devices is None else devices)
    )
    if dtype == "auto":
        fastest = fastest_dtype(mesh.devices.flat[0])
        dtype = trained.dtype if fastest == trained.dtype else "float32"

    has_head = not isinstance(built, EncoderAlone)
    skeleton = built.skeleton(spec, Labels.stored_in(trained), dtype)
    wanted = sharding.with_shardings(mesh, skeleton.shapes)
    if not has_head:
        parts = "encoder.", READOUT_WEIGHTS
        shapes = {name: shape for name, shape in stored.shapes.items() if name.startswith(parts)}
        stored = dataclasses.replace(stored, shapes=shapes)
    weights = stored.restore(wanted, "encoder", "head")
    description = dataclasses.replace(
        trained, encoder=plain(spec), input_size=trained.input_size if same_canvas else spec.canvas
    )
    return (LoadedPoolingModel if trained.has_codebook else LoadedModel)(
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


def _build_task(description: Description, own: type[BaseTask] | None) -> Any:
    fields = dict(description.task)
    kind = fields.pop("kind")
    if own is not None:
        require(
            isinstance(own, type) and issubclass(own, BaseTask), f"{own!r} is no subclass of Task"
        )
        require(
            kind == kind_of(own),
            f"the model was trained for {kind.removeprefix(OWN)}, not for {plain(own)[len(OWN) :]}",
        )
    elif kind == NO_TASK or kind.startswith(OWN):
        require("readout" in fields, f"give the model's task, {kind.removeprefix(OWN)}, to open it")
        return EncoderAlone(**{n: fields[n] for n in ("readout", "readout_maps") if n in fields})
    else:
        require(kind in KINDS, f"this release has no task {kind!r}: upgrade hindsight-jax")
        own = task_class(kind)
    return own(**convert_fields(own, fields, "task"))
