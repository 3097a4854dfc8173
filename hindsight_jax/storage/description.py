"""What a stored model says of itself, so that it opens without its config file."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from hindsight_jax.errors import require
from hindsight_jax.models.codebook_spec import CodebookSpec
from hindsight_jax.models.spec import EncoderSpec, changed_fields

# Marks a user's function or class. Only its name is stored, and no stored name is ever imported.
OWN = "own:"
NO_TASK = "embedding"  # the task's kind in a model that has no head

Shapes = Mapping[str, tuple[int, ...]]  # of weights, by name


def plain(value: Any) -> Any:
    """A dataclass, or any part of one, as JSON holds it."""
    if callable(value):
        return OWN + getattr(value, "__name__", type(value).__name__)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def check_format(stored: Mapping[str, Any], known: int, where: object) -> None:
    version = stored.get("format_version")
    require(isinstance(version, int), f"{where} has no format version: it is not HindSight's")
    require(
        stored["format_version"] <= known,
        f"{where} has format version {version}, and this release reads up to {known}: "
        "upgrade hindsight-jax",
    )


def shape_differences(stored: Shapes, wanted: Shapes) -> list[str]:
    """A line for each weight that is missing, extra or of another shape."""
    lines = []
    for name in sorted({*stored, *wanted}):
        if name not in stored or name not in wanted:
            lines.append(f"{'extra' if name in stored else 'missing'}: {name}")
        elif stored[name] != wanted[name]:
            lines.append(f"{name}: stored {stored[name]}, wanted {wanted[name]}")
    return lines


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """Every field is plain JSON."""

    encoder: dict[str, Any]  # the fields of EncoderSpec, or of CodebookSpec
    task: dict[str, Any]  # "kind", and that task's fields
    classes: list[str]
    multilabel: bool
    input_size: int  # side of the square that the host sends; the device enlarges it to the canvas
    dtype: str
    step: int
    tables: dict[str, Any] = dataclasses.field(default_factory=dict)  # such as a tokenizer

    @property
    def has_codebook(self) -> bool:
        return "codewords" in self.encoder

    def codebook_spec(self, **changes: Any) -> CodebookSpec:
        require(self.has_codebook, "this model has a HindSight encoder, and no codebook to pool")
        return CodebookSpec(**self.encoder | changes)

    def spec(self, **changes: Any) -> EncoderSpec:
        require(
            not self.has_codebook, "this is a weighted pooling model, with no HindSight encoder"
        )
        stored = {k: tuple(v) if isinstance(v, list) else v for k, v in self.encoder.items()}
        fields = changed_fields(stored, changes)
        score = fields["score"]
        if isinstance(score, str) and score.startswith(OWN):
            require(
                fields["splits"] is None,
                f"this model was trained with a split score of your own, {score[len(OWN) :]}. "
                "Code is never stored with a model: give the score again, or name a built-in one",
            )
            del fields["score"]
        return EncoderSpec(**fields)
