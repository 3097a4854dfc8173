"""The border: an ml_collections file and overrides become a checked, frozen `Config`."""

import dataclasses
import importlib.resources
import importlib.util
import inspect
import pathlib
import sys
import traceback
import types
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from hindsight_jax.errors import UserError, require, require_choice
from hindsight_jax.storage.description import plain
from hindsight_jax.tasks.kinds import KINDS, task_class
from hindsight_jax.tasks.task import BaseTask
from hindsight_jax.training.config import Config
from hindsight_jax.training.fields import convert_fields


def default_config(kind: str | type[BaseTask], preset: str) -> ConfigDict:
    """Where a config file starts. `model` and `task` hold only what differs from the defaults."""
    require_choice("the preset", preset, _task_class(kind).presets)
    values = {
        field.name: plain(
            field.default_factory() if callable(field.default_factory) else field.default
        )
        for field in dataclasses.fields(Config)
        if field.name != "task"
    }
    return ConfigDict({**values, "preset": preset, "task": {"kind": kind}}, type_safe=False)


def load_config(source: str | ConfigDict, overrides: Mapping[str, Any] | None = None) -> Config:
    """`source` is NAME:PRESET, path/to/mine.py:PRESET or a ConfigDict; overrides are dotted."""
    values = (_read(source) if isinstance(source, str) else source).to_dict()
    overrides = overrides or {}
    for given, other in (("steps", "epochs"), ("epochs", "steps")):
        if given in overrides and other not in overrides:
            values[other] = None
    for name, value in overrides.items():
        *sections, field = name.split(".")
        target = values
        for section in sections:
            target = target.setdefault(section, {})
            require(isinstance(target, dict), f"the config has no field {name}")
        target[field] = value

    task = _build_task(values.get("task", {}))
    model = convert_fields(task.spec_class, values.get("model", {}), "model")
    if isinstance(model.get("score"), str) and ".py:" in model["score"]:
        model["score"] = import_named(model["score"])
    values.update(model=model, task=task)
    return Config(**convert_fields(Config, values, ""))


def import_named(reference: str) -> Any:
    """The object that `path/to/file.py:name` names. Only for references that the user typed."""
    path, _, name = reference.rpartition(":")
    module = _import_file(pathlib.Path(path).expanduser())
    require(hasattr(module, name), f"{path} defines no {name}")
    return getattr(module, name)


def _build_task(values: Any) -> BaseTask:
    require(
        isinstance(values, Mapping), "task is a section: set task.kind or another of its fields"
    )
    fields = dict(values)
    kind = _task_class(fields.pop("kind", None))
    return kind(**convert_fields(kind, fields, "task"))


def _task_class(kind: Any) -> type[BaseTask]:
    if isinstance(kind, type) and issubclass(kind, BaseTask):
        return kind
    require_choice("task.kind", kind, KINDS)
    return task_class(kind)


def _read(source: str) -> ConfigDict:
    name, colon, preset = source.rpartition(":")
    if not colon or source.endswith(".py"):
        name, preset = source, ""
    if name.endswith(".py"):
        path = pathlib.Path(name).expanduser()
    else:
        folder = importlib.resources.files("hindsight_jax.configs")
        files = {f.name.removesuffix(".py"): f for f in folder.iterdir() if f.name[0] != "_"}
        require(
            name in files,
            f"--config={source} is neither a .py file nor one of {', '.join(sorted(files))}",
        )
        path = pathlib.Path(str(files[name]))
    get_config = import_named(f"{path}:get_config")
    arguments = [preset] if preset else []
    try:
        inspect.signature(get_config).bind(*arguments)
    except TypeError as error:
        raise UserError(f"--config={source} does not suit its get_config: {error}") from error
    try:
        config = get_config(*arguments)
    except Exception as error:
        raise _mistake_in(path, error) from error
    require(isinstance(config, ConfigDict), f"get_config in {path} must return a ConfigDict")
    return config


def _import_file(path: pathlib.Path) -> types.ModuleType:
    require(path.is_file(), f"{path} does not exist")
    spec = importlib.util.spec_from_file_location(f"_hindsight_config_{path.stem}", path)
    assert spec and spec.loader
    # Dataclasses and type hints look a class's module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise _mistake_in(path, error) from error
    return module


def _mistake_in(path: pathlib.Path, error: Exception) -> UserError:
    if isinstance(error, UserError):
        return UserError(str(error))
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f.lineno for f in frames if pathlib.Path(f.filename).resolve() == path.resolve()]
    where = f"{path}, line {lines[-1]}" if lines else path
    return UserError(f"{where}: {type(error).__name__}: {error}")
