"""BLEU-4 and CIDEr-D for captions, and the accuracy of answers."""

import collections
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from hindsight_jax.data.entries import folded
from hindsight_jax.data.text import Tokenizer
from hindsight_jax.data.text_targets import references_in
from hindsight_jax.tasks.scoring import Rows

Words = tuple[str, ...]

_ORDERS = range(1, 5)
_LENGTH_SPREAD = 6.0  # CIDEr-D's, in words
# Thai, Lao, Burmese, Khmer, kana and Han are written without spaces, and scored by the character.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_UNSPACED}]|'?[^\\s'{_UNSPACED}]+")


def words_of(text: str) -> Words:
    """In lower case and without punctuation. "t-shirt" is one word, and "man's" is two."""
    kept = (c if c in "'-" or unicodedata.category(c)[0] != "P" else " " for c in folded(text))
    return tuple(filter(None, (word.strip("-") for word in _WORD.findall("".join(kept)))))


def _grams(words: Words, order: int) -> collections.Counter[Words]:
    return collections.Counter(words[i : i + order] for i in range(len(words) - order + 1))


def bleu4(captions: Sequence[Words], references: Sequence[Sequence[Words]]) -> float:
    """Of the whole corpus. Brevity is judged by the reference closest in length."""
    right, written, expected = np.zeros(4), np.zeros(4), 0
    for caption, own in zip(captions, references, strict=True):
        expected += min((abs(len(each) - len(caption)), len(each)) for each in own)[1]
        for order in _ORDERS:
            grams, allowed = _grams(caption, order), collections.Counter[Words]()
            for reference in own:
                allowed |= _grams(reference, order)
            right[order - 1] += (grams & allowed).total()
            written[order - 1] += grams.total()
    if not right.all():
        return 0.0
    return float(np.exp(np.log(right / written).mean() + min(0, 1 - expected / written[0])))


def cider(captions: Sequence[Words], references: Sequence[Sequence[Words]]) -> float:
    """CIDEr-D, from 0 to 10. An n-gram weighs less the more of these images' references have it."""
    total = 0.0
    for order in _ORDERS:
        counted = [[_grams(reference, order) for reference in own] for own in references]
        images = collections.Counter(gram for own in counted for gram in set().union(*own))

        def weighed(grams: collections.Counter[Words], images: Any = images) -> dict[Words, float]:
            return {g: n * math.log(len(captions) / max(images[g], 1)) for g, n in grams.items()}

        for caption, own, own_grams in zip(captions, references, counted, strict=True):
            ours = weighed(_grams(caption, order))
            for reference, theirs in zip(own, map(weighed, own_grams), strict=True):
                shared = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
                norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
                penalty = math.exp(-(((len(caption) - len(reference)) / _LENGTH_SPREAD) ** 2) / 2)
                total += shared / norms * penalty / len(own) if norms else 0
    return 10 * total / len(_ORDERS) / len(captions)


class CaptionScorer:
    """Also the shares of captions that equal a reference, and that the token limit cut off."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._unfinished = tokenizer, 0
        self._captions: list[Words] = []
        self._references: list[list[Words]] = []

    def add(self, rows: Rows) -> None:
        self._unfinished += int(np.sum(~rows["finished"][:, 0]))
        for tokens, references in zip(rows["tokens"], rows["true_references"], strict=True):
            self._captions.append(words_of(self._tokenizer.decode(tokens[0].tolist())))
            self._references.append(list(map(words_of, references_in(references))))

    def result(self) -> dict[str, Any]:
        captions, references = self._captions, self._references
        exact = sum(caption in own for caption, own in zip(captions, references, strict=True))
        return {
            "bleu4": bleu4(captions, references),
            "cider": cider(captions, references),
            "exact_match": exact / len(captions),
            "unfinished": self._unfinished / len(captions),
        }


class AnswerScorer:
    """VQA accuracy. "reachable" is what the best of the known answers would earn."""

    def __init__(self, kinds: Sequence[str]) -> None:
        self._kinds = kinds
        self._parts: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        credits, guesses = rows["true_credits"], rows["probabilities"].argmax(-1)[..., None]
        earned = np.sum(credits * (rows["true_answers"] == guesses), axis=-1)
        columns = np.stack([earned, credits.max(-1), rows["true_kinds"]], axis=-1)
        self._parts.append(columns[rows["asked"]].astype(np.float64))

    def result(self) -> dict[str, Any]:
        earned, reachable, kinds = np.concatenate(self._parts).T
        return {
            "questions": len(earned),
            "accuracy": float(earned.mean()),
            "reachable": float(reachable.mean()),
            "kinds": {
                name: {"count": len(own), "accuracy": float(own.mean())}
                for number, name in enumerate(self._kinds)
                if len(own := earned[kinds == number])
            },
        }
