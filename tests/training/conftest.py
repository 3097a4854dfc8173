import pytest

from tests.support import train
from tests.training.support import shared_traces


@pytest.fixture(scope="module")
def traced_once():
    with shared_traces():
        yield


@pytest.fixture(scope="session")
def unbroken(photos, tmp_path_factory):
    """Pretraining on one device, with every step kept. Tests read it and never change it."""
    run = tmp_path_factory.mktemp("unbroken")
    train("pretrain", photos, run, checkpoint__keep_every=1)
    return run
