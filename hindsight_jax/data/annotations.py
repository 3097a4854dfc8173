"""What the readers of boxes, scene graphs, captions and questions all give."""

import abc
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from hindsight_jax.data import listing, seeds
from hindsight_jax.data.folders import Files
from hindsight_jax.data.scenes import Box, Relation
from hindsight_jax.data.source import Derived, Source, digest
from hindsight_jax.errors import require

Kind = Literal["boxes", "graphs", "captions", "questions"]
FRACTIONS = (1.0, 1.0)


class Thing(NamedTuple):
    name: str
    box: Box  # Left, top, right, bottom, in the units of `Annotation.size`.
    crowd: bool = False  # A region of many, in which a detection is neither right nor wrong.
    filled: float = 1.0  # The share of its box that it covers. COCO sorts objects by that area.


class Text(NamedTuple):
    """A caption, or a question."""

    where: str
    text: str
    answers: tuple[str, ...] = ()
    kind: str = ""  # Questions of one kind get a score of their own.
    id: int | str | None = None


class Annotation(NamedTuple):
    where: str  # The file and the entry, for messages.
    things: tuple[Thing, ...] = ()
    # The width and height that the boxes were drawn on. None is the upright image's own.
    size: tuple[float, float] | None = FRACTIONS
    relations: tuple[Relation, ...] = ()
    texts: tuple[Text, ...] = ()


class Annotated(Source):
    """Images with an annotation each. `classes` are the names that the data set declares."""

    @abc.abstractmethod
    def annotation(self, index: int) -> Annotation: ...

    def survey(self) -> Iterable[Annotation]:
        """Annotations that have every name and word, the most objects and the longest text."""
        return map(self.annotation, range(len(self)))


class AnnotatedFiles(Files, Annotated):
    def __init__(
        self,
        files: Sequence[tuple[str, int]],
        annotations: Sequence[Annotation],
        classes: Sequence[str] = (),
    ) -> None:
        """`files` are paths, and their sizes in bytes."""
        sizes = np.array([size for _, size in files], np.int64)
        super().__init__("", listing.Names(path for path, _ in files), classes, sizes=sizes)
        self._annotations = annotations

    def annotation(self, index: int) -> Annotation:
        return self._annotations[index]

    def select(self, chosen: np.ndarray) -> "AnnotatedFiles":
        indices = np.flatnonzero(chosen).tolist()
        files = [(self.name(index), int(self.sizes[index])) for index in indices]
        return AnnotatedFiles(files, [self._annotations[index] for index in indices], self.classes)

    def fingerprint(self) -> str:
        contents = (
            digest((*each[1:-1], [text[1:] for text in each.texts])) for each in self._annotations
        )
        return digest(self.sizes, self.classes, "".join(contents))


class WrongImages(Derived, Annotated):
    """Each annotation with another's image, to see what a model gets right without looking."""

    source: Annotated

    def __init__(self, source: Annotated) -> None:
        require(len(source) > 1, "One image can't be swapped for another.")
        super().__init__(source)
        order = np.argsort(seeds.hashes(0, np.arange(len(source)), seeds.ORDER))
        self._others = np.empty_like(order)
        self._others[order] = np.roll(order, 1)

    def origin(self, index: int) -> int:
        return int(self._others[index])

    def fingerprint(self) -> str:
        return digest(self.source.fingerprint(), self._others)

    def annotation(self, index: int) -> Annotation:
        return self.source.annotation(index)

    def survey(self) -> Iterable[Annotation]:
        return self.source.survey()
