"""A task's teacher: sharded with the model's weights, never trained and never saved."""

import re
from collections.abc import Mapping
from typing import Any

from flax import nnx

from hindsight_jax.models.encoder import Encoder
from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.storage.stored import Wanted
from hindsight_jax.tasks.task import BaseTask

_TEACHER = re.compile(r"(average\.)?teacher\.")


def with_teacher(skeleton: Skeleton[Model], task: BaseTask, dtype: str) -> Skeleton[Model]:
    if task.stored_teacher is None:
        return skeleton
    spec = task.stored_teacher.description.spec()

    def build(rngs: nnx.Rngs) -> Model:
        model: Any = skeleton(skeleton.initialise(rngs.params()))
        model.teacher = Encoder(spec, dtype=dtype, rngs=rngs)
        return model

    whole = Skeleton(build)
    whole.parameters = skeleton.parameters
    return whole


def without_teacher(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in arrays.items() if not _TEACHER.match(name)}


def teacher_weights(task: BaseTask, wanted: Wanted) -> Weights:
    """Those of the wanted arrays that are the teacher's, from where it is stored."""
    weights: Weights = {}
    for prefix in ("teacher.", "average.teacher."):
        names = {n: n.replace(prefix, "encoder.", 1) for n in wanted if n.startswith(prefix)}
        if names and task.stored_teacher:
            read = task.stored_teacher.restore({names[n]: wanted[n] for n in names}, "encoder")
            weights |= {name: read[stored] for name, stored in names.items()}
    return weights
