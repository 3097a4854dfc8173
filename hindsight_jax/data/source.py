"""What every source of examples offers, and sources made of other sources."""

import abc
import bisect
import hashlib
import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from hindsight_jax.data.images import BrokenImageError, Frame, ImageLike, longest_side
from hindsight_jax.data.listing import canonical
from hindsight_jax.errors import UserError

# Where only some of a folder's images have labels, "optional" drops them and "all_or_none" refuses.
LabelUse = Literal["required", "all_or_none", "optional", "ignore"]
Arrays = dict[str, np.ndarray]
_SIZE_SAMPLE = 32


class Source(abc.ABC):
    """Numbered examples. Labels are int32 (n,), or bool (n, classes) if `multilabel`."""

    classes: tuple[str, ...] = ()
    multilabel: bool = False
    in_memory: bool = False  # Whether `read` gives pixels, which no other process should be sent.

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def name(self, index: int) -> str:
        """The example's path, or what stands for it."""

    @abc.abstractmethod
    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray | None]:
        """The images, not yet decoded, and their labels if the source has any."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Changes with the files, their sizes and their labels, but not with where they lie."""

    def labels(self) -> np.ndarray:
        """The labels of all examples."""
        raise UserError(f"{self.name(0)} has no label.")

    def targets(
        self, indices: Sequence[int], frames: Sequence[Frame | None]
    ) -> tuple[Arrays, dict[int, str]]:
        """More arrays for a batch, and why any row is unusable. A row with no frame is padding."""
        return {}, {}

    def groups(self) -> np.ndarray:
        """A number for each example, equal for those that a hold-out must keep together."""
        return np.arange(len(self))

    def longest_side(self) -> int | None:
        """The longest side in an even sample of the images, or None if they have no one size."""
        sample = np.unique(np.linspace(0, len(self) - 1, _SIZE_SAMPLE).astype(int))
        sides = []
        for image in self.read(sample.tolist())[0]:
            try:
                sides.append(longest_side(image))
            except BrokenImageError:
                continue  # The pipeline names it.
        return max(sides, default=None)


def digest(*parts: object) -> str:
    """A short hash of arrays, bytes, and values with a stable `repr`."""
    hasher = hashlib.sha256()
    for part in parts:
        is_buffer = isinstance(part, np.ndarray | bytes | bytearray)
        hasher.update(hashlib.sha256(part if is_buffer else ascii(part).encode()).digest())  # type: ignore[arg-type]
    return hasher.hexdigest()[:16]


class Derived(Source):
    """The images of another source. A subclass overrides what differs, and may give classes."""

    def __init__(self, source: Source) -> None:
        self.source, self.in_memory = source, source.in_memory

    def origin(self, index: int) -> int:
        """The example's number in the other source."""
        return index

    def __len__(self) -> int:
        return len(self.source)

    def name(self, index: int) -> str:
        return self.source.name(self.origin(index))

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray | None]:
        images, labels = self.source.read([self.origin(index) for index in indices])
        return images, labels if self.classes else None

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def targets(
        self, indices: Sequence[int], frames: Sequence[Frame | None]
    ) -> tuple[Arrays, dict[int, str]]:
        return self.source.targets([self.origin(i) if i >= 0 else i for i in indices], frames)

    def longest_side(self) -> int | None:
        return self.source.longest_side()


class Subset(Derived):
    """Some examples of another source."""

    def __init__(self, source: Source, indices: np.ndarray) -> None:
        super().__init__(source)
        self._indices = indices.astype(np.int64)
        self.classes, self.multilabel = source.classes, source.multilabel

    def origin(self, index: int) -> int:
        return int(self._indices[index])

    def __len__(self) -> int:
        return len(self._indices)

    def fingerprint(self) -> str:
        return digest(self.source.fingerprint(), self._indices)

    def labels(self) -> np.ndarray:
        return self.source.labels()[self._indices]

    def groups(self) -> np.ndarray:
        return self.source.groups()[self._indices]

    longest_side = Source.longest_side  # of its own examples


class Relabelled(Derived):
    """Another source, with its labels matched by name to the given classes."""

    def __init__(self, source: Source, classes: Sequence[str], multilabel: bool) -> None:
        super().__init__(source)
        self.classes, self.multilabel = tuple(classes), multilabel
        known = {canonical(name): number for number, name in enumerate(classes)}
        if unknown := [name for name in source.classes if canonical(name) not in known]:
            raise UserError(
                f"The data that holds {source.name(0)} has unknown classes: {few(unknown)}. "
                f"The known ones are {few(classes)}."
            )
        self._numbers = np.array([known[canonical(name)] for name in source.classes], np.int32)

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray | None]:
        images, labels = self.source.read(indices)
        return images, None if labels is None else self._renumber(labels)

    def fingerprint(self) -> str:
        return digest(self.source.fingerprint(), self.classes, self.multilabel)

    def labels(self) -> np.ndarray:
        return self._renumber(self.source.labels())

    def groups(self) -> np.ndarray:
        return self.source.groups()

    def _renumber(self, labels: np.ndarray) -> np.ndarray:
        if not self.multilabel:
            return self._numbers[labels]
        present = np.zeros((len(labels), len(self.classes)), bool)
        if self.source.multilabel:
            present[:, self._numbers] = labels
        else:
            present[np.arange(len(labels)), self._numbers[labels]] = True
        return present


class Chain(Source):
    """Several sources one after another, without labels."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._starts = [0, *itertools.accumulate(map(len, sources))]

    def __len__(self) -> int:
        return self._starts[-1]

    def _owner(self, index: int) -> int:
        return bisect.bisect_right(self._starts, index) - 1

    def name(self, index: int) -> str:
        owner = self._owner(index)
        return self._sources[owner].name(index - self._starts[owner])

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], None]:
        images: list[ImageLike] = []
        for owner, run in itertools.groupby(indices, self._owner):
            images += self._sources[owner].read([index - self._starts[owner] for index in run])[0]
        return images, None

    def fingerprint(self) -> str:
        return digest(*(source.fingerprint() for source in self._sources))


def few(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
