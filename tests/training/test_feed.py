import logging
import shutil

import jax
import numpy as np
import pytest

from hindsight_jax.errors import UserError
from hindsight_jax.training import feed, sharding
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import resolve_job
from tests.support import losses, micro_config, train
from tests.training.support import Killed, assert_same_run, kill, logged, when_logging

pytestmark = pytest.mark.usefixtures("traced_once")

PROBE = {"augment__flip": False, "augment__crop_area": 1.0, "checkpoint__every": 3}


def feed_of(photos, **changes):
    config = micro_config("probe", photos, **PROBE | changes)
    job = resolve_job(config, None, sharding.build_mesh(config.mesh, jax.devices()[:1]))
    return feed.Feed(job), config.task.phases(job.steps)[0]


@pytest.fixture(scope="module")
def remembered(photos, tmp_path_factory):
    run = tmp_path_factory.mktemp("remembered")
    train("probe", photos, run, **PROBE)
    return run


@pytest.fixture(scope="module")
def weights(photos):
    return initial_weights(feed_of(photos)[0])


@pytest.fixture
def damaged(photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "photos")
    (copy / "train/red/02.png").write_bytes(b"no image")
    return copy


def test_memory_gives_the_loaders_examples_with_a_broken_one_in_its_place(damaged, weights, caplog):
    source, phase = feed_of(damaged)
    with source.batches(phase, weights, 5) as recalled:
        assert source.recalls and "02.png" in caplog.text and recalled.broken == 1
        with source.job.batches(5, source.job.config.augment) as loaded:
            for _ in range(6):  # past two epochs' ends
                ours, theirs = next(recalled), next(loaded)
                assert "image" not in ours
                np.testing.assert_equal(ours["valid"], theirs["valid"])
                for name in ("index", "label", "seed"):
                    np.testing.assert_equal(ours[name][ours["valid"]], theirs[name][ours["valid"]])


def test_too_many_broken_files_stop_the_run(damaged, weights):
    source, phase = feed_of(damaged, data__max_broken=0.0)
    with pytest.raises(UserError, match=r"Too many broken images.*02\.png"):
        source.batches(phase, weights, 0)


@pytest.mark.parametrize("changes", [{"augment__flip": True}, {"steps": 2}])
def test_augmented_images_and_a_single_pass_are_not_remembered(photos, changes):
    source, phase = feed_of(photos, **changes)
    with source.batches(phase, {}, 0) as batches:
        assert "image" in next(batches) and not source.recalls


def test_a_table_too_large_gives_way_to_the_same_losses(photos, remembered, monkeypatch, caplog):
    monkeypatch.setattr(feed, "MOST_BYTES", 100)
    with caplog.at_level(logging.INFO, "hindsight_jax"):
        records = train("probe", photos, **PROBE).records
    assert caplog.text.count("too much to keep") == 1
    np.testing.assert_allclose(losses(records), losses(logged(remembered)), rtol=1e-4)


def test_a_remembering_run_resumes_bit_for_bit(photos, remembered, tmp_path):
    with when_logging(5, kill), pytest.raises(Killed):
        train("probe", photos, tmp_path, **PROBE)
    train("probe", photos, tmp_path, **PROBE)
    assert_same_run(tmp_path, remembered)
