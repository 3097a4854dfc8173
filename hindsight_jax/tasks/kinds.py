"""The built-in tasks by name, as `config.task.kind` and stored models give them."""

import pkgutil
from typing import Any

from hindsight_jax.storage.description import plain
from hindsight_jax.tasks.task import BaseTask

# Each is imported when first asked for, with the libraries that only it needs.
KINDS = {
    "pretrain": "pretraining:Pretraining",
    "classify": "classification:Classification",
    "distill": "distillation:Distillation",
    "pooling": "pooling:Pooling",
    "detect": "detection:Detection",
    "set_detect": "set_detection:SetDetection",
    "caption": "captioning:Captioning",
    "vqa": "answering:Answering",
    "scene_graph": "scene_graphs:SceneGraphs",
}


def task_class(kind: str) -> type[BaseTask]:
    return pkgutil.resolve_name(f"{__package__}.{KINDS[kind]}")


def kind_of(task: type[BaseTask]) -> str:
    names = {f"{__package__}.{place}": kind for kind, place in KINDS.items()}
    return names.get(f"{task.__module__}:{task.__qualname__}", plain(task))


def describe_task(task: BaseTask) -> dict[str, Any]:
    return {"kind": kind_of(type(task)), **plain(task)}
