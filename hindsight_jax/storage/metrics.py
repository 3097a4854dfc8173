"""metrics.jsonl: one JSON object for each logged step."""

import json
from typing import Any

from etils import epath

from hindsight_jax.errors import UserError

FILE = "metrics.jsonl"

Record = dict[str, Any]


def read_records(run: epath.Path) -> list[Record]:
    path = run / FILE
    if not path.exists():
        return []
    *lines, _ = path.read_text().split("\n")  # what follows the last newline was cut short
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except json.JSONDecodeError as error:
        raise UserError(f"{path} has a line that is not JSON: {error.doc[:80]!r}") from error


def best_step(records: list[Record]) -> int | None:
    return next((record["step"] for record in reversed(records) if record.get("best")), None)


def as_line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"
