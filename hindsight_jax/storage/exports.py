"""An export: a model's weights as safetensors, and all that is needed to use them."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from hindsight_jax.data.listing import is_litter
from hindsight_jax.errors import UserError, require
from hindsight_jax.storage.description import Description, check_format
from hindsight_jax.storage.files import replace_together

FORMAT, FORMAT_VERSION = "hindsight-export", 1
CONFIG, CLASSES, WEIGHTS = "config.json", "classes.json", "model.safetensors"
CARD, ARTEFACT, TOKENIZER = "README.md", "model.jax", "tokenizer.json"


def is_export(folder: epath.Path) -> bool:
    """True of a damaged one too, so that it is reported as such."""
    has_parts = any((folder / name).exists() for name in (WEIGHTS, CLASSES))
    return has_parts or _declares_export(folder)


def _declares_export(folder: epath.Path) -> bool:
    try:
        return FORMAT in (folder / CONFIG).read_text()[:100]
    except (OSError, ValueError):
        return False


def check_destination(folder: epath.Path, overwrite: bool) -> None:
    require(not folder.exists() or folder.is_dir(), f"{folder} is a file, not a folder")
    if folder.exists() and not all(is_litter(path.name) for path in folder.iterdir()):
        require(
            _declares_export(folder),
            f"{folder} holds other files than an export: give a new or empty folder",
        )
        require(overwrite, f"{folder} holds an export: choose another folder, or pass --overwrite")


def write_export(
    folder: epath.Path,
    description: Description,
    weights: Mapping[str, Any],
    card: str,
    artefact: bytes | None = None,
    overwrite: bool = False,
) -> None:
    check_destination(folder, overwrite)
    tensors = safetensors.numpy.save({n: np.asarray(w, order="C") for n, w in weights.items()})
    model = dataclasses.asdict(description)
    classes = model.pop("classes")
    tokenizer = model["tables"].pop("tokenizer", None)
    sums = {"model": _checksum(model), WEIGHTS: _checksum(tensors)}
    files = {WEIGHTS: tensors, CLASSES: _as_json(classes), CARD: _encoded(card)}
    if tokenizer is not None:  # in a file of its own, which the `tokenizers` library opens
        files[TOKENIZER], sums[TOKENIZER] = _as_json(tokenizer), _checksum(tokenizer)
    config = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": model,
        "class_count": len(classes),
        "sha256": sums,
    }
    if artefact is not None:
        files[ARTEFACT] = artefact
    folder.mkdir(parents=True, exist_ok=True)
    files[CONFIG] = _as_json(config)
    replace_together({folder / name: content for name, content in files.items()})
    for name in {ARTEFACT, TOKENIZER} - files.keys():  # an earlier export's suit other weights
        (folder / name).unlink(missing_ok=True)


def read_export(folder: epath.Path) -> tuple[Description, dict[str, np.ndarray]]:
    config = _read_json(folder, CONFIG)
    require(
        isinstance(config, dict) and config.get("format") == FORMAT,
        f"{folder} is not a HindSight export: its {CONFIG} is another program's, or damaged",
    )
    check_format(config, FORMAT_VERSION, folder)
    sums, model = config.get("sha256"), config.get("model")
    if not isinstance(sums, dict) or sums.get("model") != _checksum(model):
        raise _damaged(folder, f"{CONFIG} has changed since it was written")
    classes, count = _read_json(folder, CLASSES), config.get("class_count")
    named = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
    if not (named and len(classes) == len(set(classes)) == count):
        raise _damaged(folder, f"{CLASSES} must list {count} different names")
    if TOKENIZER in sums:
        tokenizer = config["model"]["tables"]["tokenizer"] = _read_json(folder, TOKENIZER)
        if sums[TOKENIZER] != _checksum(tokenizer):
            raise _damaged(folder, f"{TOKENIZER} has changed since it was written")
    tensors = _read(folder, WEIGHTS)
    if sums.get(WEIGHTS) != _checksum(tensors):
        if tensors.startswith(b"version https://git-lfs"):
            raise _damaged(folder, f"{WEIGHTS} is a Git LFS pointer; run git lfs pull")
        raise _damaged(folder, f"{WEIGHTS} is cut short or has changed since it was written")
    return Description(classes=classes, **config["model"]), safetensors.numpy.load(tensors)


def _read(folder: epath.Path, name: str) -> bytes:
    if not (folder / name).exists():
        raise _damaged(folder, f"{name} is missing")
    return (folder / name).read_bytes()


def _read_json(folder: epath.Path, name: str) -> Any:
    content = _read(folder, name)
    try:
        return json.loads(content)
    except ValueError as error:
        raise _damaged(folder, f"{name} is cut short or is not JSON ({error})") from error


def _damaged(folder: epath.Path, cause: str) -> UserError:
    return UserError(f"the export {folder} is damaged: {cause}")


def _as_json(value: Any) -> bytes:
    return _encoded(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def _encoded(text: str) -> bytes:
    # A class folder's name need not be valid Unicode, and JSON reads such an escape back.
    return text.encode("utf-8", "backslashreplace")


def _checksum(value: Any) -> str:
    """Of JSON's values and not its text, which Git and editors may lay out anew."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()
