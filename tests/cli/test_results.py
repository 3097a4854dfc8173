"""hindsight eval, predict and embed."""

import csv
import json
import shutil

import numpy as np
import pytest

import hindsight_jax as hs
from hindsight_jax.cli.main import run
from hindsight_jax.storage.metrics import read_records
from tests.support import train


@pytest.fixture
def hindsight(capsys):
    def call(*words):
        capsys.readouterr()
        return run(list(map(str, words))), *capsys.readouterr()

    return call


@pytest.fixture
def damaged(photos, tmp_path):
    """The 37 pictures, and one that is cut short."""
    folder = shutil.copytree(photos / "val", tmp_path / "val")
    (folder / "green" / "cut.png").write_bytes((folder / "blue" / "00.png").read_bytes()[:200])
    return folder


@pytest.mark.parametrize("name", ["pretrained", "finetuned"])
def test_eval_repeats_the_training_runs_scores(hindsight, request, photos, name):
    folder = request.getfixturevalue(name)
    code, out, _ = hindsight("eval", folder, photos, "--step=best")
    record, scores = read_records(folder)[-1], json.loads(out)
    wanted = {key[5:]: value for key, value in record.items() if key.startswith("eval/")}
    assert code == 0 and scores["count"] == 37 and scores["step"] == record["step"]
    assert {key: scores[key] for key in wanted} == pytest.approx(wanted, abs=1e-5)


def test_eval_on_the_training_folder_scores_the_hold_out_apart(hindsight, photos, tmp_path):
    folder = shutil.copytree(photos / "val", tmp_path / "val")
    trained = train(
        "finetune", photos, tmp_path / "run", steps=2, data__train=folder, data__eval=""
    )
    code, out, _ = hindsight("eval", tmp_path / "run", folder)
    scores, record = json.loads(out), trained.records[-1]
    assert code == 0 and scores["count"] == 37 and 0 < record["eval/count"] < 37
    assert scores["trained_on"] == 37 - record["eval/count"]
    assert scores["held_out"]["loss"] == pytest.approx(record["eval/loss"], abs=1e-5)
    (folder / "blue" / "00.png").unlink()
    assert "held_out" not in hindsight("eval", tmp_path / "run", folder)[1]


def test_eval_matches_classes_by_name_and_counts_broken_files(hindsight, finetuned, damaged):
    shutil.rmtree(damaged / "blue")
    code, out, err = hindsight("eval", finetuned, damaged, "--batch-size=64")
    scores = json.loads(out)
    assert code == 2 and "cut.png" in err and scores["broken_files"] == 1
    assert scores["confusion"] == [[0, 0, 0], [0, 12, 0], [0, 0, 12]]
    (damaged / "red").rename(damaged / "pink")
    code, out, err = hindsight("eval", finetuned, damaged)
    assert (code, out) == (2, "") and "'pink'" in err


def test_predict_streams_in_order_past_a_broken_file(hindsight, finetuned, damaged):
    first = damaged / "red" / "02.png"
    code, out, err = hindsight("predict", finetuned, first, "--batch-size=8", damaged)
    rows = list(map(json.loads, out.splitlines()))
    good = [first, *sorted(damaged.glob("*/??.png"))]
    assert code == 2 and "cut.png" in err and "39/39" in err
    assert [(row["path"], row["label"]) for row in rows] == [(str(p), p.parent.name) for p in good]
    assert list(rows[0]) == ["path", "label", "probability"]


def test_predict_writes_csv_and_overwrites_nothing(hindsight, finetuned, damaged, monkeypatch):
    monkeypatch.chdir(damaged)
    shutil.copy("red/02.png", "=1+1.png")
    words = "predict", finetuned, "=1+1.png", "green/cut.png", "--out=out.csv"
    assert hindsight(*words, "--top-k=2", "--skip-broken")[0] == 0
    written = (damaged / "out.csv").read_text()
    (row,) = csv.DictReader(written.splitlines())
    assert (row["path"], row["label"]) == ("./=1+1.png", "red") and row["label_2"] != "red"
    code, _, err = hindsight(*words)
    assert code == 2 and "--overwrite" in err and (damaged / "out.csv").read_text() == written


def test_embed_keeps_paths_and_rows_together(hindsight, finetuned, damaged, tmp_path):
    out = tmp_path / "new" / "e.npz"
    code, _, err = hindsight("embed", finetuned, damaged, f"--out={out}", "--batch-size=8")
    assert code == 2 and "cut.png" in err and list(out.parent.iterdir()) == [out]
    with np.load(out) as arrays:
        assert arrays["broken"].tolist() == [str(damaged / "green" / "cut.png")]
        assert arrays["embeddings"].shape == (37, 16)
        wanted = hs.load(finetuned, batch_size=8).embed(arrays["paths"])
        np.testing.assert_allclose(arrays["embeddings"], wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict {pretrained} {photos}", "no classifier"),
        ("predict {finetuned} {photos} --top-k=0", "top-k"),
        ("predict {finetuned} {photos} --splits=many", "--splits"),
        ("predict {finetuned} {photos}/nothing.jpg", "nothing.jpg"),
        ("predict {finetuned} {photos} --out={photos}/guesses.XLSX", "end --out in .csv"),
        ("eval {photos} {photos}", "no checkpoint"),
        ("eval nowhere://run {photos}", "on a disk or in gs://"),
        ("export {finetuned} nowhere://export", "on a disk or in gs://"),
        ("embed {finetuned} {photos} --out={photos}/e.csv", ".npz"),
    ],
)
def test_mistakes_are_named(hindsight, pretrained, finetuned, photos, words, message):
    places = {"pretrained": pretrained, "finetuned": finetuned, "photos": photos}
    code, out, err = hindsight(*(word.format(**places) for word in words.split()))
    assert (code, out) == (2, "") and message in err
