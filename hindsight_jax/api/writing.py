"""Streams results into JSON Lines, CSV and .npz, in level memory."""

import csv
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, BinaryIO

import numpy as np

from hindsight_jax.api.labelling import Results
from hindsight_jax.data.source import Source

Row = dict[str, Any]

# A spreadsheet reads a cell that starts with one of these as a formula. The last four are the
# full-width forms.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_GUESS_FIELDS = ("label", "caption", "answer", "probability", "finished")


def json_lines(batches: Iterable[Iterable[Row]]) -> Iterator[str]:
    for rows in batches:
        yield "".join(json.dumps(row) + "\n" for row in rows)


def csv_lines(batches: Iterable[Iterable[Row]]) -> Iterator[str]:
    """A row for each image, question, object or relation. Runners-up go in label_2 and so on."""
    started = False
    for rows in batches:
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        for cells in (cells for row in rows for cells in _table(row)):
            if not started:
                csv.writer(text).writerow(cells)
                started = True
            writer.writerow(cells.values())
        yield text.getvalue()


def _table(row: Row) -> Iterator[Row]:
    """An image in which nothing is found keeps one row, of blanks."""
    if "relations" in row:
        blank = {"subject": None, "predicate": "", "object": None, "probability": ""}
        parts = [
            {
                **_object_cells(row, relation["subject"], "subject_"),
                **{name: relation[name] for name in ("predicate", "probability")},
                **_object_cells(row, relation["object"], "object_"),
            }
            for relation in row["relations"] or [blank]
        ]
    elif "objects" in row:
        parts = [_object_cells(row, n) for n in range(len(row["objects"])) or [None]]
    else:
        parts = [_guess_cells(row)]
    for part in parts:
        guarded = {k: _as_text(v, "'") if isinstance(v, str) else v for k, v in part.items()}
        yield {"path": _as_text(row["path"], "./"), **guarded}  # which leaves it the same path


def _object_cells(row: Row, number: int | None, prefix: str = "") -> Row:
    names = [prefix + name for name in ("label", "score", "left", "top", "right", "bottom")]
    if number is None:
        return dict.fromkeys(names, "")
    found = row["objects"][number]
    return dict(zip(names, [found["label"], found["score"], *found["box"]], strict=True))


def _guess_cells(row: Row) -> Row:
    cells = {name: row.get(name, "") for name in ("question_id", "question") if "question" in row}
    for rank, guess in enumerate(row.get("top", [row]), 1):
        suffix = f"_{rank}" if rank > 1 else ""
        cells |= {name + suffix: guess[name] for name in _GUESS_FIELDS if name in guess}
    if "labels" in row:
        cells["labels"] = "; ".join(row["labels"])
    return cells


def _as_text(cell: str, guard: str) -> str:
    risky = cell.startswith(_FORMULA_STARTS) or cell[:1].isspace()
    return guard + cell if risky else cell


def write_embeddings(file: BinaryIO, source: Source, results: Iterable[Results], width: int) -> int:
    """An .npz of "paths", "embeddings" and the unreadable paths, "broken". Returns the count."""
    read = np.zeros(len(source), bool)
    # An array's header gives its length, which is known only once every file has been tried. The
    # spool lies beside the result, since the temporary folder may be memory.
    folder = file.name.rpartition("/")[0]
    with tempfile.TemporaryFile(dir=folder) as spool, zipfile.ZipFile(file, "w") as archive:
        for part in results:
            read[part.indices] = True
            spool.write(part.embeddings.astype("<f4").tobytes())
        spool.seek(0)
        with _member(archive, "embeddings", "<f4", (int(read.sum()), width)) as member:
            shutil.copyfileobj(spool, member)
        for name, indices in (("paths", np.flatnonzero(read)), ("broken", np.flatnonzero(~read))):
            kind = f"<U{max((len(source.name(int(index))) for index in indices), default=1)}"
            with _member(archive, name, kind, (len(indices),)) as member:
                for start in range(0, len(indices), 4096):
                    names = list(map(source.name, indices[start : start + 4096].tolist()))
                    member.write(np.array(names, kind).tobytes())
    return int(read.sum())


def _member(archive: zipfile.ZipFile, name: str, kind: str, shape: Sequence[int]) -> IO[bytes]:
    member = archive.open(f"{name}.npy", "w", force_zip64=True)
    header = {"descr": kind, "fortran_order": False, "shape": tuple(shape)}
    np.lib.format.write_array_header_1_0(member, header)
    return member
