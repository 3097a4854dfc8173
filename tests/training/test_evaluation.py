import jax
import numpy as np
import pytest

from hindsight_jax.training import sharding
from hindsight_jax.training.evaluation import Inference, score
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import resolve_job
from tests.support import micro_config
from tests.training.support import logged


@pytest.mark.parametrize(("batch_size", "devices"), [(5, 1), (64, 8)])
def test_37_images_score_the_same_at_any_batch_size_and_device_count(
    photos, finetuned, batch_size, devices
):
    config = micro_config("finetune", photos, init=finetuned, mesh__fsdp=-1)
    job = resolve_job(config, None, sharding.build_mesh(config.mesh, jax.devices()[:devices]))
    rows = Inference(config.task.evaluate, job.skeleton, job.mesh, config.task).over_source(
        initial_weights(Feed(job)), job.splits.eval, size=job.input_size, batch_size=batch_size
    )
    scores, in_eights = score(config.task, job.labels, rows), logged(finetuned)[-1]
    assert scores["count"] == 37
    assert np.sum(scores["confusion"], axis=1).tolist() == [13, 12, 12]
    assert scores["accuracy"] == in_eights["eval/accuracy"]
    assert scores["loss"] == pytest.approx(in_eights["eval/loss"], rel=1e-5)
