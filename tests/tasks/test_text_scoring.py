import pytest

from hindsight_jax.tasks.text_scoring import bleu4, cider, words_of

CAPTIONS = ["a cat sits on the red mat", "two dogs dogs run", "a man rides a horse"]
REFERENCES = [
    ["a cat sits on a mat", "the cat sits on the red mat today"],
    ["two dogs run on the beach", "dogs run", "a pair of dogs"],
    ["a man rides a brown horse on the beach", "a person on a horse in a field"],
]


def test_the_scores_are_those_of_the_coco_evaluation_code():
    captions, references = (
        list(map(words_of, CAPTIONS)),
        [list(map(words_of, r)) for r in REFERENCES],
    )
    # From pycocoevalcap 1.2.
    assert bleu4(captions, references) == pytest.approx(0.7157444, abs=1e-6)
    assert cider(captions, references) == pytest.approx(3.8130385, abs=1e-6)
    assert bleu4([()], references[:1]) == cider([()], references[:1]) == 0


def test_words_in_any_script():
    assert words_of("The man\u2019s T-shirt - “red”!") == ("the", "man", "'s", "t-shirt", "red")
    assert words_of("一只猫。एक बिल्ली।") == ("一", "只", "猫", "एक", "बिल्ली")
