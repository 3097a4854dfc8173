import logging
import shutil

import jax
import numpy as np
import pytest

from hindsight_jax.errors import UserError
from hindsight_jax.training import sharding
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import resolve_job
from tests.support import micro_config, train
from tests.training.support import arrays_of


def job_of(photos, devices=1, **changes):
    config = micro_config("finetune", photos, **changes)
    return resolve_job(config, None, sharding.build_mesh(config.mesh, jax.devices()[:devices]))


def assert_restored(weights, run, part):
    stored = {name: x for name, x in arrays_of(run).items() if name.startswith(part)}
    assert stored
    np.testing.assert_equal(jax.device_get({name: weights[name] for name in stored}), stored)


def test_the_same_classes_keep_the_head(photos, finetuned):
    weights = initial_weights(Feed(job_of(photos, 4, init=finetuned, mesh__fsdp=4)))
    assert_restored(weights, finetuned, ("encoder.", "head."))
    assert weights["head.logits.kernel"].addressable_shards[0].data.shape == (4, 3)


def test_another_class_count_keeps_the_encoder_and_says_so(photos, finetuned, tmp_path, caplog):
    two = shutil.copytree(photos, tmp_path / "two", ignore=shutil.ignore_patterns("red"))
    with caplog.at_level(logging.INFO, "hindsight_jax"):
        weights = initial_weights(Feed(job_of(two, init=finetuned)))
    assert_restored(weights, finetuned, "encoder.")
    assert weights["head.logits.kernel"].shape == (16, 2)
    assert "made a new head: the stored one is for 3 other classes" in caplog.text


def test_fine_tuning_on_a_deeper_quadtree_after_static_grids(photos, pretrained):
    changes = {"model__levels": 4, "model__splits": 6, "data__eval": "", "data__holdout": 0}
    trained = train("finetune", photos, init=pretrained, steps=20, **changes)
    spec = trained.model.encoder.spec
    assert (spec.node_count, spec.canvas, spec.area_levels) == (25, 32, 3)
    assert trained.records[-1]["loss"] < 0.7 * trained.records[0]["loss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model__depth": 2}, r"missing: encoder\.layers\.1\.ffn\.hidden\.kernel"),
        ({"model__depth": 0}, r"extra: encoder\.layers\.0\.ffn\.hidden\.kernel"),
        ({"model__ffn_width": 8}, r"ffn\.hidden\.kernel: stored \(16, 32\), wanted \(16, 8\)"),
    ],
)
def test_an_encoder_that_does_not_fit_is_listed(photos, pretrained, change, message):
    with pytest.raises(UserError, match=message):
        initial_weights(Feed(job_of(photos, init=pretrained, **change)))


def test_an_init_that_does_not_exist_is_an_error(photos, tmp_path):
    with pytest.raises(UserError, match=r"init: .*nowhere does not exist"):
        train("finetune", photos, tmp_path / "run", init=tmp_path / "nowhere")
