"""Captions and questions in CSV and JSON Lines, a row for each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hindsight_jax.data import entries
from hindsight_jax.data.annotations import AnnotatedFiles, Annotation, Kind, Text
from hindsight_jax.data.entries import Entry, clean_text
from hindsight_jax.data.image_finder import ImageFinder
from hindsight_jax.data.table_rows import (
    PATH_HEADINGS,
    SPREADSHEET_ERROR,
    TABLE_SUFFIXES,
    heading_key,
    read_table,
)
from hindsight_jax.data.vqa import answers_in
from hindsight_jax.errors import UserError, require

LINE_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (*TABLE_SUFFIXES, *LINE_SUFFIXES)
# By preference. "label" is the second column of a file without a header.
_CAPTIONS = ("caption", "captions", "text", "description", "comment", "sentence", "label")


def read_rows(path: str) -> Iterator[Entry]:
    if path.lower().endswith(LINE_SUFFIXES):
        for number, line in entries.read_lines(path):
            yield Entry(entries.parse_json(line, path, number), f"{path}, line {number}")
        return
    table = read_table(path)
    keys = [key for key in map(heading_key, table.headings) if key]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise UserError(f"{path} has two columns named {repeated!r}. Give each text its own row.")
    for number, cells in table.rows:
        row = Entry(dict(zip(table.headings, cells, strict=True)), f"{path}, line {number}")
        if error := next(filter(SPREADSHEET_ERROR.fullmatch, cells), None):
            raise row.error(f"{error!r} is a spreadsheet's error")
        yield row


def split_names(path: str) -> list[str]:
    return sorted({_split(_by_key(row)) for row in read_rows(path)} - {""})


def open_rows(
    path: str, rows: Iterable[Entry], kind: Kind, images: str, split: str, labelled: bool
) -> AnnotatedFiles:
    """All the rows, or those of one `split`."""
    finder, splits = ImageFinder(path, images), set()
    files: dict[str, tuple[str, int]] = {}
    texts: dict[tuple[str, int], list[Text]] = {}
    for row in map(_by_key, rows):
        splits.add(_split(row))
        if "" in splits and len(splits) > 1:
            raise row.error("some rows have a split and others have none")
        if split not in ("", _split(row)):
            continue
        name = str(_cell(row, PATH_HEADINGS, "image")).strip()
        if name not in files:
            require(name, f"{row.where}: there is no image path.")
            files[name] = finder.find(row.where, name)
        own = texts.setdefault(files[name], [])
        if kind == "questions":
            own.append(_question(row, labelled))
        elif labelled:
            own.extend(_captions(row))
    require(texts, f"{path} has no rows{f' whose split is {split!r}' if split else ''}.")
    choices = " or ".join(f"{path}/{name}" for name in sorted(splits)[:5])
    require(split or len(splits) == 1, f"{path} holds several splits. Give {choices}.")
    merged = texts.values() if kind == "captions" else map(_merged, texts.values())
    annotations = [Annotation(own[0].where if own else path, texts=tuple(own)) for own in merged]
    return AnnotatedFiles(list(texts), annotations)


def _by_key(row: Entry) -> Entry:
    return Entry({heading_key(name): value for name, value in row.fields.items()}, row.where)


def _split(row: Entry) -> str:
    return str(row.fields.get("split") or "").strip().lower()


def _cell(row: Entry, keys: Sequence[str], what: str) -> Any:
    for key in keys:
        if key in row:
            return row[key]
    raise row.error(f"there is no {what!r}, only {', '.join(filter(None, row.fields))}")


def _captions(row: Entry) -> list[Text]:
    given = _cell(row, _CAPTIONS, "caption")
    captions = given if isinstance(given, list) and given else [given]
    return [Text(row.where, clean_text(caption, row.where, "caption")) for caption in captions]


def _question(row: Entry, labelled: bool) -> Text:
    text = clean_text(_cell(row, ["question"], "question"), row.where, "question")
    question = Text(row.where, text, id=row.fields.get("questionid"))
    if not labelled:
        return question
    given = _cell(row, ["answers", "answer"], "answer")
    if "answers" in row and isinstance(given, str):
        listed = given.startswith(("['", '["'))
        require(not listed, f"{row.where}: separate several answers with semicolons.")
        given = [answer for answer in re.split(r"[;|]", given) if answer.strip()]
    kind = entries.tidy(str(row.fields.get("answertype") or ""))
    return question._replace(answers=answers_in(given, row.where), kind=kind)


def _merged(questions: list[Text]) -> list[Text]:
    """Rows that ask the same of one image are one question with several answers."""
    merged: dict[tuple[str, str], Text] = {}
    for question in questions:
        key = question.text, str(question.id)
        earlier = merged.get(key, question._replace(answers=()))
        merged[key] = earlier._replace(answers=earlier.answers + question.answers)
    return list(merged.values())
