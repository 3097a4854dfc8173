"""Captions and questions as padded arrays. Text over the limit is refused, and never cut."""

import itertools
import logging
import reprlib
from collections.abc import Sequence

import numpy as np

from hindsight_jax.data.annotations import Annotated, Text
from hindsight_jax.data.answers import AnswerVocabulary
from hindsight_jax.data.images import Frame
from hindsight_jax.data.source import Arrays
from hindsight_jax.data.targets import Targets
from hindsight_jax.data.text import PADDING, Tokenizer
from hindsight_jax.errors import UserError, require

logger = logging.getLogger(__name__)

MOST_CAPTIONS = 100  # Of one image. COCO's test set has 40.
_AT_ONCE = 10_000


class _TextTargets(Targets):
    """Gives "tokens": a row for each text, which closes with the end token."""

    def __init__(self, source: Annotated, tokenizer: Tokenizer, max_tokens: int) -> None:
        super().__init__(source)
        self._tokenizer, self.most_texts, self.length = tokenizer, 1, 1
        self.texts: list[Text] = []  # All, or for generated data some that stand for all.
        for annotation in source.survey():
            self.texts += annotation.texts
            if len(annotation.texts) > self.most_texts:
                self.most_texts, self.fullest = len(annotation.texts), annotation.where
        lossy = []
        for start in range(0, len(self.texts), _AT_ONCE):
            texts = self.texts[start : start + _AT_ONCE]
            for text, tokens in zip(texts, tokenizer.encode([t.text for t in texts]), strict=True):
                if len(tokens) > max_tokens:
                    raise UserError(
                        f"{text.where}: {reprlib.repr(text.text)} has {len(tokens):,} tokens, over "
                        f"task.max_tokens={max_tokens}. Shorten it, or train with a higher limit."
                    )
                self.length = max(self.length, len(tokens) + 1)
                if tokenizer.unknown in tokens:
                    lossy.append(text.where)
        if lossy:
            logger.warning(
                "The tokenizer lacks characters of %d texts, the first at %s. One that is trained "
                "on the data, with task.tokenizer unset, lacks none.",
                *(len(lossy), lossy[0]),
            )

    def blank(self, count: int) -> Arrays:
        return {"tokens": np.full((count, self.most_texts, self.length), PADDING, np.int32)}

    def _write(self, row: Arrays, texts: Sequence[Text]) -> None:
        for place, tokens in enumerate(self._tokenizer.encode([text.text for text in texts])):
            row["tokens"][place, : len(tokens) + 1] = [*tokens, self._tokenizer.end]


class CaptionTargets(_TextTargets):
    """Adds "references", the captions' own UTF-8, since a tokenizer may lose case or accents."""

    def __init__(self, source: Annotated, tokenizer: Tokenizer, max_tokens: int) -> None:
        super().__init__(source, tokenizer, max_tokens)
        if self.most_texts > MOST_CAPTIONS:
            raise UserError(f"{self.fullest}: its image has over {MOST_CAPTIONS} captions.")
        self._bytes = max(len(text.text.encode()) for text in self.texts)

    def blank(self, count: int) -> Arrays:
        references = np.zeros((count, self.most_texts, self._bytes), np.uint8)
        return super().blank(count) | {"references": references}

    def fill(self, row: Arrays, index: int, frame: Frame) -> None:
        texts = self.source.annotation(index).texts
        self._write(row, texts)
        for place, encoded in enumerate(text.text.encode() for text in texts):
            row["references"][place, : len(encoded)] = np.frombuffer(encoded, np.uint8)


def references_in(row: np.ndarray) -> list[str]:
    return [encoded.tobytes().rstrip(b"\0").decode() for encoded in row if encoded.any()]


class QuestionTargets(_TextTargets):
    """An example is an image and up to `group` of its questions; more make further examples.

    Adds each question's known "answers" (-1 pads), their "credits", and its place in "kinds".
    """

    def __init__(
        self,
        source: Annotated,
        tokenizer: Tokenizer,
        max_tokens: int,
        answers: Sequence[str],
        kinds: Sequence[str],
        group: int,
    ) -> None:
        super().__init__(source, tokenizer, max_tokens)
        require(self.texts, "No questions were given.")
        self._vocabulary = AnswerVocabulary(answers)
        self._kinds = {kind: number for number, kind in enumerate(kinds)}
        self._most_answers = max(1, *(len(set(text.answers)) for text in self.texts))
        self._places = None
        if self.most_texts > group:
            counts = (len(source.annotation(image).texts) for image in range(len(source)))
            places = (itertools.product([i], range(0, n, group)) for i, n in enumerate(counts))
            self._places, self.most_texts = np.array(list(itertools.chain(*places))), group

    def __len__(self) -> int:
        return len(self.source if self._places is None else self._places)

    def origin(self, index: int) -> int:
        return index if self._places is None else int(self._places[index, 0])

    def questions(self, index: int) -> Sequence[Text]:
        start = 0 if self._places is None else int(self._places[index, 1])
        return self.source.annotation(self.origin(index)).texts[start : start + self.most_texts]

    def blank(self, count: int) -> Arrays:
        shape = count, self.most_texts, self._most_answers
        return super().blank(count) | {
            "answers": np.full(shape, -1, np.int32),
            "credits": np.zeros(shape, np.float32),
            "kinds": np.full(shape[:2], -1, np.int32),
        }

    def fill(self, row: Arrays, index: int, frame: Frame) -> None:
        questions = self.questions(index)
        self._write(row, questions)
        for place, question in enumerate(questions):
            credits = self._vocabulary.credits(question.answers)
            row["answers"][place, : len(credits)] = list(credits)
            row["credits"][place, : len(credits)] = list(credits.values())
            row["kinds"][place] = self._kinds.get(question.kind, -1)
