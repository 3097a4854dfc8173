"""The five tasks with annotations, from training to each command."""

import csv
import functools
import io
import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import hindsight_jax as hs
from hindsight_jax.cli.main import run
from hindsight_jax.figures.findings import Findings
from hindsight_jax.figures.findings_plate import findings_plate
from hindsight_jax.models.presets import PRESETS
from hindsight_jax.storage.metrics import read_records
from hindsight_jax.training.config import MeshConfig
from hindsight_jax.training.job import resolve_job
from hindsight_jax.training.sharding import build_mesh
from tests.annotated import WORDS, write_blocks, write_json, write_lines
from tests.support import micro_config, train

FILES = {
    "detect": "instances.json",
    "set_detect": "instances.json",
    "scene_graph": "scene_graphs.json",
    "caption": "captions.csv",
    "vqa": "questions.jsonl",
}


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    return write_blocks(tmp_path_factory.mktemp("blocks"))


def settings(name, blocks, **changes):
    """An encoder that compiles in no time."""
    model = {"levels": 2, "depth": 0, "extractor": "linear", "extractors": 1, "width": 32}
    model |= {"shared_stem": False, "whiten": False}
    return {
        **{f"model__{field}": value for field, value in model.items()},
        **{"task__decoder_width": 16, "task__decoder_depth": 1, "task__decoder_heads": 2},
        **dict.fromkeys(("data__train", "data__eval"), blocks / FILES[name]),
        **{"steps": 150, "checkpoint__every": 140, "log_every": 150, "augment__flip": False},
        **changes,
    }


@pytest.fixture(scope="module")
def trained(blocks, tmp_path_factory):
    """Each learns the pictures by heart; set detection does so sharded, on a frozen encoder."""

    @functools.cache
    def of(name):
        folder, changes = tmp_path_factory.mktemp(name), {}
        if name == "set_detect":
            changes = {"init": of("detect"), "task__frozen_share": 1, "devices": 2, "mesh__fsdp": 2}
        train(name, blocks, folder, **settings(name, blocks, **changes))
        return folder

    return of


@pytest.fixture
def hindsight(capsys):
    def call(*words):
        capsys.readouterr()
        code, (out, errors) = run(list(map(str, words))), capsys.readouterr()
        return out if code == 0 else errors

    return call


def job_of(config):
    return resolve_job(config, None, build_mesh(MeshConfig(), jax.devices()[:1]))


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("detect", "ap50"),
        ("set_detect", "ap50"),
        ("scene_graph", "recall_at_20"),
        ("caption", "exact_match"),
        ("vqa", "accuracy"),
    ],
)
def test_each_task_learns_and_exports(trained, tmp_path, name, score):
    record, model = read_records(trained(name))[-1], hs.load(trained(name))
    assert record[f"eval/{score}"] > 0.8 and record["eval/count"] == 11
    model.export(tmp_path)
    assert hs.load(tmp_path).description == model.description


def test_eval_on_eight_devices_repeats_the_runs_scores(trained, hindsight, blocks):
    record = read_records(trained("detect"))[-1]
    wanted = {key[5:]: value for key, value in record.items() if key.startswith("eval/")}
    scores = json.loads(hindsight("eval", trained("detect"), blocks))
    assert {key: scores[key] for key in wanted} == pytest.approx(wanted, abs=1e-4)


def test_boxes_come_out_in_the_upright_originals_pixels(trained, blocks, tmp_path):
    content = json.loads((blocks / "instances.json").read_text())
    (x, y, width, height), picture = (
        content["annotations"][0]["bbox"],
        Image.open(blocks / "images/0.png"),
    )
    exif = Image.Exif()
    exif[274] = 6
    large = picture.resize((3 * picture.width, 3 * picture.height), Image.Resampling.NEAREST)
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    (row,) = hs.load(trained("detect")).predict(tmp_path / "turned.png")
    assert (row["width"], row["height"]) == large.size and row["objects"][0]["label"] == "red"
    wanted = 3 * np.array([x, y, x + width, y + height])
    np.testing.assert_allclose(row["objects"][0]["box"], wanted, atol=12)


def test_a_scene_graph_as_csv_and_as_a_page(trained, hindsight, blocks, tmp_path):
    images = blocks / "images/0.png", blocks / "images/1.png"
    out = hindsight("predict", trained("scene_graph"), *images, "--format=csv")
    lone, *pairs = csv.DictReader(io.StringIO(out))
    assert (lone["path"], lone["predicate"]) == (str(images[0]), "")
    sides = {
        row["predicate"]: float(row["subject_left"]) < float(row["object_left"])
        for row in pairs[:2]
    }
    assert sides == {"left of": True, "right of": False}
    hindsight("show", trained("scene_graph"), images[1], f"--out={tmp_path / 'a.html'}")
    assert re.search(r"\w+ #\d → left of → \w+ #\d", (tmp_path / "a.html").read_text())


def test_captions_by_any_search(trained, blocks):
    model = hs.load(trained("caption"))
    wanted = [
        line.split(",")[1] for line in (blocks / "captions.csv").read_text().splitlines()[1:3]
    ]
    images = [hs.read_image(blocks / f"images/{number}.png") for number in (0, 1)]
    greedy, wide = model.predict(images, beams=1), model.predict(images, top_k=3)
    assert [row["caption"] for row in greedy] == [row["caption"] for row in wide] == wanted
    assert greedy[0]["finished"] and len({str(each) for each in wide[0]["top"]}) == 3


def test_questions_by_flag_and_by_file(trained, hindsight, blocks, tmp_path):
    model, image = trained("vqa"), blocks / "images/0.png"
    out = hindsight("predict", model, image, "--question=how many", "--question=что слева")
    assert [json.loads(line)["answer"] for line in out.splitlines()] == ["1", WORDS["red"]]
    asked = write_lines(tmp_path / "q.csv", ["question_id,image,question", "7,0.png,=how many"])
    out = hindsight("predict", model, asked, f"--images={image.parent}", "--format=csv")
    (row,) = csv.DictReader(io.StringIO(out))
    assert (row["question_id"], row["question"], row["path"]) == ("7", "'=how many", str(image))
    blind = json.loads(hindsight("eval", model, blocks / FILES["vqa"], "--wrong-images"))
    assert blind["questions"] == 22 and blind["accuracy"] < 0.7


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("vqa", [], "give a question"),
        ("vqa", ["--question=" + "x " * 200], "over task.max_tokens=128"),
        ("vqa", ["--question=x", "--beams=2"], "only a captioner"),
        ("caption", ["--top-k=4"], "above the beams"),
        ("detect", ["--question=x"], "answers questions"),
        ("detect", ["--threshold=30"], "from 0 to 1"),
    ],
)
def test_a_flag_that_does_not_apply_is_refused(trained, hindsight, blocks, name, flags, cause):
    assert cause in hindsight("predict", trained(name), blocks / "images/0.png", *flags)


def test_the_cards_code_answers_and_the_tokenizer_is_checked(
    trained, blocks, tmp_path, monkeypatch, capsys
):
    hs.load(trained("vqa")).export(tmp_path, artefact=True)
    shutil.copy(blocks / "images/0.png", tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    code = re.findall(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.S)[1]
    exec(code.replace("What is it?", "how many"), {})
    (probabilities,) = json.loads(capsys.readouterr().out)
    assert json.loads((tmp_path / "classes.json").read_text())[np.argmax(probabilities)] == "1"
    write_json(tmp_path / "tokenizer.json", {})
    with pytest.raises(hs.UserError, match=r"tokenizer\.json has changed"):
        hs.load(tmp_path)


def test_a_run_goes_on_exactly_from_a_checkpoint(trained, blocks, tmp_path):
    own = settings("caption", blocks, rewind__run=trained("caption"), rewind__step=140)
    whole, again = (
        read_records(trained("caption")),
        train("caption", blocks, tmp_path, **own).records,
    )
    assert all(whole[-1][key] == again[-1][key] for key in ("step", "loss", "eval/cider"))


@pytest.mark.parametrize("name", FILES)
def test_init_of_the_same_task_keeps_its_names_and_tokens(trained, blocks, tmp_path, name):
    fewer = settings(name, write_blocks(tmp_path, count=2), init=trained(name))
    assert job_of(micro_config(name, blocks, **fewer)).labels == hs.load(trained(name)).labels


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("detect", {"task__detections": 1}, r"images\[1\] has 2 objects.*task.detections=1"),
        ("scene_graph", {"task__queries": 1}, r"json\[1\] has 2 objects.*task.queries=1"),
        ("caption", {"task__max_tokens": 1}, r"captions.csv, line \d+: .* tokens"),
        ("vqa", {"augment__mixup": 1}, "augment.mixup must be 0"),
    ],
)
def test_nothing_is_cut_to_fit(blocks, name, change, cause):
    with pytest.raises(hs.UserError, match=cause):
        job_of(micro_config(name, blocks, **settings(name, blocks, **change)))


@pytest.mark.parametrize("name", FILES)
def test_the_shipped_configs_need_no_data_and_keep_words_true(name):
    configs = [hs.load_config(f"{name}:{preset}") for preset in PRESETS]
    assert len(job_of(hs.load_config(f"{name}:tiny")).splits.eval) == 2000
    if name in ("caption", "vqa"):
        assert not any(config.augment.changes_pixels for config in configs)
    assert name != "scene_graph" or not any(config.augment.flip for config in configs)


def test_a_users_words_stay_text(trained, blocks, tmp_path):
    model, question = hs.load(trained("vqa")), "<b>$\\frac$</b>"
    model.show(blocks / "images/0.png", tmp_path / "a.html", question=question)
    assert "&lt;b&gt;$\\frac$" in (tmp_path / "a.html").read_text()
    found = {
        "width": 8,
        "height": 8,
        "objects": [{"label": question, "score": 1, "box": [0, 0, 8, 4]}],
    }
    figure = findings_plate(Image.new("RGB", (8, 8)), Findings.from_predictions([found]), "png")
    pixels = np.asarray(Image.open(io.BytesIO(figure)).convert("RGB"))
    coloured = np.flatnonzero(np.ptp(pixels, axis=2).max(1) > 80)
    assert coloured.max() == pytest.approx(len(pixels) / 2, rel=0.1)
