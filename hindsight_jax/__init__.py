"""HindSight, a vision encoder of parts and wholes. Each name is imported when first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hindsight_jax.api.backbone import Backbone
    from hindsight_jax.api.estimator import WeightedPoolingClassifier
    from hindsight_jax.api.loading import load
    from hindsight_jax.api.model import LoadedModel
    from hindsight_jax.api.patching import patchify
    from hindsight_jax.data.images import BrokenImageError, read_image
    from hindsight_jax.errors import UserError
    from hindsight_jax.models.encoder import Encoder
    from hindsight_jax.models.presets import preset
    from hindsight_jax.tasks.task import Task, Term
    from hindsight_jax.training.config_files import default_config, load_config
    from hindsight_jax.training.loop import fit

_MODULES = {
    "Backbone": "api.backbone",
    "BrokenImageError": "data.images",
    "Encoder": "models.encoder",
    "LoadedModel": "api.model",
    "Task": "tasks.task",
    "Term": "tasks.task",
    "UserError": "errors",
    "WeightedPoolingClassifier": "api.estimator",
    "default_config": "training.config_files",
    "fit": "training.loop",
    "load": "api.loading",
    "load_config": "training.config_files",
    "patchify": "api.patching",
    "preset": "models.presets",
    "read_image": "data.images",
}
__all__ = [
    "Backbone",
    "BrokenImageError",
    "Encoder",
    "LoadedModel",
    "Task",
    "Term",
    "UserError",
    "WeightedPoolingClassifier",
    "default_config",
    "fit",
    "load",
    "load_config",
    "patchify",
    "preset",
    "read_image",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
