"""Images and labels as scikit-learn's users give them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from hindsight_jax.data.images import BrokenImageError, ImageLike, prepare_image
from hindsight_jax.data.source import Source, digest
from hindsight_jax.errors import UserError, require

_WANTED = (
    "an (n, height, width) or (n, height, width, channels) array, or a list of images or paths"
)


def image_list(images: Any) -> list[ImageLike]:
    """An array's first axis always counts the images."""
    if hasattr(images, "__array__"):
        images = np.asarray(images)
        listed = images.ndim == 1 and images.dtype.kind in "OUT"
        require(
            listed or images.ndim == 4 or (images.ndim == 3 and images.shape[2] > 4),
            f"X has the shape {images.shape}, and must be {_WANTED}. "
            "Reshape flat rows of pixels, and put a single image in a list",
        )
    require(
        isinstance(images, Iterable) and not isinstance(images, str | bytes),
        f"X must be {_WANTED}, not {type(images).__name__}",
    )
    found = [_as_image(image) for image in images]
    require(found, "X holds no images")
    return found


def _as_image(image: Any) -> ImageLike:
    """Whole numbers up to 255 are 8-bit pixels in any type, as OpenML and `tolist` give them."""
    pixels = np.asarray(image) if isinstance(image, list | tuple) else image
    if not isinstance(pixels, np.ndarray) or not pixels.size:
        return pixels
    kind = pixels.dtype.kind
    unclear = kind == "i" or (kind == "u" and pixels.itemsize > 2)
    if unclear or (kind == "f" and pixels.max() > 1):
        with np.errstate(invalid="ignore"):
            narrow = pixels.astype(np.uint8)
        return narrow if np.array_equal(narrow, pixels) else pixels
    return pixels


def label_array(labels: Any, count: int) -> np.ndarray:
    """(count,), with each label as it was given."""
    require(labels is not None, "this classifier requires y to be passed, but the target y is None")
    if not hasattr(labels, "__array__"):
        require(isinstance(labels, Iterable), f"y must list labels, not be {labels!r}")
        items = list(labels)
        # NumPy would turn 1 beside "a" into "1", and tuples into rows.
        alike = len(set(map(type, items))) == 1 and not isinstance(items[0], tuple)
        labels = items if alike else np.fromiter(items, object, len(items))
    labels = np.asarray(labels)
    if labels.ndim != 1:
        require(
            labels.shape[1:] == (1,), f"y has the shape {labels.shape}: give one label an image"
        )
        labels = column_or_1d(labels, warn=True)
    require(len(labels) == count, f"X has {count:,} images, and y has {len(labels):,} labels")
    try:
        missing = bool(np.any(labels != labels))
    except TypeError:  # pandas' NA is neither equal nor unequal
        missing = True
    require(not missing, "y holds NaN or another missing value: leave those images out")
    return labels


def number_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, sorted if they have an order, and each label's place among them."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    try:
        classes = list(dict.fromkeys(labels))
    except TypeError as error:
        raise UserError(f"a label must be hashable: {error}") from error
    try:
        classes = sorted(classes)
    except TypeError:
        classes = list(classes)  # as they first appear
    numbers = {label: number for number, label in enumerate(classes)}
    return np.fromiter(classes, object, len(classes)), np.array([numbers[x] for x in labels])


def prepared(images: Sequence[ImageLike], index: int, size: int) -> dict[str, np.ndarray]:
    try:
        return prepare_image(images[index], size)
    except BrokenImageError as error:
        raise BrokenImageError(f"X[{index}] ({error.name})", error.reason) from error


class Examples(Source):
    """Labelled images, read once and held at the size that the loader sends."""

    def __init__(
        self, images: Sequence[ImageLike], numbers: np.ndarray, classes: Sequence[str], size: int
    ) -> None:
        self.classes, self._numbers = tuple(classes), numbers.astype(np.int32)
        self._squares = np.empty((len(images), size, size, 3), np.uint8)
        for index in range(len(images)):
            self._squares[index] = prepared(images, index, size)["image"]

    def __len__(self) -> int:
        return len(self._squares)

    def name(self, index: int) -> str:
        return f"X[{index}]"

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray]:
        return [self._squares[index] for index in indices], self._numbers[list(indices)]

    def fingerprint(self) -> str:
        return digest(self._squares, self._numbers)
