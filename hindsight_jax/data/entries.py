"""Reads annotation files, so that whatever is wrong is named with its file and entry."""

import json
import logging
import math
import reprlib
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from hindsight_jax.data import listing, paths
from hindsight_jax.errors import UserError

logger = logging.getLogger(__name__)

MOST_BYTES = 4 * 2**30  # Visual Genome's largest file has 0.7 GB.
TICKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_BULKY = ("segmentation", "keypoints", "synsets")


def read_text(path: str) -> str:
    if paths.file_size(path) > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES >> 30} GiB, the limit for a file of labels.")
    try:
        with paths.open_binary(path) as file:
            return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        advice = 'Save the file as UTF-8 ("CSV UTF-8" in a spreadsheet).'
        raise UserError(f"{path}, line {line}: not UTF-8. {advice}") from None
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}.") from error


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, and their numbers."""
    # `splitlines` would also break at U+2028, which JSON may hold in a string.
    lines = read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def read_json(path: str) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_hook=_without_bulk)
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise UserError(f"{where}: not JSON ({error.msg}).") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"Can't read {path}: {error}.") from None


def _without_bulk(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a COCO file, and would take gigabytes."""
    for key in _BULKY:
        entry.pop(key, None)
    return entry


def tidy(text: str) -> str:
    return " ".join(listing.canonical(text).replace("\0", "").split())


def folded(text: str) -> str:
    """One spelling for comparing: lower case, no full-width letters, and straight apostrophes."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def clean_text(value: Any, where: str, what: str) -> str:
    """Text that is not blank, with single spaces. A number is text too."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
        raise UserError(f"{where}: the {what} must be text, not {reprlib.repr(value)}.")
    text = tidy(str(value))
    if not text:
        raise UserError(f"{where}: the {what} is blank.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{where}: the {what} is not valid Unicode.") from None
    return text


def to_number(value: Any, where: str, what: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"{where}: {what} must be a number, not {reprlib.repr(value)}.")


class Entry:
    """A JSON object that knows where it is."""

    def __init__(self, fields: Any, where: str) -> None:
        if not isinstance(fields, dict):
            raise UserError(f"{where} must be a JSON object, not {reprlib.repr(fields)}.")
        self.fields, self.where = fields, where

    def __contains__(self, key: str) -> bool:
        return self.fields.get(key) is not None

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise self.error(f"there is no {key!r}")
        return self.fields[key]

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.where}: {cause}.")

    def text(self, key: str) -> str:
        return clean_text(self[key], self.where, key)

    def number(self, key: str) -> float:
        return to_number(self[key], self.where, key)

    def id(self, key: str) -> str:
        """The same for 7, 7.0 and "7"."""
        value = self[key]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value) if type(value) is int else clean_text(value, self.where, key)

    def size(self) -> tuple[float, float] | None:
        """An image's width and height, if they are given."""
        if not (self.fields.get("width") and self.fields.get("height")):
            return None
        size = self.number("width"), self.number("height")
        if min(size) <= 0:
            raise self.error("the width and height must be above 0")
        return size

    def entries(self, key: str) -> Iterator["Entry"]:
        return entries_in(self[key], f"{self.where}, {key}")

    def by_id(self, key: str, id_key: str = "id") -> dict[str, "Entry"]:
        found: dict[str, Entry] = {}
        for entry in self.entries(key):
            if found.setdefault(entry.id(id_key), entry) is not entry:
                raise entry.error(f"an earlier entry has the {id_key} {entry.id(id_key)} too")
        return found

    def reference(self, key: str, known: dict[str, Any], among: str) -> str:
        if (found := self.id(key)) not in known:
            raise self.error(f"the {key} {found} is not among the {among}")
        return found


def entries_in(items: Any, where: str) -> Iterator[Entry]:
    if not isinstance(items, list):
        raise UserError(f"{where} must be a JSON list, not {reprlib.repr(items)}.")
    return (Entry(item, f"{where}[{number}]") for number, item in enumerate(items))


def report_left_out(what: str, places: Sequence[str]) -> None:
    if places:
        logger.warning("Left out %s: %s in all, the first at %s.", what, len(places), places[0])
