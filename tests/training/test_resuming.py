"""20 images in batches of 8, so that every run here crosses several ends of an epoch."""

import shutil
import signal

import numpy as np
import pytest

from hindsight_jax.errors import Stopped, UserError
from hindsight_jax.storage.replacing import replacing
from hindsight_jax.training.review import Review
from hindsight_jax.training.step import TrainStep
from tests.support import losses, train
from tests.training.support import (
    Killed,
    arrays_of,
    assert_close_records,
    assert_same_run,
    events_of,
    kill,
    logged,
    steps_of,
    when_logging,
)

pytestmark = pytest.mark.usefixtures("traced_once")


def terminate():
    assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def half_done(unbroken, tmp_path):
    """As a kill leaves it: saved at step 4, and logged further."""
    run = shutil.copytree(unbroken, tmp_path / "run")
    for step in range(5, 9):
        shutil.rmtree(run / "checkpoints" / str(step))
    return run


@pytest.mark.parametrize("workers", [0, 2])
def test_a_killed_run_goes_on_bit_for_bit(photos, unbroken, tmp_path, workers):
    changes = {"checkpoint__every": 3, "data__workers": workers}
    with when_logging(5, kill), pytest.raises(Killed):
        train("pretrain", photos, tmp_path, **changes)
    assert (steps_of(tmp_path), len(logged(tmp_path))) == ([3], 5)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "lo')
    train("pretrain", photos, tmp_path, **changes)
    assert_same_run(tmp_path, unbroken)
    assert [e.step for e in events_of(tmp_path) if e.HasField("session_log")] == [1, 4]


def test_sigterm_saves_the_last_finished_step(photos, unbroken, tmp_path):
    with when_logging(2, terminate), pytest.raises(Stopped, match="after step 3") as stopped:
        train("pretrain", photos, tmp_path)
    assert (stopped.value.exit_code, steps_of(tmp_path)) == (143, [3])
    train("pretrain", photos, tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_sigterm_acts_at_once_in_compilation_and_evaluation_and_loses_nothing(
    photos, unbroken, half_done, monkeypatch
):
    seen, take_step = [], TrainStep.__call__

    def note():
        seen.append((signal.getsignal(signal.SIGTERM) == signal.SIG_DFL, steps_of(half_done)[-1]))

    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "__call__", lambda *step: note() or take_step(*step))
        patch.setattr(Review, "_scores", lambda *_: note() or kill())
        with pytest.raises(Killed):
            train("pretrain", photos, half_done)
    assert seen == [(True, 4), (False, 4), (False, 4), (False, 4), (True, 8)]
    train("pretrain", photos, half_done)
    assert_same_run(half_done, unbroken)


def test_a_save_cut_short_is_not_chosen_and_is_made_again(photos, unbroken, half_done):
    partial = half_done / "checkpoints" / "8.orbax-checkpoint-tmp"
    shutil.copytree(unbroken / "checkpoints" / "8" / "meta", partial / "meta")
    # A kill may also come while an old checkpoint is being deleted.
    shutil.rmtree(half_done / "checkpoints" / "1" / "meta")
    (half_done / "checkpoints" / "1" / "_CHECKPOINT_METADATA").unlink()
    # Or while a file is being replaced.
    writing = replacing(half_done / "config.json")
    writing.__enter__().close()
    assert steps_of(half_done)[-1] == 4
    with replacing(half_done / "embeddings.npz"):  # another command's, which must survive
        assert len(list(half_done.glob(".*.partial"))) == 2
        train("pretrain", photos, half_done)
    assert_same_run(half_done, unbroken)
    assert not list(half_done.glob(".*.partial"))
    assert sorted(path.name for path in (half_done / "checkpoints").iterdir()) == ["4", "8"]


def test_a_finished_run_is_left_as_it_is(photos, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    assert len(train("pretrain", photos, run).records) == 8
    assert_same_run(run, unbroken)
    with pytest.raises(UserError, match=r"learning_rate was 0\.01 and is now 0\.5"):
        train("pretrain", photos, run, optimizer__learning_rate=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 4}, "batch_size was 8 and is now 4"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"model__depth": 2}, "model.depth was 1 and is now 2"),
        ({"task__mask_ratio": 0.6}, "task.mask_ratio was .* and is now 0.6"),
        ({"optimizer__average": 0.9}, "optimizer.average was 0.0 and is now 0.9"),
        ({"steps": 3}, "steps was 8 and is now 3"),
    ],
)
def test_a_change_that_cannot_apply_is_refused_with_both_values(photos, half_done, change, message):
    before = logged(half_done), (half_done / "config.json").read_text()
    with pytest.raises(UserError, match=message):
        train("pretrain", photos, half_done, **change)
    assert (logged(half_done), (half_done / "config.json").read_text()) == before


def test_a_change_that_can_apply_does(photos, unbroken, half_done):
    records = train("pretrain", photos, half_done, steps=10, log_every=2).records
    assert [record["step"] for record in records] == [1, 2, 3, 4, 6, 8, 10]
    assert records[5]["learning_rate"] > logged(unbroken)[7]["learning_rate"]


def test_data_may_move_but_not_change(photos, unbroken, half_done, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    picture, elsewhere = moved / "train" / "red" / "02.png", tmp_path / "02.png"
    picture.rename(elsewhere)
    with pytest.raises(UserError, match="the data has changed"):
        train("pretrain", moved, half_done)
    elsewhere.rename(picture)
    train("pretrain", moved, half_done)
    assert_same_run(half_done, unbroken)


def test_a_second_trainer_is_refused(photos, half_done):
    with when_logging(5, lambda: train("pretrain", photos, half_done)):  # noqa: SIM117
        with pytest.raises(UserError, match="another trainer is using"):
            train("pretrain", photos, half_done)


def test_a_broken_file_is_named_and_the_resume_is_still_exact(photos, tmp_path, caplog):
    damaged = shutil.copytree(photos, tmp_path / "photos")
    for name in ("train/red/02.png", "val/red/05.png"):
        (damaged / name).write_bytes((damaged / name).read_bytes()[:60])
    changes = {"checkpoint__keep_every": 3, "data__workers": 1}
    last = train("pretrain", damaged, tmp_path / "straight", **changes).records[-1]
    assert "train/red/02.png" in caplog.text and "val/red/05.png" in caplog.text
    assert (last["broken_files"], last["eval/broken_files"], last["eval/count"]) == (1, 1, 36)
    run = shutil.copytree(tmp_path / "straight", tmp_path / "resumed")
    for step in ("6", "8"):
        shutil.rmtree(run / "checkpoints" / step)
    train("pretrain", damaged, run)
    assert_same_run(run, tmp_path / "straight")


def test_a_run_goes_on_with_the_same_batches_on_eight_devices(photos, unbroken, half_done):
    records = train("pretrain", photos, half_done, 8, mesh__fsdp=2, mesh__tensor=2).records
    expected = logged(unbroken)
    assert_close_records(records, expected)
    assert records[-1]["eval/count"] == 37
    assert records[-1]["eval/loss"] == pytest.approx(expected[-1]["eval/loss"], rel=2e-4)


def test_rewinding_without_a_skip_repeats_the_run(photos, unbroken, tmp_path):
    train("pretrain", photos, tmp_path, rewind__run=unbroken, rewind__step=3)
    assert_same_run(tmp_path, unbroken)


def test_rewinding_skips_batches_once_however_often_it_restarts(
    photos, unbroken, tmp_path, monkeypatch
):
    seen, take_step = [], TrainStep.__call__

    def spy(step, state, batches, controls):
        seen.append(np.asarray(batches[0]["seed"]).tolist())
        return take_step(step, state, batches, controls)

    monkeypatch.setattr(TrainStep, "__call__", spy)
    train("pretrain", photos, steps=10, data__eval="")
    in_order = seen.copy()
    rewind = {"rewind__run": unbroken, "rewind__step": 3, "rewind__skip": 2}
    with when_logging(4, kill), pytest.raises(Killed):
        train("pretrain", photos, tmp_path, **rewind)
    np.testing.assert_equal(arrays_of(tmp_path), arrays_of(unbroken, 3))
    seen.clear()
    records = train("pretrain", photos, tmp_path, **rewind).records
    assert seen == in_order[5:]
    assert losses(records)[:3] == losses(logged(unbroken))[:3]
    assert steps_of(unbroken) == list(range(1, 9))


def test_rewinding_in_place_is_refused(photos, half_done):
    with pytest.raises(UserError, match="needs a new --workdir"):
        train("pretrain", photos, half_done, rewind__run=half_done, rewind__step=2)
