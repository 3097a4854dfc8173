"""Compilation is most of the tests' time, so they share one cache and one very small model."""

import os
import pathlib

# Before JAX is imported. Subprocesses inherit these.
os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS") or "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 "
    # The older emitters compile a training step in a third of the time.
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(
    pathlib.Path(__file__).parents[1] / ".pytest_cache" / "xla"
)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"

import pytest


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    from tests.support import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def pretrained(photos, tmp_path_factory):
    """A finished pretraining run. Tests read it and never change it."""
    from tests.support import train

    run = tmp_path_factory.mktemp("pretrained")
    train("pretrain", photos, run)
    return run


@pytest.fixture(scope="session")
def finetuned(photos, pretrained, tmp_path_factory):
    """A classifier that has learned the photos' colours. Tests read it and never change it."""
    from tests.support import train

    run = tmp_path_factory.mktemp("finetuned")
    train("finetune", photos, run, init=pretrained, steps=40)
    return run
