import json
import re

import pytest

from hindsight_jax.cli.main import run
from tests.support import micro_arguments
from tests.training.support import arrays_of

SHALLOW = "--config=pretrain:base", "--config.model.depth=2", "--devices=256", "--images=1024000"


@pytest.fixture
def plan(capsys):
    def figures(*arguments):
        assert run(["plan", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return figures


def test_it_describes_the_data_and_state_of_a_real_run(plan, photos, pretrained):
    figures, arrays = plan(*micro_arguments("pretrain", photos)), arrays_of(pretrained)
    weights = [x for name, x in arrays.items() if name.startswith(("encoder.", "head."))]
    assert figures["parameters"] == sum(x.size for x in weights)
    assert figures["memory_parts"]["state"] == sum(x.nbytes for x in arrays.values())
    assert (figures["images"], figures["steps"], figures["input_size"]) == (20, 8, 16)


def test_time_and_input_follow_from_the_utilisation(plan):
    figures = plan(*SHALLOW, "--config.epochs=4", "--accelerator=TPU-v5e", "--utilisation=0.5")
    speed = 256 * 197e12 * 0.5 / (3 * figures["forward_flops_per_image"])
    assert figures["steps"] * figures["batch_size"] == 4 * 1_024_000
    assert figures["hours"] == pytest.approx(4 * 1_024_000 / speed / 3600)
    assert figures["host_bytes_per_second"] == pytest.approx(speed / 64 * 256 * 256 * 3)


def test_the_advice_makes_a_batch_fit(plan, capsys):
    large = *SHALLOW, "--config.batch_size=262144"
    assert run(["plan", *large]) == 0
    count = int(re.search(r"no, .* try --config.accumulate=(\d+)", capsys.readouterr().out)[1])
    assert plan(*large, f"--config.accumulate={count}")["fits"]
    assert not plan(*large, f"--config.accumulate={count // 2}")["fits"]


def test_it_works_without_the_data_and_says_what_it_assumed(capsys, caplog, tmp_path):
    assert run(["plan", "--config=finetune:tiny", f"--config.data.train={tmp_path}/away"]) == 0
    assert "1,281,167 images (assumed" in capsys.readouterr().out
    assert "planning without the data" in caplog.text


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--devices=3", "must divide by the 3 devices"),
        ("--hosts=3", "must divide by --hosts"),
        ("--utilisation=40", "at most 1"),
    ],
)
def test_an_impossible_cluster_is_refused(capsys, flag, message):
    assert run(["plan", *SHALLOW, flag]) == 2
    assert message in capsys.readouterr().err
