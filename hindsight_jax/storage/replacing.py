"""A reader, or a restart, finds a file's old content or its new, and never a part."""

import contextlib
import os
import pathlib
import uuid
import zlib
from collections.abc import Iterator
from typing import IO, Any, BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file on a disk, which takes the place of `path` if the block ends well."""
    partial = _partial(path, uuid.uuid4().hex)
    try:
        with partial.open("xb") as file:
            yield file
            sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(path: str | os.PathLike[str]) -> None:
    """What killed writers of `path` left. The caller must be its only writer."""
    pattern = _partial(path, "*")
    for partial in pattern.parent.glob(pattern.name):
        partial.unlink(missing_ok=True)


def _partial(path: str | os.PathLike[str], writer: str) -> pathlib.Path:
    """A checksum stands for the name, which may be as long as names can be."""
    path = pathlib.Path(path)
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.{writer}.partial")


def sync(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())
