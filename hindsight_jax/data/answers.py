"""When two answers are the same, and how right an answer is."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence

from hindsight_jax.data.annotations import Text
from hindsight_jax.data.entries import folded

PANEL = 10  # VQA asks this many people. Fewer answers are a list of the right ones.
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBERS = {word: str(number) for number, word in enumerate(_WORDS)} | {"none": "0"}


def typed_key(answer: str) -> str:
    return folded(answer).rstrip(".") or answer


@functools.lru_cache(2**16)
def spoken_key(answer: str) -> str:
    """VQA's rule: without articles and punctuation, and with numbers as digits."""
    text = re.sub(r"(?<=\d),(?=\d)|\.(?!\d)|'", "", folded(answer))
    words = re.sub(r"[][;/\"{}()=+\\_><@`,?!-]", " ", text).split()
    kept = [_NUMBERS.get(word, word) for word in words if word not in ("a", "an", "the")]
    return " ".join(kept) or typed_key(answer)


def _keys(answers: Sequence[str]) -> Iterable[str]:
    # VQA's rule would make one answer of the blood groups A+ and A-.
    return map(spoken_key if len(answers) >= PANEL else typed_key, answers)


def commonest_answers(questions: Iterable[Text]) -> list[str]:
    """Each different answer in its usual spelling, the most frequent first."""
    spellings = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for question in questions:
        for key, answer in zip(_keys(question.answers), question.answers, strict=True):
            spellings[key][answer] += 1
    ranked = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
    return [spellings[key].most_common(1)[0][0] for key in ranked]


class AnswerVocabulary:
    def __init__(self, answers: Sequence[str]) -> None:
        numbered = list(enumerate(answers))[::-1]  # The commoner of two alike wins.
        self._typed = {typed_key(answer): number for number, answer in numbered}
        self._spoken = {spoken_key(answer): number for number, answer in numbered}

    def credits(self, answers: Sequence[str]) -> dict[int, float]:
        """The accuracy that each known answer earns, by its number.

        With a panel it is min(agreeing / 3, 1), averaged over the ways to leave one person out.
        """
        counts, size = collections.Counter(_keys(answers)), len(answers)
        if size < PANEL:
            return {self._typed[key]: 1.0 for key in counts if key in self._typed}
        return {
            self._spoken[key]: (n * min((n - 1) / 3, 1) + (size - n) * min(n / 3, 1)) / size
            for key, n in counts.items()
            if key in self._spoken
        }
