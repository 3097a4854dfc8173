"""Where a disk and an object store differ."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping

from etils import epath
from etils.epath import backend

from hindsight_jax.data import paths
from hindsight_jax.errors import UserError, require
from hindsight_jax.storage.replacing import replacing, sync

logger = logging.getLogger(__name__)

# An object store has no append, and the whole pod waits while the first host sends a file again.
_REMOTE_SECONDS = 60


def is_remote(path: epath.Path) -> bool:
    return paths.is_remote(str(path))


def run_path(name: str | os.PathLike[str]) -> epath.Path:
    """A run folder, which other processes write to as well."""
    name = paths.expand(os.fspath(name))
    if paths.is_remote(name):
        require(name.startswith("gs://"), f"{name}: a run folder is on a disk or in gs://")
        paths.as_path(name)  # names the package to install
        # gcsfs would answer from its last listing for ever.
        backend.fsspec_backend.fs(name).dircache.use_listings_cache = False
    return epath.Path(name)


def absolute(path: epath.Path) -> epath.Path:
    """`resolve` would take gs://bucket for a folder named "gs:"."""
    return path if is_remote(path) else path.resolve()


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    """A full disk's error names no file."""
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error.strerror or str(error)) from error


def cannot_write(path: epath.Path, cause: str) -> UserError:
    return UserError(
        f"cannot write {path}: {cause}. Earlier checkpoints are intact: "
        "put this right and run the same command again"
    )


def replace_together(files: Mapping[epath.Path, bytes]) -> None:
    """On a disk, none is replaced until all are written."""
    with contextlib.ExitStack() as renames:
        for path, content in files.items():
            if is_remote(path):  # an object appears whole, and there is no rename
                path.write_bytes(content)
            else:
                file = renames.enter_context(replacing(path))
                file.write(content)
                sync(file)


def replace_bytes(path: epath.Path, content: bytes) -> None:
    with writing(path):
        replace_together({path: content})


class GrowingFile:
    """Starts a file again from `content`, then adds to it. An object lags until `flush`."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        self._path, self._remote = path, is_remote(path)
        replace_bytes(path, content)
        self._content = bytearray(content if self._remote else b"")
        self.size, self._flushed, self._flushed_at = len(content), len(content), time.monotonic()

    def add(self, content: bytes) -> None:
        self.size += len(content)
        if self._remote:
            self._content += content
            if time.monotonic() - self._flushed_at > _REMOTE_SECONDS:
                try:
                    self.flush()
                except Exception as error:  # each store's client has its own classes
                    logger.warning("will try again to write %s: %s", self._path, error)
                    self._flushed_at = time.monotonic()
        else:
            with writing(self._path), self._path.open("ab") as file:
                file.write(content)

    def flush(self) -> None:
        """After this, what was added outlives the machine."""
        if self._flushed == self.size:
            return
        if self._remote:
            replace_bytes(self._path, bytes(self._content))
        else:
            with writing(self._path), self._path.open("ab") as file:
                sync(file)
        self._flushed, self._flushed_at = self.size, time.monotonic()
