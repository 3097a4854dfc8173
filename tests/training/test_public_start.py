"""Runs that start from public weights, with the shipped recipes' own optimisers."""

import shutil

import jax
import numpy as np
import pytest

import hindsight_jax as hs
from hindsight_jax.models.encoder import is_addition
from hindsight_jax.models.model import weights_of
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import resolve_job
from hindsight_jax.training.loop import fit
from hindsight_jax.training.sharding import build_mesh
from tests import public
from tests.storage.test_public_weights import IMAGE, load, weights_in
from tests.training.support import Killed, arrays_of, kill, when_logging

ADDITIONS = {"model.channels": 2, "model.aggregator_width": 8, "model.query_every": 1}


@pytest.fixture
def vit(tmp_path):
    public.write_checkpoint(tmp_path / "vit", "dinov2", num_hidden_layers=1)
    return tmp_path / "vit"


def settings(name, photos, vit, **changes):
    data = {"data.train": photos / "train", "data.holdout": 0, "data.workers": 0}
    short = {"init": vit, "steps": 4, "batch_size": 4, "log_every": 1, "checkpoint.every": 2}
    config = load_config(f"{name}:tiny", data | short | ADDITIONS | changes)
    return config, build_mesh(config.mesh, jax.devices()[:1])


def assert_gently_trained(weights, vit, rate, steps):
    """An Adam step is about its rate at most, so the recipe's own rate would be far past this."""
    for name, before in weights_in(vit).items():
        assert np.abs(weights[name] - before).max() <= 2 * rate * steps, name
    table = "encoder.embedding.table"
    assert np.any(weights[table] != weights_in(vit)[table]) == (rate > 0)
    gates = [weight for name, weight in weights.items() if ".gates." in name]
    assert len(gates) == 3 and all(np.any(gate) for gate in gates)


def test_additions_start_at_no_effect_and_the_run_outlives_its_init(photos, vit, tmp_path):
    # A last layer's query does not reach the class token.
    config, mesh = settings("finetune", photos, vit, **{"task.readout": "token_and_mean"})
    job = resolve_job(config, None, mesh)
    first = jax.device_get(initial_weights(Feed(job)))

    @jax.jit
    def nodes(weights):
        encoder = job.skeleton(weights).encoder
        return encoder(encoder.cut(IMAGE[None] / np.float32(255), np.ones(1))).nodes[0]

    config_file, tensors = public.write_checkpoint(vit, "dinov2", num_hidden_layers=1)
    expected = public.hidden_states(config_file, tensors, IMAGE / 255)[1:]
    np.testing.assert_allclose(nodes(first), expected, atol=1e-4)
    others = {n: w + 1 for n, w in first.items() if is_addition(n) and ".gates." not in n}
    np.testing.assert_array_equal(nodes(first | others), nodes(first))

    with when_logging(3, kill), pytest.raises(Killed):
        fit(config, tmp_path / "run", mesh)
    moved = shutil.move(vit, tmp_path / "moved")
    fit(config, tmp_path / "run", mesh)
    load(tmp_path / "run").export(tmp_path / "export")
    trained = weights_in(tmp_path / "export")
    assert_gently_trained(trained, moved, config.optimizer.public_rate, config.steps)
    moments = arrays_of(tmp_path / "run")
    for name in others:
        assert any(x.any() for n, x in moments.items() if n.endswith(f".mu.{name}")), name


def test_masked_pretraining_goes_on_from_public_weights(photos, vit):
    decoder = {"task.decoder_width": 16, "task.decoder_heads": 2, "optimizer.name": "adamw"}
    one_view = {"task.wholes": 0, "task.parts": 0, "task.histograms": 0}
    config, mesh = settings("pretrain", photos, vit, **decoder, **one_view)
    trained = fit(config, None, mesh)
    weights = jax.device_get(weights_of(trained.model))
    assert_gently_trained(weights, vit, config.optimizer.public_rate, config.steps)


def test_a_probe_encodes_each_image_once_and_stays_a_plain_vit(photos, vit, monkeypatch):
    encoded, call = [], hs.Encoder.__call__

    def counted(encoder, patches, **options):
        jax.debug.callback(lambda valid: encoded.append(len(valid)), patches.valid)
        return call(encoder, patches, **options)

    monkeypatch.setattr(hs.Encoder, "__call__", counted)
    config, mesh = settings("probe", photos, vit, steps=40, batch_size=8)
    trained = fit(config, None, mesh)
    assert 20 <= sum(encoded) <= 32  # the photos and a batch's padding, for 320 examples
    assert trained.records[-1]["loss"] < 0.5 * trained.records[0]["loss"]
    assert trained.description.task["readout"] == "class_token"
    encoder = {n: w for n, w in weights_of(trained.model).items() if n.startswith("encoder.")}
    np.testing.assert_equal(jax.device_get(encoder), weights_in(vit))
