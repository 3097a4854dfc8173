import json

import numpy as np
import pytest
import tokenizers
from PIL import Image, ImageOps

from hindsight_jax.data.annotated_sources import open_annotated
from hindsight_jax.data.annotations import Text
from hindsight_jax.data.answers import AnswerVocabulary, commonest_answers
from hindsight_jax.data.images import BrokenImageError
from hindsight_jax.data.pipeline import eval_batches
from hindsight_jax.data.targets import BoxTargets
from hindsight_jax.data.text import Tokenizer, load_tokenizer, train_tokenizer
from hindsight_jax.data.text_targets import CaptionTargets, QuestionTargets, references_in
from hindsight_jax.errors import UserError
from tests.annotated import write_blocks, write_json, write_lines

TEXTS = ["A cat, twice: a cat.", "一只猫 🐈", "एक बिल्ली", "قطة <|endoftext|> [SEP]"]


def first_batch(targets, batch_size):
    return next(eval_batches(targets, size=40, batch_size=batch_size, workers=0))


def bright_box(pixels):
    rows, columns = np.nonzero(np.asarray(pixels)[..., 0] > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def one_box(folder, size, box):
    left, top, right, bottom = map(int, box)
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
        ],
    }
    return BoxTargets(open_annotated(str(write_json(folder / "a.json", content)), "boxes"), ["a"])


@pytest.mark.parametrize(
    ("turn", "drawn_on"),
    [*((n, "shown") for n in range(1, 9)), *((n, "stored") for n in range(5, 9))],
)
def test_boxes_follow_the_exif_turn(tmp_path, turn, drawn_on):
    stored, exif = Image.new("RGB", (80, 40)), Image.Exif()
    stored.paste("white", (8, 4, 32, 12))
    exif[274] = turn
    stored.save(tmp_path / "a.png", exif=exif)
    seen = (
        stored if drawn_on == "stored" else ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    )
    batch = first_batch(one_box(tmp_path, seen.size, bright_box(seen)), 1)
    np.testing.assert_allclose(40 * batch["boxes"][0, 0], bright_box(batch["image"][0]), atol=1e-4)


def test_a_shrunk_image_keeps_its_boxes_and_another_shape_is_named(tmp_path):
    Image.new("RGB", (80, 40)).save(tmp_path / "a.png")
    batch = first_batch(one_box(tmp_path, (800, 400), (0, 100, 200, 200)), 2)
    assert batch["boxes"][0].tolist() == [[0, 0.25, 0.25, 0.5]]
    assert batch["classes"].tolist() == [[0], [-1]] and batch["areas"][0, 0] == 1 / 16
    with pytest.raises(BrokenImageError, match=r"a\.png: it is 80 x 40, and .*images\[0\]"):
        first_batch(one_box(tmp_path, (400, 800), (0, 100, 200, 200)), 1)


def test_an_unknown_class_is_an_error_but_in_a_scene_graph(tmp_path, caplog):
    write_blocks(tmp_path)
    with pytest.raises(UserError, match=r"images\[\d+\] has the unknown class 'green'"):
        BoxTargets(open_annotated(str(tmp_path), "boxes"), ["red", "blue"])
    source = open_annotated(str(tmp_path), "graphs")
    batch = first_batch(BoxTargets(source, ["red", "blue"], ["right of"]), 11)
    assert "Left out" in caplog.text
    for classes, relations, graph in zip(
        batch["classes"], batch["relations"], source.survey(), strict=True
    ):
        names = [thing.name for thing in graph.things if thing.name != "green"]
        assert [["red", "blue"][n] for n in classes if n >= 0] == names
        assert relations.tolist() == [[1, 0, 0] if len(names) == 2 else [-1] * 3]


def test_a_trained_tokenizer_is_repeatable_and_loses_no_script():
    stored = train_tokenizer(TEXTS[:1] * 3, 300)
    assert stored == train_tokenizer(TEXTS[:1] * 3, 300) == json.loads(json.dumps(stored))
    tokenizer = Tokenizer(stored)
    assert list(map(tokenizer.decode, tokenizer.encode(TEXTS))) == TEXTS
    assert len(tokenizer.encode(["a cat"])[0]) == 2


def test_a_loaded_tokenizer_never_truncates_and_its_gaps_are_told(tmp_path, caplog):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "cat": 1}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.enable_truncation(2)
    words.save(str(tmp_path / "tokenizer.json"))
    path = write_lines(
        write_blocks(tmp_path) / "c.csv", ["image,caption", "0.png,cat cat 猫", "0.png,cat"]
    )
    source, tokenizer = (
        open_annotated(str(path), "captions"),
        Tokenizer(load_tokenizer(str(tmp_path))),
    )
    batch = first_batch(CaptionTargets(source, tokenizer, 3), 1)
    assert batch["tokens"][0].tolist() == [[1, 1, 0, 2], [1, 2, -1, -1]]
    assert (
        references_in(batch["references"][0]) == ["cat cat 猫", "cat"] and "line 2" in caplog.text
    )
    with pytest.raises(UserError, match=r"line 2: .* has 3 tokens, over task\.max_tokens=2"):
        CaptionTargets(source, tokenizer, 2)
    with pytest.raises(UserError, match="Can't load the tokenizer"):
        load_tokenizer(str(tmp_path / "instances.json"))


def test_an_image_with_many_questions_becomes_several_examples(tmp_path):
    rows = [f"{image}.png,q{n},{n}" for image, count in enumerate((5, 1)) for n in range(count)]
    path = write_lines(write_blocks(tmp_path) / "q.csv", ["image,question,answer", *rows])
    source, tokenizer = open_annotated(str(path), "questions"), Tokenizer(train_tokenizer([], 256))
    targets = QuestionTargets(source, tokenizer, 9, list("0123"), [], group=2)
    batch = first_batch(targets, 4)
    assert [targets.name(index)[-5] for index in range(len(targets))] == list("0001")
    assert batch["answers"][..., 0].tolist() == [[0, 1], [2, 3], [-1, -1], [0, -1]]
    assert [tokenizer.decode(row) for row in batch["tokens"][2].tolist()] == ["q4", ""]


def test_a_panels_answers_earn_vqas_accuracy():
    panel = ["Two", "2", "2.", "the two", "a dog", "dog!", "Dog", "t-shirt", "t shirt", "1,000"]
    known = AnswerVocabulary(["2", "dog", "t shirt", "1000", "cat"])
    assert known.credits(panel) == pytest.approx({0: 1, 1: 0.9, 2: 0.6, 3: 0.3})


def test_a_users_own_answers_stay_apart():
    given = ["A-", "A+", "a+", "A+.", "A", "A-"]
    answers = commonest_answers(Text("", "?", (answer,)) for answer in given)
    assert answers == ["A+", "A-", "A"] and AnswerVocabulary(answers).credits(["a-"]) == {1: 1}
