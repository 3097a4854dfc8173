"""Reading runs, and interrupting them."""

import contextlib
import json
import struct
from unittest import mock

import jax
import numpy as np
from etils import epath
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from hindsight_jax.storage.checkpoints import saved_steps
from hindsight_jax.storage.runs import open_checkpoint
from hindsight_jax.training import loop, review
from hindsight_jax.training.journal import Journal

_TRACED = {}


class Killed(BaseException):
    pass


def kill():
    raise Killed


@contextlib.contextmanager
def when_logging(step, action):
    log = Journal.log

    def interrupted(journal, record):
        log(journal, record)
        if record["step"] == step:
            action()

    with mock.patch.object(Journal, "log", interrupted):
        yield


@contextlib.contextmanager
def shared_traces():
    """Runs of one model share their jitted functions, since tracing is most of a short run."""
    make_step, make_inference = loop.TrainStep, review.Inference

    def model(skeleton):
        encoder = skeleton(skeleton.shapes).encoder
        return encoder.spec, encoder.dtype, encoder.remat, str(skeleton.shapes)

    def once(key, make, *arguments):
        if key not in _TRACED:
            _TRACED[key] = make(*arguments)
        return _TRACED[key]

    def step(config, skeleton, mesh, phase):
        settings = config.task, config.augment, config.optimizer, bool(config.init), phase.trains
        return once((*settings, model(skeleton), mesh), make_step, config, skeleton, mesh, phase)

    def inference(method, skeleton, mesh, task):
        key = method.__self__, method.__name__, model(skeleton), mesh
        return once(key, make_inference, method, skeleton, mesh, task)

    with (
        mock.patch.object(loop, "TrainStep", step),
        mock.patch.object(review, "Inference", inference),
    ):
        yield


def logged(run):
    """metrics.jsonl, without what depends on the clock or counts from a process's start."""
    varying = "images_per_second", "input_wait", "model_tflops", "broken_files"
    records = map(json.loads, (epath.Path(run) / "metrics.jsonl").read_text().splitlines())
    return [{name: x for name, x in record.items() if name not in varying} for record in records]


def steps_of(run):
    return saved_steps(epath.Path(run))


def arrays_of(run, step="latest"):
    """Everything in a checkpoint, the optimiser's state included."""
    checkpoint = open_checkpoint(epath.Path(run), step)
    here = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    shapes = checkpoint.shapes().items()
    wanted = {n: jax.ShapeDtypeStruct(shape, np.float32, sharding=here) for n, shape in shapes}
    return jax.device_get(checkpoint.read(wanted))


def assert_same_run(run, other):
    assert logged(run) == logged(other)
    np.testing.assert_equal(arrays_of(run), arrays_of(other))


def assert_close_records(records, expected, tolerance=2e-4):
    assert [record["step"] for record in records] == [record["step"] for record in expected]
    for name in ("loss", "gradient_norm", "weight_norm", "extractor_shares"):
        found, wanted = ([record[name] for record in part] for part in (records, expected))
        np.testing.assert_allclose(found, wanted, rtol=tolerance, err_msg=name)


def events_of(run):
    for path in sorted(epath.Path(run).glob("events.out.tfevents.*")):
        rest = path.read_bytes()
        while rest:
            length, check = struct.unpack("<QI", rest[:12])
            assert check == masked_crc32c(rest[:8])
            yield Event.FromString(rest[12 : 12 + length])
            rest = rest[16 + length :]
