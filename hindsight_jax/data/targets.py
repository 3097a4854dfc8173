"""Annotations as padded arrays. The padding is that of the fullest example, so nothing is cut."""

import abc
import collections
import logging
from collections.abc import Sequence

import numpy as np

from hindsight_jax.data.annotations import FRACTIONS, Annotated, Annotation
from hindsight_jax.data.images import BrokenImageError, Frame
from hindsight_jax.data.source import Arrays, Derived, few
from hindsight_jax.errors import UserError, require

logger = logging.getLogger(__name__)

_SHAPE_TOLERANCE = 0.02


class Targets(Derived):
    """An annotated source whose batches hold its annotations."""

    source: Annotated

    @abc.abstractmethod
    def blank(self, count: int) -> Arrays:
        """The arrays of that many examples, all padding."""

    @abc.abstractmethod
    def fill(self, row: Arrays, index: int, frame: Frame) -> None:
        """Write one example into its row of each array."""

    def targets(
        self, indices: Sequence[int], frames: Sequence[Frame | None]
    ) -> tuple[Arrays, dict[int, str]]:
        arrays, reasons = self.blank(len(indices)), {}
        for row, (index, frame) in enumerate(zip(indices, frames, strict=True)):
            if frame is not None:
                try:
                    self.fill({name: x[row] for name, x in arrays.items()}, index, frame)
                except BrokenImageError as error:
                    reasons[row] = error.reason
        return arrays, reasons


class BoxTargets(Targets):
    """Gives "boxes" and "areas" in fractions of the upright image, "classes" and "crowd".

    With `predicates`, also "relations": subject, predicate and object. A scene graph's names are
    open-ended, so unknown ones are counted and left out. Otherwise they are an error.
    """

    def __init__(
        self,
        source: Annotated,
        classes: Sequence[str],
        predicates: Sequence[str] | None = None,
    ) -> None:
        super().__init__(source)
        self._classes = {name: number for number, name in enumerate(classes)}
        self._predicates = {name: number for number, name in enumerate(predicates or ())}
        self._related = predicates is not None
        self.most_objects, self.fullest, self._most_relations = 1, "", 1
        counts = collections.Counter[str]()
        for annotation in source.survey():
            kept, relations = self._known(annotation)
            if len(kept) < len(annotation.things) and not self._related:
                unknown = next(t.name for t in annotation.things if t.name not in self._classes)
                raise UserError(
                    f"{annotation.where} has the unknown class {unknown!r}. The known ones are "
                    f"{few(classes)}."
                )
            if len(kept) > self.most_objects:
                self.most_objects, self.fullest = len(kept), annotation.where
            self._most_relations = max(self._most_relations, len(relations))
            counts.update(objects=len(annotation.things), relations=len(annotation.relations))
            counts.update(kept_objects=len(kept), kept_relations=len(relations))
        require(counts["kept_objects"], f"There is no box on {source.name(0)} or those with it.")
        for what in ("objects", "relations"):
            if self._related and (lost := counts[what] - counts[f"kept_{what}"]):
                logger.warning(
                    "Left out %d of %d %s, which have names beyond task.most_classes or "
                    "task.most_predicates.",
                    *(lost, counts[what], what),
                )

    @staticmethod
    def fullest_in(source: Annotated, classes: Sequence[str]) -> int:
        known = set(classes)
        return max(sum(thing.name in known for thing in each.things) for each in source.survey())

    def _known(self, annotation: Annotation) -> tuple[list[int], list[tuple[int, int, int]]]:
        kept = [n for n, thing in enumerate(annotation.things) if thing.name in self._classes]
        places = {number: place for place, number in enumerate(kept)}
        return kept, [
            (places[subject], self._predicates[predicate], places[target])
            for subject, predicate, target in annotation.relations
            if subject in places and target in places and predicate in self._predicates
        ]

    def blank(self, count: int) -> Arrays:
        shape = count, self.most_objects
        arrays = {
            "boxes": np.zeros((*shape, 4), np.float32),
            "areas": np.zeros(shape, np.float32),
            "classes": np.full(shape, -1, np.int32),
            "crowd": np.zeros(shape, bool),
        }
        if self._related:
            arrays["relations"] = np.full((count, self._most_relations, 3), -1, np.int32)
        return arrays

    def fill(self, row: Arrays, index: int, frame: Frame) -> None:
        annotation = self.source.annotation(index)
        kept, relations = self._known(annotation)
        if not kept:
            return
        names, given, crowd, filled = zip(*(annotation.things[n] for n in kept), strict=True)
        boxes, count = _upright(np.array(given), annotation, frame), len(kept)
        row["boxes"][:count], row["crowd"][:count] = boxes, crowd
        row["areas"][:count] = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) * filled
        row["classes"][:count] = [self._classes[name] for name in names]
        if relations:
            row["relations"][: len(relations)] = relations


def _upright(boxes: np.ndarray, annotation: Annotation, frame: Frame) -> np.ndarray:
    """Tools draw on the image as it is shown, or as it is stored. The stated size tells which."""
    if annotation.size == FRACTIONS:
        return boxes
    width, height = annotation.size or frame[:2]
    boxes = boxes / (width, height, width, height)
    shape = np.log(frame.width / frame.height)
    as_shown, as_stored = abs(np.log(width / height) - shape), abs(np.log(height / width) - shape)
    turned = frame.turn >= 5 and as_stored < as_shown - 1e-9
    if (as_stored if turned else as_shown) > _SHAPE_TOLERANCE + 1 / min(frame[:2]):
        raise BrokenImageError(
            "",
            f"it is {frame.width} x {frame.height}, and {annotation.where} has boxes for an image "
            f"of {width:g} x {height:g}",
        )
    if turned:  # EXIF's 5 swaps the axes. 6 then mirrors x, 8 mirrors y, and 7 does both.
        boxes = boxes[:, [1, 0, 3, 2]]
        for axis, turns in enumerate([(6, 7), (7, 8)]):
            if frame.turn in turns:
                boxes[:, [axis, axis + 2]] = 1 - boxes[:, [axis + 2, axis]]
    return boxes
