"""Files that commands write: whole or not at all, and never over another unasked."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import BinaryIO

from hindsight_jax.errors import require
from hindsight_jax.storage.replacing import replacing


def check_output(path: str | os.PathLike[str], overwrite: bool) -> pathlib.Path:
    require("://" not in os.fspath(path), f"{path} is not on a local disk, where results go")
    target = pathlib.Path(path).expanduser().resolve()
    if target.exists():
        require(target.is_file(), f"{path} is not a file: give the name of one to write")
        require(overwrite, f"{path} exists: choose another name, or pass --overwrite")
    return target


@contextlib.contextmanager
def new_file(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[BinaryIO]:
    target = check_output(path, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        yield file
        check_output(path, overwrite)  # it may have come since
