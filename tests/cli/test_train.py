import json
import shutil
from unittest import mock

import jax
import pytest

from hindsight_jax.cli.main import run
from hindsight_jax.training import loop, sharding
from tests.support import micro_arguments


def test_it_resumes_and_prints_the_last_record(photos, pretrained, tmp_path, capsys, monkeypatch):
    build = sharding.build_mesh
    monkeypatch.setattr(
        sharding,
        "build_mesh",
        lambda config: build(config, build(config).devices.flat[:1].tolist()),
    )
    workdir = shutil.copytree(pretrained, tmp_path / "run")
    assert run(["train", *micro_arguments("pretrain", photos), f"--workdir={workdir}"]) == 0
    last = (pretrained / "metrics.jsonl").read_text().splitlines()[-1]
    assert json.loads(capsys.readouterr().out) == json.loads(last)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config.batchsize=8", "no field batchsize; did you mean batch_size?"),
        ("--config.optimizer.learning_rat=1", "did you mean optimizer.learning_rate?"),
        ("config.steps=5", "an override is written --config.steps=5"),
        ("--steps=5", "an override is written --config.steps=5"),
        ("\u2013config.steps=5", "an override is written --config.steps=5"),
        ("--data=photos", "an override is written --config.data.train=photos"),
        ("--init runs/pre", "an override is written --config.init=VALUE"),
        ("--config.data.train=My Photos", "unknown argument Photos; a path with spaces needs"),
        ("--config.steps many", "steps must be a whole number"),
        ("--config.init=nowhere", "init: nowhere does not exist"),
        ("--config.model.score=peak", "this model has static grids"),
        ("--processes=2", "give all of --coordinator"),
        ("--coordinator=127.0.0.1 --processes=2 --process-id=0", "must be HOST:PORT"),
        ("--coordinator=127.0.0.1:1 --processes=2 --process-id=2", "--process-id must be"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(tmp_path, capsys, words, message):
    assert run(["train", "--config=finetune:tiny", f"--workdir={tmp_path}", *words.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and "Traceback" not in output.err and not output.out


@pytest.mark.parametrize(
    ("cause", "code", "message"),
    [
        ("UNKNOWN: Gloo all-reduce failed: Connection reset by peer", 1, "lost another host"),
        ("INTERNAL: Error dispatching computation: Out of memory allocating", 2, "batch size"),
        ("RESOURCE_EXHAUSTED: Out of memory allocating 1 bytes.", 2, "lower the batch size"),
    ],
)
def test_a_failing_machine_gets_advice(tmp_path, capsys, monkeypatch, cause, code, message):
    monkeypatch.setattr(loop, "fit", mock.Mock(side_effect=jax.errors.JaxRuntimeError(cause)))
    assert run(["train", "--config=finetune:tiny", f"--workdir={tmp_path}"]) == code
    error = capsys.readouterr().err
    assert message in error and cause in error
