"""A reader, or a restart, finds a file's old content or its new, and never a part."""

import contextlib
import os
import pathlib
import uuid
from collections.abc import Iterator
from typing import IO, Any, BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file on a disk, which takes the place of `path` if the block ends well."""
    partial = pathlib.Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())
