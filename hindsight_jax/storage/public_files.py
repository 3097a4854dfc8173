"""The files of a model in the layout of `transformers`, from a folder or from Hugging Face."""

import json
import logging
import os
import pathlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors
from etils import epath

from hindsight_jax.errors import UserError, require
from hindsight_jax.storage.files import is_remote

logger = logging.getLogger(__name__)

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"

_PREFIX = "hf://"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FLOATS = ("F64", "F32", "F16", "BF16")


class PublicFiles:
    """`find` gives a file's place on this disk, or None if the model has no such file."""

    def __init__(self, name: str, find: Callable[[str], pathlib.Path | None]) -> None:
        self.name, self._find = name, find

    def json(self, file: str, advice: str = "") -> dict[str, Any]:
        try:
            content = json.loads(self._path(file, advice).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{file} of {self.name} is not JSON: {error}") from error
        require(isinstance(content, dict), f"{file} of {self.name} is not a JSON object")
        return content

    def tensors(self) -> dict[str, "Tensor"]:
        """By name. Only the files' headers are read."""
        files = [WEIGHTS]
        if not self._find(WEIGHTS):
            require(
                self._find(INDEX),
                f"{self.name} has no {WEIGHTS}. Weights in a pickle, such as pytorch_model.bin, "
                "are never loaded: save them again as safetensors",
            )
            files = sorted(set(self.json(INDEX).get("weight_map", {}).values()))
        tensors: dict[str, Tensor] = {}
        for file in files:
            require(pathlib.Path(file).name == file, f"{INDEX} of {self.name} points to {file}")
            try:
                opened = safetensors.safe_open(self._path(file), "numpy")
            except safetensors.SafetensorError as error:
                raise UserError(
                    f"{file} of {self.name} is cut short, damaged or a Git LFS pointer: {error}"
                ) from error
            tensors |= {name: Tensor(opened, name) for name in opened.offset_keys()}
        return tensors

    def _path(self, file: str, advice: str = "") -> pathlib.Path:
        if path := self._find(file):
            return path
        raise UserError(f"{self.name} has no {file}{advice}")


class Tensor:
    def __init__(self, file: Any, name: str) -> None:
        self._file, self.name, header = file, name, file.get_slice(name)
        self.shape, self._dtype = tuple(header.get_shape()), header.get_dtype()

    def read(self) -> np.ndarray:
        require(self._dtype in _FLOATS, f"the weight {self.name} is quantised, to {self._dtype}")
        return self._file.get_tensor(self.name).astype(np.float32, copy=False)


def hub_files(path: str | os.PathLike[str]) -> PublicFiles | None:
    """Of OWNER/NAME, unless there is a folder OWNER here: then it is a path, right or mistyped."""
    if not isinstance(path, str):
        return None
    name = path.removeprefix(_PREFIX).rstrip("/")
    if path.startswith(_PREFIX):
        require(_HUB_NAME.fullmatch(name), f"{path} is not of the form {_PREFIX}OWNER/NAME")
    elif not _HUB_NAME.fullmatch(name) or pathlib.Path(name).parent.exists():
        return None
    config = _download(name, CONFIG, None)
    if config is None:
        raise UserError(f"{name} on Hugging Face has no {CONFIG}, so it is no ViT that we can read")
    # The cache keeps a commit's files in a folder of its name. All must be of the same one.
    return PublicFiles(name, lambda file: _download(name, file, config.parent.name))


def folder_files(folder: epath.Path) -> PublicFiles | None:
    """Of a folder whose config names an architecture, as a run's and an export's never do."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError):
        config = None
    named = isinstance(config, dict) and ("model_type" in config or "architecture" in config)
    if not (named or (folder / PREPROCESSOR).exists()):
        return None
    require(
        not is_remote(folder),
        f"{folder}: public weights are read from a disk. For an object store, export them first",
    )
    local = pathlib.Path(folder)
    return PublicFiles(str(folder), lambda file: local / file if (local / file).exists() else None)


def _download(name: str, file: str, commit: str | None) -> pathlib.Path | None:
    """The cache comes first, so that a name works offline and goes on meaning the same weights."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        cached = hub.try_to_load_from_cache(name, file, revision=commit)
        if cached is not None:
            return pathlib.Path(cached) if isinstance(cached, str) else None
        logger.info("asking Hugging Face for %s of %s", file, name)
        return pathlib.Path(hub.hf_hub_download(name, file, revision=commit))
    except errors.LocalEntryNotFoundError:
        cause = "cannot be reached, or does not serve it"
    except errors.EntryNotFoundError:
        return None
    except errors.GatedRepoError:
        cause = "wants you to accept its terms there and to log in, with hf auth login"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "has no model of that name that you may read"
    except errors.HfHubHTTPError as error:
        cause = f"answers with status {error.response.status_code}"
    if commit:
        raise UserError(f"cannot download {file} of {name}: Hugging Face {cause}")
    raise UserError(f"{name} does not exist in {pathlib.Path.cwd()}, and Hugging Face {cause}")
