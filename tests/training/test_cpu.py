import dataclasses

import jax
import numpy as np
import pytest

import hindsight_jax as hs
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.training import cpu, sharding
from hindsight_jax.training.config import MeshConfig
from tests.support import train
from tests.training.support import assert_close_records, logged


def mesh_of(devices):
    return sharding.build_mesh(MeshConfig(), jax.devices()[:devices])


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(cpu, "cpu_threads", lambda: 8)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_parts_give_the_whole_batchs_run(photos, unbroken, eight_cores, monkeypatch, accumulate):
    counts, side_by_side = set(), cpu.side_by_side
    monkeypatch.setattr(cpu, "_LEAST_NODES", 2 * 21)
    monkeypatch.setattr(cpu, "side_by_side", lambda run, n: counts.add(n) or side_by_side(run, n))
    trained = train("pretrain", photos, accumulate=accumulate, data__eval="")
    assert 4 // accumulate in counts
    assert_close_records(trained.records, logged(unbroken))


@pytest.mark.parametrize(
    ("name", "changes", "parts"),
    [
        ("finetune:tiny", {"batch_size": 256}, 8),
        ("finetune:tiny", {"batch_size": 64}, 2),  # three would not divide it, four hold 336 nodes
        ("finetune:tiny", {"batch_size": 256, "accumulate": 2}, 4),
        ("finetune:tiny", {"batch_size": 101}, 1),
        ("finetune:tiny", {"batch_size": 100}, 4),
        ("finetune:tiny", {"batch_size": 100, "augment.mixup": 0.8}, 2),  # pairs stay whole
        ("pretrain:tiny", {"batch_size": 256}, 2),  # and so do groups of 128
        ("pretrain:tiny", {"batch_size": 64}, 1),
    ],
)
def test_a_batch_splits_only_where_the_loss_stays_the_same(eight_cores, name, changes, parts):
    config = hs.load_config(name, changes)
    assert cpu.training_parts(config, hs.preset("tiny"), mesh_of(1)) == parts


def test_several_devices_and_a_users_own_task_take_the_batch_whole(eight_cores):
    class Own(Classification):
        pass

    config, spec = hs.load_config("finetune:tiny", {"batch_size": 256}), hs.preset("tiny")
    assert cpu.training_parts(config, spec, mesh_of(2)) == 1
    assert cpu.training_parts(config, spec, sharding.abstract_mesh(config.mesh, 1)) == 1
    assert cpu.training_parts(dataclasses.replace(config, task=Own()), spec, mesh_of(1)) == 1


def test_parts_come_back_in_order():
    batch = {"valid": np.ones(6, bool), "number": np.arange(6)}
    take = jax.jit(lambda index: cpu.part_of(batch, index, 3)["number"])
    assert [part.tolist() for part in cpu.side_by_side(take, 3)] == [[0, 1], [2, 3], [4, 5]]
