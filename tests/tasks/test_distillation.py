import shutil

import jax
import numpy as np
import pytest

from hindsight_jax.data.config import Augmentation
from hindsight_jax.errors import UserError
from hindsight_jax.models.encoder import Graph
from hindsight_jax.patches.layout import Layout
from hindsight_jax.tasks.distillation import features_within
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import resolve_job
from tests import public
from tests.patches.test_cutting import cut_each, uneven_canvases
from tests.storage.test_public_weights import IMAGE, load
from tests.support import train
from tests.training.support import Killed, arrays_of, kill, logged, when_logging
from tests.training.test_public_start import settings


@pytest.fixture
def teacher(tmp_path):
    return tmp_path / "vit", *public.write_checkpoint(tmp_path / "vit", "vit", num_hidden_layers=1)


def cosine(a, b):
    return np.sum(a * b, -1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def test_the_losses_of_a_teachers_own_weights_on_a_coarser_grid(photos, teacher):
    folder, config_file, tensors = teacher
    changes = {"task.teacher": folder, "model.root_grid": 2, "model.additions": False}
    config, mesh = settings("distill", photos, folder, **changes)
    job = resolve_job(config, None, mesh)
    assert (job.input_size, job.spec.canvas) == (16, 8)
    # Mixed with itself, an image stays as it is.
    batch = {"image": np.stack([IMAGE] * 2), "aspect": np.ones(2), "valid": np.ones(2, bool)}
    batch["seed"] = np.arange(4, dtype=np.uint32).reshape(2, 2)

    @jax.jit
    def distances(weights):
        model, augment = job.skeleton(weights), Augmentation(cutmix=1.0)
        terms = config.task.losses(model, config.task.remember(model, batch, augment), augment)
        small = jax.image.resize(IMAGE / 255, (8, 8, 3), "bilinear")
        return terms["image_distance"].value, terms["node_distance"].value, small

    image, nodes, small = jax.device_get(distances(initial_weights(Feed(job))))
    taught, learned = (public.hidden_states(config_file, tensors, x) for x in (IMAGE / 255, small))
    quarters = taught[1:].reshape(2, 2, 2, 2, -1).mean((1, 3)).reshape(4, -1)
    np.testing.assert_allclose(image, 1 - cosine(taught[0], learned[0]), atol=1e-3)
    np.testing.assert_allclose(nodes, 1 - cosine(quarters, learned[1:]).mean(), atol=1e-3)


def test_a_box_takes_the_teachers_leaves_by_area():
    layout = Layout(levels=3, patch_size=2, splits=2)
    patches = jax.tree.map(lambda x: x[None], cut_each(layout, uneven_canvases(layout, 1))[0])
    graph = Graph(np.eye(9)[None], patches, None, None, None)
    shares = jax.jit(features_within)(np.array([[[0, 0, 1, 1.0]]]), graph)[0, 0]
    split = patches.parent[0, -1]
    expected = [0, *(0 if node == split else 1 / 4 for node in range(1, 5)), *[1 / 16] * 4]
    np.testing.assert_allclose(shares, expected, atol=1e-6)


def test_a_cnn_student_learns_resumes_and_needs_no_teacher_afterwards(photos, teacher, tmp_path):
    folder, run = teacher[0], tmp_path / "run"
    changes = {"task__teacher": folder, "model__width": 24, "steps": 30, "checkpoint__every": 10}
    changes |= {"optimizer__average": 0.5, "data__eval": "", "model__extractors": 1}
    with when_logging(12, kill), pytest.raises(Killed):
        train("distill", photos, run, **changes)
    before = logged(run)

    public.write_checkpoint(folder, "vit", num_hidden_layers=2)
    with pytest.raises(UserError, match=r"teacher .* has changed .* depth was 1 and is now 2"):
        train("distill", photos, run, **changes)
    public.write_checkpoint(folder, "vit", num_hidden_layers=1)
    train("distill", photos, run, **changes)
    after = logged(run)
    assert after[:12] == before and after[-1]["loss"] < 0.5 * after[0]["loss"]

    assert not any("teacher" in name for name in arrays_of(run))
    shutil.rmtree(folder)
    load(run).export(export := tmp_path / "export")
    assert str(folder) not in (export / "config.json").read_text()
    assert load(export).evaluate(photos / "val")["neighbour_accuracy"] > 0.9


@pytest.mark.parametrize(("name", "message"), [("", "set task.teacher"), ("typo", "typo does not")])
def test_a_teacher_must_be_named_and_exist(photos, name, message):
    with pytest.raises(UserError, match=message):
        train("distill", photos, task__teacher=name)
