"""The rows of a label file, as a spreadsheet saves it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hindsight_jax.data import listing
from hindsight_jax.data.entries import read_text
from hindsight_jax.errors import UserError

PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile"),
    *("imagename", "image", "img", "photo"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50


class Table(NamedTuple):
    headings: list[str]  # As written.
    rows: Iterator[tuple[int, list[str]]]  # Line numbers, and a cell for each heading.


def heading_key(heading: str) -> str:
    """Makes "File name", "file_name" and "FileName" one."""
    return re.sub(r"[\W_]", "", heading.lower())


def read_table(path: str) -> Table:
    text = read_text(path)
    headers = [
        (line, -len(cells), delimiter, cells)
        for delimiter in _DELIMITERS
        for line, cells in _header_candidates(text, delimiter)
    ]
    if not headers:
        raise UserError(
            f"{path} has no column of image paths. It needs a header such as path,label and must "
            'be saved as "CSV UTF-8".'
        )
    # A title may be a lone word such as "Photo", so a row of several cells comes first.
    line, _, delimiter, headings = min(headers, key=lambda h: (h[1] == -1, h[0], h[1]))
    if _is_image(headings[0]):
        if len(headings) > 2:
            raise UserError(f"{path} needs a header that names its columns, such as path,label.")
        line, headings = line - 1, ["path", "label"][: len(headings)]
    return Table(headings, _rows(path, text, delimiter, line, headings))


def _reader(text: str, delimiter: str) -> Any:
    lines = io.StringIO(text, newline=None)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _clean(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(listing.IMAGE_SUFFIXES)


def _header_candidates(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that name a column of paths or, in a file with no header, the first with an image."""
    reader, named = _reader(text[:100_000], delimiter), False
    for cells in map(_clean, itertools.islice(reader, _MOST_TITLE_ROWS)):
        if cells and _is_image(cells[0]):
            if not named:
                yield reader.line_num, cells
            return
        if any(heading_key(cell) in PATH_HEADINGS for cell in cells):
            named = True
            yield reader.line_num, cells


def _rows(
    path: str, text: str, delimiter: str, header_line: int, headings: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader, end = _reader(text, delimiter), 0
    try:
        for row in reader:
            line, end, cells = end + 1, reader.line_num, _clean(row)
            if line <= header_line or not cells or cells == headings:
                continue
            if len(cells) > len(headings):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} cells under {len(headings)} headings. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            if end > line and any(_is_image(part) for part in re.split(r"[\n,;\t|]", row[-1])):
                raise UserError(f"{path}, line {line}: a quote is opened and not closed.")
            yield line, cells + [""] * (len(headings) - len(cells))
    except csv.Error as error:
        raise UserError(f"{path}, line {end + 1}: {error}. Is a quote left open?") from None
