"""Finds the images under a folder, in one order on every machine."""

import array
import collections
import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from hindsight_jax.data import paths
from hindsight_jax.errors import UserError

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".jpe", ".jfif", ".jif", ".mpo", ".webp", ".avif", ".apng"),
    *(".heic", ".heif", ".hif", ".bmp", ".gif", ".tif", ".tiff", ".jp2", ".j2k"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
_LITTER = frozenset(
    {
        *("__macosx", "__pycache__", "icon\r", "lost+found", "@eadir", "@recycle", "#recycle"),
        *("#snapshot", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"),
    }
)


class Names:
    """Many strings in one buffer: a fraction of the memory of a list."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.text = bytearray()
        self._ends = array.array("q", [0])
        for name in names:
            self.append(name)

    def append(self, name: str) -> None:
        self.text += name.encode("utf-8", "surrogateescape")
        self._ends.append(len(self.text))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        name = self.text[self._ends[index] : self._ends[index + 1]]
        return name.decode("utf-8", "surrogateescape")


def canonical(name: str) -> str:
    """One spelling of accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name)


def spellings(name: str) -> list[str]:
    """A name as it is written, and then with its accents in each way that a disk stores them."""
    forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return [name] if name.isascii() else [name, *forms]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def subfolders(folder: str) -> list[str]:
    if paths.is_remote(folder):
        names = [child.name for child in paths.as_path(folder).iterdir() if child.is_dir()]
    else:
        names = _scan(folder)[1]
    return sorted(name for name in names if not is_litter(name))


def files_in(folder: str) -> list[str]:
    if paths.is_remote(folder):
        names = [child.name for child in paths.as_path(folder).iterdir() if "." in child.name]
        return sorted(name for name in names if not is_litter(name))
    return _scan(folder or ".")[0]


def list_images(folder: str, expected: tuple[str, ...] = ()) -> Iterator[str]:
    """Paths relative to `folder`, with forward slashes. Logs other files, but for `expected`."""
    others: collections.Counter[str] = collections.Counter()
    example = ""
    for name in _walk_remote(folder) if paths.is_remote(folder) else _walk(folder, "", ()):
        if name.lower().endswith(IMAGE_SUFFIXES):
            yield name
        elif not name.lower().endswith(expected):
            others[os.path.splitext(name)[1].lower() or "no suffix"] += 1  # noqa: PTH122
            example = example or name
    if others:
        kinds = ", ".join(f"{suffix}: {count:,}" for suffix, count in others.most_common(5))
        logger.warning(
            "Left out what is not named as an image in %s (%s), such as %s.", folder, kinds, example
        )


def _scan(folder: str) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not is_litter(entry.name):
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise UserError(f"Can't list {error.filename or folder}: {error.strerror}.") from error
    return sorted(files, key=canonical), sorted(folders, key=canonical)


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back to a folder above.
        return
    files, folders = _scan(folder)
    for name in files:
        yield prefix + name
    for name in folders:
        yield from _walk(paths.join(folder, name), f"{prefix}{name}/", (*ancestors, real))


def size_finder(root: str) -> Callable[[str], int]:
    """Gives the size of a file named relative to `root`, or -1 if there is none."""
    listed = _remote_sizes(root) if paths.is_remote(root) else {}
    return lambda name: listed.get(name) or paths.file_size(paths.join(root, name))


def _remote_sizes(folder: str) -> dict[str, int]:
    """Every object under `folder` in one paged request, where epath would make one for each."""
    import fsspec

    filesystem, root = fsspec.url_to_fs(folder)
    found = filesystem.find(root, detail=True)
    start = len(root.rstrip("/")) + 1
    return {name[start:]: about["size"] for name, about in found.items() if name[-1] != "/"}


def _walk_remote(folder: str) -> list[str]:
    def local_order(name: str) -> tuple[list[str], str]:
        *folders, file = canonical(name).split("/")
        return folders, file

    names = (name for name in _remote_sizes(folder) if not any(map(is_litter, name.split("/"))))
    return sorted(names, key=local_order)
