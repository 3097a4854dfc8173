import io
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from hindsight_jax.errors import UserError
from hindsight_jax.models.model import weights_of
from hindsight_jax.storage.stored import open_model
from hindsight_jax.training import loop
from hindsight_jax.training.review import Review
from tests.support import micro_config, train
from tests.training.support import (
    arrays_of,
    assert_close_records,
    assert_same_run,
    events_of,
    logged,
    steps_of,
    when_logging,
)

pytestmark = pytest.mark.usefixtures("traced_once")


@pytest.fixture(scope="module")
def accumulated(photos, tmp_path_factory, traced_once):
    """Three options that must leave the losses alone, in one compilation."""
    run = tmp_path_factory.mktemp("accumulated")
    changes = {"accumulate": 2, "remat": True, "optimizer__average": 0.2}
    trained = train("pretrain", photos, run, checkpoint__keep_every=1, data__eval="", **changes)
    return run, trained


def test_accumulation_and_remat_equal_the_big_batch(accumulated, unbroken):
    assert_close_records(accumulated[1].records, logged(unbroken))


def test_the_weight_average_follows_its_formula_and_is_what_users_get(accumulated):
    run, trained = accumulated
    name = "encoder.layers.0.ffn.hidden.kernel"
    before, after = arrays_of(run, 7), arrays_of(run, 8)
    average = after[f"average.{name}"]
    np.testing.assert_allclose(
        average, 0.2 * before[f"average.{name}"] + 0.8 * after[name], atol=1e-7
    )
    assert np.abs(average - after[name]).max() > 1e-5
    np.testing.assert_array_equal(weights_of(trained.model)[name], average)


def test_nothing_is_traced_again_whatever_the_images_and_masks(photos):
    traced, counts = [], []

    def listen(event, seconds, **details):
        if event.endswith(("jaxpr_trace_duration", "backend_compile_duration")):
            traced.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with when_logging(1, lambda: counts.append(len(traced))):  # noqa: SIM117
            with when_logging(11, lambda: counts.append(len(traced))):
                train("pretrain", photos, steps=12, data__eval="")
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert counts[0] == counts[1] > 0
    config = micro_config("pretrain", photos)
    job = loop.resolve_job(config, None, loop.sharding.build_mesh(config.mesh, jax.devices()[:1]))
    step = loop.TrainStep(job.config, job.skeleton, job.mesh, config.task.phases(12)[0])
    assert step.whole._cache_size() == 1


def test_a_non_finite_step_is_named_and_never_saved(photos, tmp_path, monkeypatch):
    rates = np.array([1e-2, 1e-2, np.inf, *[1e-2] * 5], np.float32)
    monkeypatch.setattr(loop, "learning_rates", lambda *_: rates)
    with pytest.raises(UserError, match=r"not finite .* at step 3,"):
        train("pretrain", photos, tmp_path, checkpoint__every=1)
    assert (steps_of(tmp_path), len(logged(tmp_path))) == ([1, 2], 2)
    assert all(np.isfinite(array).all() for array in arrays_of(tmp_path).values())


@pytest.mark.parametrize("name", ["loss", "gradient_norm"])
def test_a_non_finite_figure_stops_the_run_between_logged_steps(photos, monkeypatch, name):
    from hindsight_jax.training.step import TrainStep

    take_step, taken = TrainStep.__call__, []

    def spoiled(*arguments):
        state, metrics = take_step(*arguments)
        taken.append(None)
        return state, metrics | ({name: np.float32("nan")} if len(taken) == 2 else {})

    monkeypatch.setattr(TrainStep, "__call__", spoiled)
    with pytest.raises(UserError, match=rf"{name.replace('_', ' ')} is not finite .* at step 2,"):
        train("pretrain", photos, log_every=50)


def test_the_latest_every_nth_and_the_best_are_kept(photos, tmp_path, monkeypatch):
    scores = iter([3.0, 1.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0])
    monkeypatch.setattr(Review, "_scores", lambda *_: {"loss": next(scores)})
    train("pretrain", photos, tmp_path, eval_every=1, checkpoint__keep_every=5)
    assert steps_of(tmp_path) == [2, 5, 7, 8]
    assert open_model(tmp_path, "best").description.step == 2


def test_length_in_epochs(photos):
    records = train("pretrain", photos, steps=None, epochs=2, data__eval="").records
    assert [record["epoch"] for record in records] == [0.4, 0.8, 1.2, 1.6, 2.0]


def test_the_dashboard_shows_the_log_and_reconstructions(unbroken):
    values = [(e.step, value) for e in events_of(unbroken) for value in e.summary.value]
    shown = [value.simple_value for _, value in values if value.tag == "loss"]
    assert shown == [record["loss"] for record in logged(unbroken)]
    tags = {value.tag: value for step, value in values if step == 8}
    assert tags.keys() >= {"images_per_second", "model_tflops", "gradient_norm"}
    assert tags.keys() >= {"extractor_shares/3_2", "eval/neighbour_accuracy"}
    picture = Image.open(io.BytesIO(tags["reconstructions"].image.encoded_image_string))
    assert picture.size == (8 * 16, 3 * 16)


def test_the_profiler_window_leaves_one_trace(photos, tmp_path):
    train("pretrain", photos, tmp_path, profile__start=3, profile__steps=2)
    (trace,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    assert trace.stat().st_size > 1000


def test_a_frozen_phase_leaves_the_encoder_alone_and_resumes_at_its_end(
    photos, pretrained, tmp_path
):
    changes = {"init": pretrained, "task__frozen_share": 0.5, "checkpoint__keep_every": 2}
    changes |= {"optimizer__name": "lamb", "data__eval": "", "data__holdout": 0}
    straight = tmp_path / "straight"
    train("finetune", photos, straight, **changes)
    start, early, frozen, end = arrays_of(pretrained), *(arrays_of(straight, n) for n in (2, 4, 8))
    encoder = [name for name in start if name.startswith("encoder.")]
    assert all(np.array_equal(start[name], frozen[name]) for name in encoder)
    assert not any(np.array_equal(start[n], end[n]) for n in encoder if n.endswith("kernel"))
    assert not np.array_equal(early["head.logits.kernel"], frozen["head.logits.kernel"])
    assert not any("encoder" in name for name in frozen if name.startswith("optimizer."))

    run = shutil.copytree(straight, tmp_path / "resumed")
    for step in ("6", "8"):
        shutil.rmtree(run / "checkpoints" / step)
    train("finetune", photos, run, **changes)
    assert_same_run(run, straight)


def test_the_probe_learns_on_a_bit_identical_encoder(photos, pretrained):
    trained = train("probe", photos, init=pretrained, steps=20, data__eval="", data__holdout=0)
    start, end = arrays_of(pretrained), weights_of(trained.model)
    assert all(np.array_equal(start[n], end[n]) for n in end if n.startswith("encoder."))
    assert trained.records[-1]["loss"] < 0.7 * trained.records[0]["loss"]
