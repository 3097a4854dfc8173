"""The pages and the figure, as `hindsight show` and `hindsight demo` write them."""

import dataclasses
import io
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image

import hindsight_jax as hs
from hindsight_jax.api import demo
from hindsight_jax.api.showing import inspect
from hindsight_jax.cli.main import run
from hindsight_jax.figures.explorer import explorer_page
from hindsight_jax.figures.pictures import feature_colours
from hindsight_jax.figures.plate import plate
from hindsight_jax.figures.report import Report, report_page
from hindsight_jax.storage.metrics import read_records
from hindsight_jax.training.config import MeshConfig
from hindsight_jax.training.sharding import build_mesh
from tests.support import MICRO_MODEL

MARKUP = "<i id=leak>\"'&$\\x$ {{7*7}}"


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Red, with all its detail in the bottom right corner."""
    pixels = np.full((64, 96, 3), (200, 40, 40), np.uint8)
    pixels[48:, 72:] = np.random.default_rng(0).integers(0, 256, (16, 24, 3))
    path = tmp_path_factory.mktemp("photo") / f"{MARKUP}.png"
    Image.fromarray(pixels).save(path)
    return path


@pytest.fixture(scope="module")
def inspection(finetuned, photo):
    found = inspect(hs.load(finetuned), photo, None)
    assert found.prediction[0][0] == "red"
    return dataclasses.replace(found, prediction=((f"</script>{MARKUP}", 0.75), ("blue", 0.25)))


def listed(page, where):
    buttons = page.locator(f"#{where} button").all()
    return [int(button.get_attribute("data-node")) for button in buttons]


def test_clicking_a_node_shows_what_the_model_found(inspection, open_page, tmp_path):
    (tmp_path / "page.html").write_bytes(explorer_page(inspection))
    page = open_page(tmp_path / "page.html")
    page.click("#levels [data-node='20']")
    assert listed(page, "wholes") == [0, 4, 20] and listed(page, "parts") == []
    page.click("#wholes [data-node='4']")
    assert listed(page, "parts") == [15, 16, 19, 20]
    assert listed(page, "attended") == np.argsort(-inspection.attention[0, 4])[:5].tolist()
    assert listed(page, "similar") == np.argsort(-inspection.similarity()[4])[1:6].tolist()
    assert f"{inspection.extractor_weights[4, 0]:.1%}" in page.inner_text("#extractors")

    looks = set()
    for button in page.locator("#views button").all():
        button.click()
        looks.add(page.locator("#levels").screenshot())
    assert len(looks) == 7
    assert page.inner_text("h1") == f"{MARKUP}.png" and page.locator("#leak").count() == 0
    assert f"</script>{MARKUP}" in page.inner_text("#prediction")
    assert MARKUP in page.inner_text("#legend")


def test_without_a_model_the_quadtree_is_shown(photo, open_page, tmp_path, capsys):
    out = tmp_path / "page.html"
    words = ["show", str(photo), f"--out={out}", "--levels=4", "--splits=3", "--patch-size=4"]
    assert run(words) == 0
    page = open_page(out)
    finest = page.locator("[data-level='4'] [data-node]").all()
    assert [cell.get_attribute("x") for cell in finest] == ["0.75", "0.875"] * 2
    assert page.locator("#views button").all_inner_texts() == ["Photo", "Patches"]
    assert run(words) == 2 and "--overwrite" in capsys.readouterr().err


def test_a_pretrained_model_shows_its_reconstruction(pretrained, photo, open_page, tmp_path):
    assert run(["show", str(pretrained), str(photo), f"--out={tmp_path}/page.html"]) == 0
    page = open_page(tmp_path / "page.html")
    sources = {image.get_attribute("src") for image in page.locator("#reconstruction img").all()}
    assert len(sources) == 3 and page.locator("#prediction").count() == 0


def test_the_figure_marks_the_chosen_node(inspection):
    def mark_of(node):
        figure = Image.open(io.BytesIO(plate(dataclasses.replace(inspection, node=node))))
        marked = (np.asarray(figure.convert("RGB")) == (255, 45, 122)).all(-1)
        return np.argwhere(marked).mean(0)

    assert (mark_of(4) - mark_of(1) > 100).all()


def test_like_nodes_get_like_colours():
    random = np.random.default_rng(0)
    nodes = random.normal(size=(4, 16))[[0, 1, 2, 3] * 5] + random.normal(0, 1e-3, (20, 16))
    colours = feature_colours(nodes, np.ones(20, int)).astype(int).reshape(5, 4, 3)
    assert np.ptp(colours, axis=0).max() <= 2 and np.ptp(colours, axis=1).min() > 60


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--out=a.gif"], ".html"), (["--levels=8"], "21,845 nodes"), (["--node=341"], "0 to 340")],
)
def test_mistakes_are_named(photo, words, message, capsys):
    assert run(["show", str(photo), *words]) == 2 and message in capsys.readouterr().err


def test_a_flag_may_stand_between_the_model_and_the_image(photo, tmp_path, capsys):
    assert run(["show", str(tmp_path), f"--out={tmp_path}/new.html", str(photo)]) == 2
    assert "holds no checkpoint" in capsys.readouterr().err


def test_the_demo_reports_each_data_set_apart(photos, request, tmp_path, monkeypatch, capsys):
    def micro_config(name, overrides=()):
        small = {f"model.{field}": value for field, value in MICRO_MODEL.items()}
        return hs.load_config(
            name,
            {
                **small,
                "batch_size": 8,
                "data.workers": 0,
                "optimizer.name": "adamw",
                **dict(overrides),
            },
        )

    def report_for(data):
        assert run(["demo", f"--data={data}", f"--workdir={tmp_path}/demo", "--steps=3"]) == 0
        return tmp_path / capsys.readouterr().out.strip()

    one = jax.devices()[:1]
    monkeypatch.setattr(demo, "load_config", micro_config)
    monkeypatch.setattr(demo, "fit", partial(hs.fit, mesh=build_mesh(MeshConfig(), one)))
    monkeypatch.setattr(demo, "load", partial(hs.load, devices=one))
    labelled = shutil.copytree(photos / "val", tmp_path / "labelled")
    (labelled / "red").rename(labelled / MARKUP)
    (labelled / "blue" / "empty.jpg").touch()
    first = report_for(labelled)
    written = first.read_bytes()
    second = report_for(shutil.copytree(photos / "val" / "red", tmp_path / "unlabelled"))
    assert first.read_bytes() == written and "No classifier was trained" in second.read_text()
    assert report_for(tmp_path / "unlabelled") == second

    page = request.getfixturevalue("open_page")(first)
    last = read_records(first.parent / "finetune")[-1]
    assert page.inner_text("#accuracy") == f"{last['eval/accuracy']:.1%}"
    assert page.locator("#reconstructions img").count() == 3 * last["eval/count"]
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert f"facebook/dinov2-small --config.data.train={labelled}" in page.inner_text("pre")
    assert MARKUP in page.inner_text("#confusion") and page.locator("#leak").count() == 0


def test_the_report_explains_the_accuracy_of_several_labels():
    photo, squares = Image.new("RGB", (8, 8)), np.zeros((1, 8, 8, 3), np.uint8)
    patches = hs.patchify(photo, levels=2, patch_size=4)
    report = Report(
        data="photos",
        notes=[],
        photo=photo,
        grids=patches,
        quadtree=patches,
        views=(squares, squares, squares, np.ones(1)),
        pretraining=[{"step": 1}],
        next_steps={},
        scores={"count": 5, "accuracy": 0.2, "mean_average_precision": 0.835, "classes": {}},
    )
    page = report_page(report).decode()
    assert "every label must be right" in page and "83.5%" in page
