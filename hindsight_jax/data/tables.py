"""A CSV of paths and labels as a source."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hindsight_jax.data import listing, paths
from hindsight_jax.data.entries import TICKS, tidy
from hindsight_jax.data.folders import Files
from hindsight_jax.data.source import LabelUse
from hindsight_jax.data.table_rows import PATH_HEADINGS, SPREADSHEET_ERROR, heading_key, read_table
from hindsight_jax.errors import UserError

logger = logging.getLogger(__name__)

_SINGULAR = ("label", "labelname", "class", "classname", "category", "tag", "target")
_PLURAL = ("labels", "classes", "categories", "tags")
_GROUP_HEADINGS = ("group", "groupid")
_PERSON_HEADINGS = ("patient", "patientid", "subjectid")  # Groups, unless a column says otherwise.
_MISSING = frozenset({"", "-", "?", "-1", "n/a", "na", "nan", "null"})
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


class _Entry(NamedTuple):
    line: int
    labels: tuple[str, ...]
    group: str
    split: str


class _Columns:
    """Which column holds what."""

    def __init__(self, path: str, headings: list[str], labelled: bool) -> None:
        self._path, self.headings = path, headings
        self._keys = [heading_key(heading) for heading in headings]
        self.path = next(self._find([key]) for key in PATH_HEADINGS if key in self._keys) or 0
        self.label = self._find(_SINGULAR + _PLURAL) if labelled else None
        self.group, self.split = self._find(_GROUP_HEADINGS), self._find(["split"])
        if self.group is None:
            self.group = next((i for i, k in enumerate(self._keys) if k in _PERSON_HEADINGS), None)
        self.plural = self.label is not None and self._keys[self.label] in _PLURAL
        known = self.path, self.label, self.group, self.split
        self.others = [i for i, key in enumerate(self._keys) if key and i not in known]
        # With no column of labels, each other column is a class, ticked with 1.
        self.ticks = self.others if labelled and self.label is None else []

    def _find(self, keys: Sequence[str]) -> int | None:
        found = [number for number, key in enumerate(self._keys) if key in keys]
        if len(found) > 1:
            first, second = (self.headings[number] for number in found[:2])
            raise UserError(
                f"{self._path} has both a {first!r} and a {second!r} column. Rename one of them."
            )
        return found[0] if found else None

    def labels(self, line: int, cells: list[str], required: bool) -> tuple[str, ...]:
        if self.label is not None:
            names = re.split(r"[;|,\n]" if self.plural else r"[;|]", cells[self.label])
            return tuple(dict.fromkeys(filter(None, map(_tidy, names))))
        for number in self.ticks:
            if cells[number].lower() not in TICKS:
                if not required:
                    self.ticks = []
                    return ()
                raise UserError(
                    f"{self._path} has no column named label, and {self.headings[number]!r} is "
                    f"not a class ticked with 0 or 1 (line {line} has {cells[number]!r})."
                )
        return tuple(_tidy(self.headings[i]) for i in self.ticks if TICKS[cells[i].lower()])


def _tidy(name: str) -> str:
    return tidy(_INVISIBLE.sub("", name))


def _loose(name: str) -> str:
    """Equal for names that were probably meant as one. Lone characters, as in OCR, stay apart."""
    name = unicodedata.normalize("NFKC", name)
    if len(name) > 1:
        name = name.casefold().rstrip(".").strip("*'\"").replace("_", " ")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)


def _group(cell: str) -> str:
    name = _loose(_tidy(cell)).casefold()
    return "" if name in _MISSING or SPREADSHEET_ERROR.fullmatch(name.upper()) else name


def split_names(path: str) -> list[str]:
    """The values of the file's `split` column, if it has one."""
    table = read_table(path)
    column = _Columns(path, table.headings, labelled=False).split
    return [] if column is None else sorted({cells[column].lower() for _, cells in table.rows})


def open_table(path: str, labels: LabelUse, multilabel: bool, split: str = "") -> Files:
    """The files that a CSV lists, relative to its own folder; all, or those of one `split`."""
    table = read_table(path)
    columns = _Columns(path, table.headings, labelled=labels != "ignore")
    entries: dict[str, _Entry] = {}
    for line, cells in table.rows:
        name = paths.portable(cells[columns.path])
        if not name:
            raise UserError(f"{path}, line {line}: there is no image path.")
        entry = _Entry(
            line,
            columns.labels(line, cells, labels == "required"),
            "" if columns.group is None else _group(cells[columns.group]),
            "" if columns.split is None else cells[columns.split].lower(),
        )
        if name in entries:
            entry = _merge_rows(path, name, entries[name], entry, columns.plural)
        entries[name] = entry
    # A small split may happen to have no image with several labels.
    several = multilabel or any(len(entry.labels) > 1 for entry in entries.values())
    entries = _choose_split(path, entries, split, labels)
    if labels != "ignore" and columns.others and not columns.ticks:
        unused = ", ".join(columns.headings[number] for number in columns.others)
        logger.warning("Not using these columns of %s: %s.", path, unused)

    root = path.rpartition("/")[0] or ("/" if path.startswith("/") else "")
    names, sizes = _locate(path, root, entries)
    rows = list(entries.values())
    groups = None
    if columns.group is not None:  # An image with no group is in one of its own.
        first: dict[object, int] = {}
        groups = np.array([first.setdefault(row.group or i, i) for i, row in enumerate(rows)])
    has_labels = (columns.label is not None or columns.ticks) and any(row.labels for row in rows)
    if labels == "required" and not has_labels:
        raise UserError(f"{path} has no labels. It needs a column named label.")
    classes, numbers = _number_labels(path, rows, columns, several) if has_labels else ((), None)
    return Files(root, names, classes, numbers, groups, sizes)


def _merge_rows(path: str, name: str, first: _Entry, second: _Entry, plural: bool) -> _Entry:
    where = f"{path}, lines {first.line} and {second.line}: {name}"
    if (first.group, first.split) != (second.group, second.split):
        raise UserError(f"{where} is in two groups or splits.")
    if not plural and set(first.labels) != set(second.labels):
        raise UserError(
            f"{where} has different labels. Remove one row or, if an image can have several, "
            "name the column labels."
        )
    return first._replace(labels=tuple(dict.fromkeys(first.labels + second.labels)))


def _choose_split(
    path: str, entries: dict[str, _Entry], split: str, labels: LabelUse
) -> dict[str, _Entry]:
    if not entries:
        raise UserError(f"{path} lists no images.")
    splits = sorted({entry.split for entry in entries.values()})
    if "" in splits and len(splits) > 1:
        line = next(entry.line for entry in entries.values() if not entry.split)
        raise UserError(f"{path}, line {line}: the split is blank.")
    first: dict[str, _Entry] = {}
    for entry in entries.values() if labels != "ignore" else ():
        if entry.group and (other := first.setdefault(entry.group, entry)).split != entry.split:
            raise UserError(
                f"{path}, lines {other.line} and {entry.line}: the group {entry.group!r} is in "
                f"both {other.split!r} and {entry.split!r}, which would flatter the score. "
                "Keep it in one split, or rename the column if its groups may be divided."
            )
    if split and split not in splits:
        raise UserError(f"No row of {path} has {split!r} in a column named split.")
    if not split and len(splits) > 1 and labels == "required":
        choices = " or ".join(f"{path}/{name}" for name in splits[:5])
        raise UserError(f"{path} holds several splits. Give {choices}.")
    return {name: entry for name, entry in entries.items() if split in ("", entry.split)}


def _locate(path: str, root: str, entries: dict[str, _Entry]) -> tuple[listing.Names, np.ndarray]:
    names, sizes, size_of = listing.Names(), [], listing.size_finder(root)
    for written, entry in entries.items():
        for name in listing.spellings(written):
            if (size := size_of(name)) >= 0:
                break
        else:
            raise UserError(
                f"{path}, line {entry.line}: there is no file {paths.join(root, written)!r}. "
                "Paths are absolute, or relative to the folder of the CSV."
            )
        names.append(name)
        sizes.append(size)
    return names, np.array(sizes, np.int64)


def _number_labels(
    path: str, rows: list[_Entry], columns: _Columns, several: bool
) -> tuple[list[str], np.ndarray]:
    lines: dict[str, int] = {}
    for row in rows:
        for label in row.labels:
            lines.setdefault(label, row.line)
    if not columns.ticks:
        _check_labels(path, lines, columns.plural, several)
    classes = sorted({_tidy(columns.headings[i]) for i in columns.ticks} or lines)
    numbers = {name: number for number, name in enumerate(classes)}
    blank = next((row for row in rows if not row.labels), None)
    if several or (blank and columns.ticks):
        present = np.zeros((len(rows), len(classes)), bool)
        for index, row in enumerate(rows):
            present[index, [numbers[label] for label in row.labels]] = True
        return classes, present
    if blank:
        raise UserError(f"{path}, line {blank.line}: there is no label.")
    return classes, np.array([numbers[row.labels[0]] for row in rows], np.int32)


def _check_labels(path: str, lines: dict[str, int], plural: bool, several: bool) -> None:
    """Refuses labels that would silently become classes that nobody meant."""
    spellings: dict[str, str] = {}
    for label, line in lines.items():
        where, key = f"{path}, line {line}", label.casefold()
        # -1 beside 1 alone is the usual way to write two classes.
        missing = key in _MISSING and set(lines) != {"-1", "1"}
        if missing or SPREADSHEET_ERROR.fullmatch(label.upper()):
            raise UserError(
                f"{where}: {label!r} marks a missing label. Label the image, remove the row, or "
                "give the class another name."
            )
        other = spellings.setdefault(_loose(label), label)
        if other != label:
            raise UserError(
                f"{where}: {label!r} is spelt {other!r} on line {lines[other]}. Use one spelling."
            )
        pieces = [piece.strip() for piece in label.split(",")]
        listed = len(pieces) > 1 and (
            label[0] + label[-1] == "[]" or all(p in lines for p in pieces)
        )
        bracketed = plural and label.startswith(("['", '["'))
        if listed or bracketed or (plural and not several and " " in label):
            raise UserError(
                f"{where}: is {label!r} one class or several? Separate several with semicolons; "
                "for one, name the column label and leave out commas."
            )
