"""One of the two processes of test_hosts.py. It leaves a JSON file for each trial."""

import json
import os
import pathlib
import signal
import sys
import time
from unittest import mock

import jax

from hindsight_jax.errors import Stopped
from hindsight_jax.training import hosts
from hindsight_jax.training.review import Review
from tests.support import train
from tests.training.support import shared_traces, when_logging

HEARTBEAT_SECONDS = 6


def trials(me, photos, unbroken, folder):
    def pretrain(workdir=None, **changes):
        return train("pretrain", photos, workdir, 4, **changes).records

    def brief(**changes):
        """One device's run from step 5 on, which saves compiling all but the step."""
        with mock.patch.object(Review, "_scores", lambda *_: {}):
            return pretrain(rewind__run=unbroken, rewind__step=5, **changes)

    def only_on_the_second(step, action):
        return when_logging(step if me else -1, action)

    def slow():
        with only_on_the_second(6, lambda: time.sleep(HEARTBEAT_SECONDS + 1)):
            return brief()

    mixed = {"mesh__fsdp": 2, "mesh__tensor": 2, "checkpoint__keep": 3}

    def terminated():
        with only_on_the_second(1, lambda: signal.raise_signal(signal.SIGTERM)):
            return pretrain(folder / "run", **mixed)

    def probe():
        changes = {"data__eval": folder / "one", "batch_size": 256, "steps": 1}
        return train("probe", photos, None, 4, init=unbroken, **changes).records

    def frozen():
        with only_on_the_second(6, lambda: os.kill(os.getpid(), signal.SIGSTOP)):
            return brief()

    return {
        "unshared": lambda: pretrain(folder / f"disk{me}"),
        "other_data": lambda: pretrain(data__train=photos / ("train", "val")[me]),
        "other_config": lambda: pretrain(seed=me),
        "missing_data": lambda: pretrain(data__train=photos / ("train", "nowhere")[me]),
        "workers": lambda: hosts.loader_workers(-1),
        "data": slow,
        "fsdp": lambda: brief(mesh__fsdp=-1),
        "tensor": lambda: brief(mesh__tensor=4),
        "terminated": terminated,
        "mixed": lambda: pretrain(folder / "run", **mixed),
        "probe": probe,
        "frozen": frozen,
    }


if __name__ == "__main__":
    me, address, *folders = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2)
    hosts.join(address, 2, int(me), HEARTBEAT_SECONDS)
    for name, trial in trials(int(me), *map(pathlib.Path, folders)).items():
        try:
            with shared_traces():
                result = trial()
        except (hosts.SharedError, Stopped) as error:
            result = str(error)
        # Gloo writes to standard output.
        pathlib.Path(folders[-1], f"{name}.{me}.json").write_text(json.dumps(result))
