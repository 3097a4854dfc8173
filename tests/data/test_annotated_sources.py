import json
import shutil

import pytest

from hindsight_jax.data import entries
from hindsight_jax.data.annotated_sources import (
    annotated_parts,
    open_annotated,
    open_annotated_splits,
)
from hindsight_jax.data.annotations import Thing, WrongImages
from hindsight_jax.data.config import DataConfig
from hindsight_jax.errors import UserError
from tests.annotated import paint, write_blocks, write_json, write_lines


@pytest.fixture
def folder(tmp_path):
    for name in ("a.png", "b.png"):
        paint(tmp_path / "images" / name, (100, 50), {})
    return tmp_path


def coco(*annotations):
    return {
        "images": [
            {"id": 7, "file_name": "a.png", "width": 100, "height": 50},
            {"id": "x", "file_name": ".\\b.png"},
        ],
        "categories": [
            {"id": 90, "name": "猫"},
            {"id": 2, "name": "dog"},
            {"id": 0, "name": "dog"},
        ],
        "annotations": [
            {"image_id": 7, "category_id": 90, "bbox": [10, 20, 30, 5]} | a for a in annotations
        ],
    }


def everything(path, kind, **options):
    return list(open_annotated(str(path), kind, **options).survey())


def texts(path, kind):
    return [[text[1:3] for text in each.texts] for each in everything(path, kind)]


def test_coco_has_gaps_crowds_flat_boxes_and_empty_images(folder, caplog):
    given = {"area": 75}, {"image_id": "7", "category_id": 0, "iscrowd": 1}, {"bbox": [1, 1, 0, 4]}
    source = open_annotated(str(write_json(folder / "boxes.json", coco(*given))), "boxes")
    first, second = source.survey()
    assert source.classes == ("猫", "dog") and source.name(1) == str(folder / "images" / "b.png")
    assert first.things == (
        Thing("猫", (10, 20, 40, 25), False, 0.5),
        Thing("dog", (10, 20, 40, 25), True),
    )
    assert (first.size, second.size, second.things) == ((100, 50), None, ())
    assert "annotations[2]" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"category_id": 5}, "category_id 5 is not among the categories"),
        ({"image_id": 8}, "image_id 8 is not among the images"),
        ({"bbox": [1, 2, 3]}, "left, top, width, height"),
        ({"bbox": None}, "there is no 'bbox'"),
        ({"bbox": [1, 2, float("nan"), 4]}, "must be a number"),
        ({"bbox": [1, 2, -3, 4]}, "negative"),
        ({"bbox": [100, 2, 3, 4]}, "outside its image"),
        ({"iscrowd": "many"}, "0 or 1"),
    ],
)
def test_a_bad_coco_box_is_named(folder, change, cause):
    with pytest.raises(UserError, match=rf"boxes\.json, annotations\[1\]: .*{cause}"):
        everything(write_json(folder / "boxes.json", coco({}, change)), "boxes")


@pytest.mark.parametrize(
    ("box", "cause"), [([0.1, 0.2, 0.5, 0.5], "fractions"), ([60, 20, 90, 40], "right, bottom")]
)
def test_boxes_in_another_convention_are_refused(folder, box, cause):
    with pytest.raises(UserError, match=cause):
        everything(write_json(folder / "boxes.json", coco(*[{"bbox": box}] * 5)), "boxes")


def test_images_are_found_by_split_or_where_the_user_says(folder, tmp_path_factory):
    for split in ("train2017", "val2017"):
        shutil.copytree(folder / "images", folder / split)
        write_json(folder / "annotations" / f"instances_{split}.json", coco({}))
        write_json(folder / "annotations" / f"captions_{split}.json", coco({"caption": " a\ncat "}))
    splits = open_annotated_splits(DataConfig(train=str(folder)), "boxes", 0)
    assert splits.train.name(0) == str(folder / "train2017" / "a.png")
    assert splits.eval.name(0) == str(folder / "val2017" / "a.png")
    assert texts(annotated_parts(str(folder), "captions")[1], "captions") == [[("a cat", ())]]

    far = write_json(tmp_path_factory.mktemp("far") / "away" / "val2017.json", coco({}))
    with pytest.raises(UserError, match=r"images\[0\]: there is no image 'a.png'"):
        everything(far, "boxes")
    assert open_annotated(str(far), "boxes", str(folder)).fingerprint() == splits.eval.fingerprint()


def test_annotations_open_in_an_object_store(bucket, folder):
    write_json(folder / "annotations" / "instances.json", coco({}))
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        bucket.pipe(f"gs://b/set/{path.relative_to(folder)}", path.read_bytes())
    assert open_annotated("gs://b/set", "boxes").name(0) == "gs://b/set/images/a.png"


@pytest.mark.parametrize(
    "settings",
    [
        ["path: /another/machine", "train: images", "names: {0: no, 3: '007'}"],
        ["train: ../images", "names: [no, b, c, 007]"],
        ["train: [list.txt]", "names: {0: no, 3: 007}"],
    ],
)
def test_yolo_has_boxes_outlines_and_images_without_a_file(folder, settings):
    write_lines(folder / "data.yaml", settings)
    write_lines(folder / "list.txt", ["./images/a.png", "images/b.png"])
    box = "3 0.5 0.5 0.5 0.25"
    write_lines(folder / "labels" / "a.txt", [box, "", box, "0 0.25 0.5 0.75 0.25 0.5 1"])
    first, second = everything(folder, "boxes")
    assert first.things == (
        Thing("007", (0.25, 0.375, 0.75, 0.625)),
        Thing("no", (0.25, 0.25, 0.75, 1)),
    )
    assert second.things == ()


def test_yolo_splits_need_no_yaml(tmp_path):
    for split in ("train", "valid"):
        paint(tmp_path / split / "images" / "a.png", (9, 9), {})
        write_lines(tmp_path / split / "labels" / "a.txt", ["1 .5 .5 .5 .5"])
    assert open_annotated_splits(DataConfig(train=str(tmp_path)), "boxes", 0).classes == ("1",)
    write_lines(tmp_path / "classes.txt", ["cat", "dog"])
    splits = open_annotated_splits(DataConfig(train=str(tmp_path)), "boxes", 0)
    assert splits.eval_spec.endswith("valid") and splits.eval.annotation(0).things[0].name == "dog"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 50 20 10 10", "fractions"),
        ("0 0,5 0,5 0,1 0,1", "must be a number"),
        ("0 .5 .5 .1 .1 .9", "6 numbers"),
        ("2 .5 .5 .1 .1", "no name for the class 2"),
        ("-1 .5 .5 .1 .1", "no class number"),
    ],
)
def test_a_bad_yolo_line_is_named(folder, line, cause):
    write_lines(folder / "classes.txt", ["cat"])
    write_lines(folder / "labels" / "a.txt", ["0 .5 .5 .1 .1", line])
    with pytest.raises(UserError, match=rf"a\.txt, line 2: .*{cause}"):
        everything(folder, "boxes")


def test_images_without_any_labels_are_refused(folder):
    with pytest.raises(UserError, match="has no boxes"):
        everything(folder, "boxes")


def test_visual_genomes_two_files_give_one_graph(tmp_path):
    paint(tmp_path / "VG_100K_2" / "5.jpg", (40, 30), {})
    write_json(tmp_path / "image_data.json", [{"image_id": 5, "width": 80, "height": 60}])
    man = {"object_id": 11, "names": ["Man", "guy"], "x": 1, "y": 2, "w": 3, "h": 4}
    hat = {"object_id": 12, "name": "hat", "x": 0, "y": 0, "w": 2, "h": 2}
    by_id = [{"subject_id": 12, "predicate": p, "object_id": 11} for p in ("ON", "on ", "")]
    inline = [{"subject": hat, "predicate": "on", "object": man}]
    graphs = [{"image_id": 5, "objects": [hat, man], "relationships": by_id}]
    write_json(tmp_path / "scene_graphs.json", graphs)
    write_json(tmp_path / "relationships.json", [{"image_id": 5, "relationships": inline}])
    for path in (tmp_path, tmp_path / "relationships.json"):
        (graph,) = everything(path, "graphs")
        assert graph.things == (Thing("hat", (0, 0, 2, 2)), Thing("man", (1, 2, 4, 6)))
        assert (graph.relations, graph.size) == (((0, "on", 1),), (80, 60))
    by_id[1]["object_id"] = 13
    with pytest.raises(UserError, match=r"json\[0\], relationships\[1\]: the object_id 13"):
        everything(write_json(tmp_path / "scene_graphs.json", graphs), "graphs")


def test_vqas_two_files_find_each_other(tmp_path):
    paint(tmp_path / "val2014" / "COCO_val2014_000000000042.jpg", (9, 9), {})
    asked = [{"image_id": 42, "question_id": n, "question": f"Q{n}?"} for n in (1, 2)]
    given = [{"question_id": n, "answers": [{"answer": f"A{n}"}] * 2} for n in (2, 1)]
    questions = tmp_path / "v2_OpenEnded_mscoco_val2014_questions.json"
    write_json(questions, {"data_subtype": "val2014", "questions": asked})
    assert [text.id for text in everything(questions, "questions", labelled=False)[0].texts] == [
        1,
        2,
    ]
    with pytest.raises(UserError, match=r"no v2_mscoco_val2014_annotations\.json beside it"):
        everything(questions, "questions")
    answers = write_json(tmp_path / "v2_mscoco_val2014_annotations.json", {"annotations": given})
    for path in (tmp_path, questions, answers):
        assert texts(path, "questions") == [[("Q1?", ("A1", "A1")), ("Q2?", ("A2", "A2"))]]
    write_json(answers, {"annotations": given[:1]})
    with pytest.raises(UserError, match=r"questions\[0\]: the question_id 1 is not among"):
        everything(questions, "questions")


def test_tables_of_captions_agree(folder):
    rows = [{"file_name": "a.png", "text": ["قطة, 1", "two"]}, {"Image": "b.png", "caption": 3}]
    (folder / "c.csv").write_bytes(
        "\ufeffTitle\r\nImage;Caption\r\na.png;قطة, 1\r\n\r\nb.png;3\r\na.png; two\r\n".encode()
    )
    files = folder / "c.csv", write_json(folder / "c.json", rows)
    for path in (*files, write_lines(folder / "c.jsonl", map(json.dumps, rows))):
        assert texts(path, "captions") == [[("قطة, 1", ()), ("two", ())], [("3", ())]]


def test_a_table_of_questions_has_splits_and_several_answers(folder):
    rows = ["a.png,Who?,cat; kitten,train", "a.png,Who?,pet,train", "b.png,Why?,None,val"]
    path = write_lines(folder / "q.csv", ["path,question,answers,split", *rows])
    train, evaluation = annotated_parts(str(path), "questions")
    assert texts(train, "questions") == [[("Who?", ("cat", "kitten", "pet"))]]
    assert texts(evaluation, "questions") == [[("Why?", ("None",))]]
    with pytest.raises(UserError, match="several splits"):
        everything(path, "questions")


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("c.csv", ["image,caption", "a.png,"], "line 2: the caption is blank"),
        ("c.csv", ["image,caption", "a.png,#N/A"], "line 2: '#N/A'"),
        ("c.csv", ["image,caption", "c.png,cat"], "line 2: there is no image 'c.png'"),
        ("c.csv", ["image,caption,Caption", "a.png,x,y"], "two columns"),
        ("c.csv", ["image,words", "a.png,x"], "line 2: there is no 'caption', only image, words"),
        ("c.jsonl", ["", '{"image": "a.png", "caption": "x"'], "line 2, column 34: not JSON"),
        ("c.jsonl", ['{"image": "a.png", "caption": "\\ud800"}'], "line 1: .* not valid Unicode"),
        ("c.json", ["[3]"], r"c\.json\[0\] must be a JSON object"),
    ],
)
def test_a_bad_row_is_named(folder, name, lines, cause):
    with pytest.raises(UserError, match=cause):
        everything(write_lines(folder / name, lines), "captions")


def test_a_file_over_the_limit_is_refused_unread(folder, monkeypatch):
    monkeypatch.setattr(entries, "MOST_BYTES", 10)
    with pytest.raises(UserError, match="the limit"):
        everything(write_json(folder / "boxes.json", coco({})), "boxes")


def test_a_hold_out_keeps_an_images_questions_together(tmp_path):
    path = write_blocks(tmp_path) / "questions.jsonl"
    config = DataConfig(train=str(path), holdout=0.3)
    splits = open_annotated_splits(config, "questions", 0)
    train, held = ({part.name(i) for i in range(len(part))} for part in (splits.train, splits.eval))
    assert (len(train), len(held), len(train | held)) == (8, 3, 11)
    assert all(len(each.texts) == 2 for each in splits.eval.survey())
    path.write_text(path.read_text().replace("how many", "how few", 1))
    assert open_annotated_splits(config, "questions", 0).fingerprint != splits.fingerprint


def test_wrong_images_are_all_wrong():
    source = open_annotated("scenes:count=9", "questions")
    wrong, names = WrongImages(source), [source.name(index) for index in range(9)]
    assert sorted(map(wrong.name, range(9))) == names
    assert all(
        wrong.name(i) != names[i] and wrong.annotation(i) == source.annotation(i) for i in range(9)
    )


def test_an_image_found_elsewhere_does_not_hide_the_splits_own_folder(folder):
    paint(folder / "val" / "b.png", (10, 10), {})
    rows = write_lines(folder / "val.csv", ["image,caption", "a.png,shared", "b.png,its own"])
    source = open_annotated(str(rows), "captions")
    assert [source.name(n) for n in (0, 1)] == [f"{folder}/images/a.png", f"{folder}/val/b.png"]
