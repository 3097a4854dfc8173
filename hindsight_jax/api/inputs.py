"""Whatever a caller gives as images, as a source."""

import collections
import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from hindsight_jax.data.images import ImageLike
from hindsight_jax.data.source import Source
from hindsight_jax.data.sources import open_files

# One image, several, or a name for many: a folder, a CSV, a packed folder, TFDS or scenes.
Images = ImageLike | Iterable[ImageLike] | Source


class Given(Source):
    """A caller's own list. Example i is its item i."""

    def __init__(self, images: Sequence[Any]) -> None:
        self._images = images
        self.in_memory = not all(map(is_path, images))
        # Pillow decodes lazily, and two threads must not both set one image decoding.
        lazy = {id(image): image for image in images if isinstance(image, Image.Image)}
        counts = collections.Counter(map(id, images)) if lazy else {}
        for key, image in lazy.items():
            if counts[key] > 1:
                with contextlib.suppress(OSError):  # the pipeline names it
                    image.load()

    def __len__(self) -> int:
        return len(self._images)

    def path(self, index: int) -> str | None:
        image = self._images[index]
        return os.fspath(image) if is_path(image) else None

    def name(self, index: int) -> str:
        return self.path(index) or f"images[{index}]"

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], None]:
        return [self.path(index) or self._images[index] for index in indices], None

    def fingerprint(self) -> str:
        raise TypeError("images that a caller holds have no fingerprint")


def as_source(images: Images) -> Source:
    given: Any = images
    if isinstance(given, Source):
        return given
    if is_path(given):
        return open_files([os.fspath(given)])
    if hasattr(given, "__array__"):
        array = np.asarray(given)
        several = array.ndim == 4 or array.dtype.kind in "OU"  # the latter hold paths or images
        return Given(list(array) if several else [array])
    several = isinstance(given, Iterable) and not isinstance(given, bytes)
    return Given(list(given) if several else [given])


def path_of(source: Source, index: int) -> str | None:
    """None for an image that the caller holds."""
    return source.path(index) if isinstance(source, Given) else source.name(index)


def is_path(image: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(image, str | os.PathLike)
