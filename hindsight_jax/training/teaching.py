"""A distilling run's teacher: sharded with the model's weights, never trained and never saved."""

import re
from collections.abc import Mapping
from typing import Any

from flax import nnx

from hindsight_jax.errors import require
from hindsight_jax.models.encoder import Encoder
from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.storage.stored import Wanted
from hindsight_jax.tasks.distillation import Distillation
from hindsight_jax.tasks.task import BaseTask, Labels

_TEACHER = re.compile(r"(average\.)?teacher\.")


def teacher_canvas(task: BaseTask) -> int:
    """0 without a teacher."""
    return task.stored_teacher.description.spec().canvas if isinstance(task, Distillation) else 0


def with_teacher(skeleton: Skeleton[Model], task: BaseTask, dtype: str) -> Skeleton[Model]:
    if not isinstance(task, Distillation):
        return skeleton
    spec = task.stored_teacher.description.spec()

    def build(rngs: nnx.Rngs) -> Model:
        model: Any = skeleton(skeleton.initialise(rngs.params()))
        model.teacher = Encoder(spec, dtype=dtype, rngs=rngs)
        return model

    whole = Skeleton(build)
    whole.parameters = skeleton.parameters
    return whole


def check_teacher(task: BaseTask, labels: Labels) -> None:
    """A teacher that is a run may have trained on since the student began."""
    if isinstance(task, Distillation):
        old, new = labels.tables["teacher"], task.teacher_table()
        changes = [f"{n} was {old.get(n)} and is now {new[n]}" for n in new if old.get(n) != new[n]]
        require(
            not changes,
            f"the teacher {task.teacher} has changed since this run began: {'; '.join(changes)}",
        )


def without_teacher(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in arrays.items() if not _TEACHER.match(name)}


def teacher_weights(task: BaseTask, wanted: Wanted) -> Weights:
    """Those of the wanted arrays that are the teacher's, from where it is stored."""
    weights: Weights = {}
    for prefix in ("teacher.", "average.teacher."):
        names = {n: n.replace(prefix, "encoder.", 1) for n in wanted if n.startswith(prefix)}
        if names:
            assert isinstance(task, Distillation)
            read = task.stored_teacher.restore({names[n]: wanted[n] for n in names}, "encoder")
            weights |= {name: read[stored] for name, stored in names.items()}
    return weights
