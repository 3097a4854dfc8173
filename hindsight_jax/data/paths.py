"""Files on a local disk or in an object store.

Paths are plain strings, because a million path objects are slow. Remote ones go through
`etils.epath`, which is imported only then.
"""

import importlib.util
import os
from typing import Any, BinaryIO

from hindsight_jax.errors import UserError

_DRIVERS = {"gs": "gcsfs", "s3": "s3fs"}

WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")  # which people give or ask for in place of a CSV


def is_remote(path: str) -> bool:
    return "://" in path


def as_path(path: str) -> Any:
    """An `epath.Path`."""
    from etils import epath

    if is_remote(path):
        scheme = path.partition("://")[0]
        if scheme not in _DRIVERS:
            raise UserError(f"Can't open {path}: files are on a disk, in gs:// or in s3://.")
        if importlib.util.find_spec(_DRIVERS[scheme]) is None:
            raise UserError(f"To open {path}, run pip install {_DRIVERS[scheme]}.")
    return epath.Path(path)


def expand(path: str) -> str:
    """Expands ~, which a shell leaves as it is in --flag=~/photos."""
    return os.path.expanduser(path)  # noqa: PTH111


def portable(path: str) -> str:
    """A path from a file of labels, which may have been written on Windows."""
    return path.replace("\\", "/").removeprefix("./")


def join(folder: str, name: str) -> str:
    """`name` within `folder`, or `name` itself if it is absolute."""
    return name if is_remote(name) else os.path.join(folder, name)  # noqa: PTH118


def parent(path: str) -> str:
    """The folder that holds a file or folder; "" is the working directory."""
    if is_remote(path):
        scheme, _, rest = path.rstrip("/").partition("://")
        return f"{scheme}://{rest.rpartition('/')[0] or rest}"
    above = os.path.normpath(join(path, os.pardir))
    return "" if above == os.curdir else above


def stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def is_folder(path: str) -> bool:
    return as_path(path).is_dir() if is_remote(path) else os.path.isdir(path)  # noqa: PTH112


def exists(path: str) -> bool:
    return as_path(path).exists() if is_remote(path) else os.path.exists(path)  # noqa: PTH110


def open_binary(path: str) -> BinaryIO:
    return as_path(path).open("rb") if is_remote(path) else open(path, "rb")  # noqa: PTH123


def file_size(path: str) -> int:
    """The size in bytes, or -1 if there is no such file."""
    try:
        return as_path(path).stat().length if is_remote(path) else os.stat(path).st_size  # noqa: PTH116
    except (OSError, ValueError):
        return -1
