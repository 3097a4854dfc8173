import dataclasses
import json
import shutil
from unittest import mock

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special

import hindsight_jax as hs
from hindsight_jax.cli.main import run as command
from hindsight_jax.data.config import Augmentation
from hindsight_jax.errors import UserError
from hindsight_jax.models.codebook_spec import CodebookSpec
from hindsight_jax.tasks.pooling import CLASSIFIER, MAPS, Pooling
from hindsight_jax.tasks.task import Labels
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.job import resolve_architecture
from hindsight_jax.training.sharding import build_mesh
from tests import reference
from tests.training.support import arrays_of, assert_same_run, logged, steps_of

MICRO = {"codewords": 8, "patch_size": 3, "image_height": 10, "image_width": 10}
MICRO |= {"sample_patches": 600, "kmeans_rounds": 4}
# Every open end at once, in phases of 8, 8 and 8 steps.
OPEN = {"model.cell": 2, "steps": 24, "batch_size": 8, "task.rank": 4, "task.hidden_units": 16}
OPEN |= {"task.training": "alternate", "task.map_share": 0.5, "task.maps": 4, "task.keep_maps": 3}
OPEN |= {"task.p_norm": True, "task.nonlinear_units": True, "task.diversity": 0.1}
OPEN |= {"optimizer.name": "adamw", "optimizer.learning_rate": 0.05, "checkpoint.keep_every": 8}


def config_of(preset, photos, changes):
    data = {"data.train": photos / "train", "data.eval": photos / "val", "data.workers": 0}
    model = {f"model.{name}": value for name, value in MICRO.items()}
    return hs.load_config(f"pooling:{preset}", {**data, **model, "log_every": 1, **changes})


def train(preset, photos, workdir, changes, devices=1):
    config = config_of(preset, photos, changes)
    return hs.fit(config, workdir, build_mesh(config.mesh, jax.devices()[:devices]))


def changed(before, after):
    return {name for name in before if before[name].tobytes() != after[name].tobytes()}


def weights_at(run, step):
    return {n: x for n, x in arrays_of(run, step).items() if n.startswith(("encoder.", "head."))}


@pytest.fixture(scope="module")
def pooled(photos, tmp_path_factory):
    run = tmp_path_factory.mktemp("pooled")
    train("base", photos, run, OPEN)
    return run


def test_autodiff_is_equation_2_summed_over_codewords():
    task, spec = Pooling(hidden_units=5), CodebookSpec(**MICRO)
    skeleton = task.skeleton(spec, Labels(("a", "b", "c")))
    weights = reference.random_weights(skeleton)
    weights |= {
        "head.kept": np.ones(4, "f4"),
        "head.feature_scale": np.linspace(1, 3, 32, dtype="f4").reshape(4, 8),
    }
    images, labels = np.random.default_rng(0).integers(0, 256, (3, 10, 10, 3), np.uint8), [2, 0, 1]
    batch = {"image": images, "label": np.array(labels), "seed": np.zeros((3, 2), np.uint32)}

    def loss(maps):
        model = skeleton(weights | {"head.pooling.maps": maps})
        terms = task.losses(model, batch, Augmentation())
        return terms["squared_error"].value.mean(), model.encoder(images)

    gradient, codes = jax.jit(jax.grad(loss, has_aux=True))(weights["head.pooling.maps"])
    w = {name.removeprefix("head."): np.float64(weight) for name, weight in weights.items()}
    updates = []
    for g, target in zip(np.float64(codes).reshape(3, 8, 8, 8), np.eye(3)[labels], strict=True):
        h = (np.einsum("imn,mnk->ik", w["pooling.maps"], g) - w["feature_mean"]) / w[
            "feature_scale"
        ]
        hidden = np.tanh(h.ravel() @ w["hidden.0.kernel"] + w["hidden.0.bias"])
        output = special.expit(hidden @ w["logits.kernel"] + w["logits.bias"])
        delta2 = (target - output) * output * (1 - output)
        delta1 = (w["logits.kernel"] @ delta2) * (1 - hidden**2)
        delta0 = (w["hidden.0.kernel"] @ delta1).reshape(4, 8)
        updates.append(np.einsum("ik,mnk->imn", delta0 / w["feature_scale"], g))
    expected = np.mean(updates, 0)
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(-gradient, expected, atol=1e-3 * np.abs(expected).max())


def test_the_paper_preset_is_the_papers_schedule():
    config = hs.load_config("pooling:paper")
    spec, _ = resolve_architecture(config)
    classifier, maps = config.task.resolved(spec).phases(config.steps)
    examples = [config.batch_size * n for n in (classifier.steps, maps.steps, maps.eval_every)]
    assert examples == [250_000, 15_000, 500] and maps.optimizer == {"learning_rate": 5e-5}
    assert (spec.codewords, spec.grid, config.data.holdout) == (400, (27, 27), 0.2)


@pytest.mark.parametrize("steps", [7, 8, 23, 1000])
def test_every_phase_gets_a_step(steps):
    phases = Pooling(rounds=3, keep_maps=2).phases(steps)
    assert [phase.trains for phase in phases] == [CLASSIFIER, MAPS] * 3 + [CLASSIFIER]
    assert sum(phase.steps for phase in phases) == steps and all(p.steps > 0 for p in phases)


def test_the_papers_protocol_freezes_each_half_and_keeps_no_mid_level(photos, tmp_path):
    changes = {"steps": 12, "task.map_share": 1 / 3, "task.map_eval_every": 2}
    tables, compute = [], Feed._compute
    with mock.patch.object(Feed, "_compute", lambda *x: tables.append(compute(*x)) or tables[-1]):
        train("paper", photos, tmp_path, changes | {"checkpoint.keep_every": 4}, devices=2)
    early, middle, last = (weights_at(tmp_path, step) for step in (4, 8, 12))
    assert changed(early, middle) == {name for name in early if name.startswith(CLASSIFIER)}
    assert changed(middle, last) == {"head.pooling.maps"}
    quadrants = np.kron(np.eye(4).reshape(4, 2, 2), np.full((4, 4), 1 / 16))
    np.testing.assert_equal(middle["head.pooling.maps"], quadrants)
    records = logged(tmp_path)
    assert [r["step"] for r in records if "eval/accuracy" in r] == [8, 10, 12]
    assert [r["learning_rate"] for r in records] == pytest.approx([0.02] * 8 + [5e-5] * 4)
    # Plain descent: no step moves the maps by more than the rate times its gradient.
    moved = np.linalg.norm(last["head.pooling.maps"] - quadrants)
    assert 0 < moved <= 5e-5 * sum(r["gradient_norm"] for r in records[8:]) + 1e-7
    (table,) = tables
    assert max(values[0].size for values in table.values()) == 4 * 8


def test_the_open_ends_learn_in_their_own_phase(pooled):
    first, second, trimmed = (weights_at(pooled, step) for step in (8, 16, 24))
    assert changed(first, second) == {name for name in first if name.startswith(MAPS)}
    classifier = {name for name in first if name.startswith(CLASSIFIER)}
    assert changed(second, trimmed) == classifier | {"head.kept"}
    assert (second["head.kept"].sum(), trimmed["head.kept"].sum()) == (4, 3)
    records = logged(pooled)
    assert records[0]["power"] == 1 != records[-1]["power"] and records[0]["map_overlap"] > 0
    assert records[-1]["eval/accuracy"] > 0.9


def test_a_run_stopped_before_trimming_resumes_bit_for_bit(photos, pooled, tmp_path):
    run = shutil.copytree(pooled, tmp_path / "run", ignore=shutil.ignore_patterns("24"))
    assert steps_of(run)[-1] == 16
    train("base", photos, run, OPEN)
    assert_same_run(run, pooled)


def test_the_run_leaves_its_pictures(pooled):
    sheet = np.asarray(Image.open(pooled / "codebook.png"))
    zoom, first = len(sheet) // 13, hs.load(pooled).codewords[0]
    expected = 255 * (0.5 + first / (2 * np.abs(first).max()))
    np.testing.assert_allclose(sheet[::zoom, ::zoom][1:4, 1:4], expected, atol=0.51)
    assert len(Image.open(pooled / "maps.png").getcolors(2**24)) > 100


def test_the_commands_work_on_a_run_and_its_export(photos, pooled, tmp_path, capsys):
    def output(*words):
        assert command(list(map(str, words))) == 0
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    scores = output("eval", pooled, photos / "val")
    assert (scores["count"], scores["accuracy"]) == (37, logged(pooled)[-1]["eval/accuracy"])
    assert command(["export", str(pooled), str(tmp_path / "export"), "--artefact"]) == 0
    assert "8 codewords" in (tmp_path / "export/README.md").read_text()
    photo = photos / "val/red/02.png"
    assert output("predict", tmp_path / "export", photo)["label"] == "red"
    output("embed", pooled, photo, f"--out={tmp_path / 'e.npz'}")
    embeddings = np.load(tmp_path / "e.npz")["embeddings"]
    assert embeddings.shape == (1, 3 * 16)
    function = jax.export.deserialize(bytearray((tmp_path / "export/model.jax").read_bytes()))
    alone = function.call(*hs.load(pooled).prepare([photo]))["embeddings"]
    np.testing.assert_allclose(alone, embeddings, atol=1e-5)


def test_the_second_view_is_the_mirror_images_first(photos, pooled):
    loaded = hs.load(pooled)
    image = loaded.prepare([photos / "val/red/02.png"])[0][0]
    views = jax.jit(lambda weights, images: loaded.skeleton(weights).views(images))
    own, mirror = views(loaded.weights, np.stack([image, image[:, ::-1]]))
    np.testing.assert_allclose(own[1], mirror[0], atol=1e-4)
    assert np.abs(own[1] - own[0]).max() > 0.01


def test_init_keeps_the_codebook_under_a_new_head(photos, pooled):
    changes = {"model.cell": 1, "task.jitter": 0, "task.hidden_units": 4, "steps": 2}
    changes |= {"optimizer.name": "adamw", "optimizer.schedule": "constant", "task.dropout": 0}
    changes |= {"init": pooled, "seed": 1, "batch_size": 8, "data.eval": "", "data.holdout": 0}
    model = train("base", photos, None, changes).model
    np.testing.assert_equal(model.encoder.codewords[...], arrays_of(pooled)["encoder.codewords"])
    assert model.head.feature_mean[...].all()
    # Simultaneous training, whose two Adam steps are at the maps' own rate.
    moved = model.head.pooling.maps[...] - model.head.spec.first_pooling((8, 8)).maps[...]
    assert np.abs(moved).max() == pytest.approx(2 * model.head.spec.map_rate, rel=0.05)


def test_several_labels_an_image_get_a_sigmoid_each():
    task = Pooling(hidden_units=5, loss="cross_entropy")
    skeleton = task.skeleton(CodebookSpec(**MICRO), Labels(("a", "b"), multilabel=True))
    batch = {"image": np.zeros((1, 10, 10, 3), np.uint8), "label": np.float32([[1, 1]])}
    weights = reference.random_weights(skeleton)
    weights |= {"head.logits.kernel": np.zeros((5, 2)), "head.logits.bias": np.log([3, 1])}
    outputs = jax.jit(lambda: task.evaluate(skeleton(weights), batch))()
    np.testing.assert_allclose(outputs["probabilities"], [[0.75, 0.5]], rtol=1e-5)
    np.testing.assert_allclose(outputs["loss"], -np.log(0.75 * 0.5), rtol=1e-5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("show {run} {photo} --out={tmp}/a.html", "has no graph"),
        ("eval {run} {photo} --levels=3", "no levels to change"),
        ("plan --config=pooling:base", "needs no cluster"),
        ("train --config=finetune:tiny --config.init={run}", "no HindSight encoder"),
        ("train --config=pooling:base --config.init={graph}", "no codebook"),
        ("train --config=pooling:base --config.init={run} --config.model.mirrored=0", "mirrored"),
        ("train --config=pooling:tiny", "paper, base, large"),
        ("train --config=pooling:base --config.model.levels=3", "no field model.levels"),
        ("train --config=pooling:base --config.task.keep_maps=99", "task.keep_maps"),
        ("train --config=pooling:base --config.augment.mixup=1", "augment.mixup"),
        (
            "train --config=pooling:base --config.task.cache=cells --config.model.cell=1",
            "whole mid-level",
        ),
    ],
)
def test_what_pooling_cannot_do_is_refused(
    words, cause, photos, pooled, pretrained, tmp_path, capsys
):
    places = {"run": pooled, "graph": pretrained, "photo": photos / "val/red/02.png"}
    words += " --workdir={tmp}" if words.startswith("train") else ""
    assert command(words.format(**places, tmp=tmp_path).split()) == 2
    assert cause in capsys.readouterr().err


def test_a_changed_field_is_not_resumed(photos, pooled):
    config = config_of("base", photos, OPEN)
    with pytest.raises(UserError, match=r"task\.diversity was 0\.1"):
        task = dataclasses.replace(config.task, diversity=0.2)
        hs.fit(dataclasses.replace(config, task=task), pooled)
