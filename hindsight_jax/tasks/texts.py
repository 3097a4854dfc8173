"""What captions and questions share: a tokenizer, which is stored with the model."""

import dataclasses
from typing import Any, ClassVar

from hindsight_jax.data import text
from hindsight_jax.data.annotations import Annotated
from hindsight_jax.errors import require_at_least
from hindsight_jax.tasks.annotated import AnnotatedTask
from hindsight_jax.tasks.task import Labels

USUAL_TOKENS = 16  # of a text, in counting FLOPs


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(AnnotatedTask):
    path_fields: ClassVar[tuple[str, ...]] = ("tokenizer",)

    tokenizer: str = ""  # A name or a file. Without one, `init`'s is kept or one is trained.
    vocabulary: int = 8192  # the most tokens of one that is trained
    max_tokens: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(text.BYTES, self, "task", "vocabulary")
        require_at_least(1, self, "task", "max_tokens")

    def tokenizer_tables(self, source: Annotated, earlier: Labels | None) -> dict[str, Any]:
        if self.tokenizer:
            stored = text.load_tokenizer(self.tokenizer)
        elif earlier:
            stored = earlier.tables["tokenizer"]
        else:
            texts = (each.text for annotation in source.survey() for each in annotation.texts)
            stored = text.train_tokenizer(texts, self.vocabulary)
        return {"tokenizer": stored, "end_token": text.Tokenizer(stored).end}

    def end_token(self, labels: Labels) -> int:
        return labels.tables.get("end_token", self.vocabulary)  # A plan may lack the data.


def tokenizer_of(labels: Labels) -> text.Tokenizer:
    return text.Tokenizer(labels.tables["tokenizer"])
