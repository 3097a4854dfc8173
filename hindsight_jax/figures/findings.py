"""What a detector, a captioner or a model of questions found in one image, ready to draw."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

# All are dark enough for white writing.
_COLOURS = ("#d62828", "#1f66c1", "#17753c", "#b35c00", "#8338ec", "#c2187a", "#007c89", "#5f6b00")


class Mark(NamedTuple):
    label: str
    score: float
    box: tuple[float, ...]  # left, top, right, bottom, as fractions of the image
    colour: str


@dataclasses.dataclass(frozen=True)
class Findings:
    marks: tuple[Mark, ...]
    lines: tuple[tuple[str, float], ...]  # relations, captions or answers, and how likely each is
    searched: bool  # for objects, so that finding none is worth saying

    @classmethod
    def from_predictions(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """From what `predict` gives for one image."""
        marks, lines, order = [], [], dict[str, int]()
        for row in rows:
            for number, found in enumerate(row.get("objects", ()), 1):
                sides = (row["width"], row["height"]) * 2
                box = tuple(edge / side for edge, side in zip(found["box"], sides, strict=True))
                label = f"{found['label']} #{number}" if "relations" in row else found["label"]
                colour = _COLOURS[order.setdefault(found["label"], len(order)) % len(_COLOURS)]
                marks.append(Mark(label, found["score"], box, colour))
            for relation in row.get("relations", ()):
                first, second = (marks[relation[role]].label for role in ("subject", "object"))
                lines.append(
                    (f"{first} → {relation['predicate']} → {second}", relation["probability"])
                )
            if "caption" in row:
                lines.append(
                    (row["caption"] + ("" if row["finished"] else "…"), row["probability"])
                )
            if "answer" in row:
                lines.append((f"{row['question']} → {row['answer']}", row["probability"]))
        return cls(tuple(marks), tuple(lines), any("objects" in row for row in rows))
