import jax
import numpy as np
import pytest

import hindsight_jax as hs
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.training import cpu, sharding
from hindsight_jax.training.config import MeshConfig
from tests.support import losses, train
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
    monkeypatch.setattr(
        cpu, "side_by_side", lambda run, parts: counts.add(len(parts)) or side_by_side(run, parts)
    )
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
    assert cpu.training_parts(config, hs.preset("tiny"), mesh_of(1), 10**6) == parts


def test_the_parts_gradients_stay_within_half_a_gigabyte(eight_cores):
    config, spec = hs.load_config("finetune:tiny", {"batch_size": 256}), hs.preset("tiny")
    counts = [cpu.training_parts(config, spec, mesh_of(1), size * 10**8) for size in (1, 2, 6)]
    assert counts == [4, 2, 1]


def test_several_devices_and_a_users_own_task_take_the_batch_whole(eight_cores):
    class Own(Classification):
        pass

    assert cpu.most_parts(Classification(), mesh_of(1)) == 8
    assert cpu.most_parts(Own(), mesh_of(1)) == 1
    assert cpu.most_parts(Classification(), mesh_of(2)) == 1
    assert cpu.most_parts(Classification(), sharding.abstract_mesh(MeshConfig(), 1)) == 1


@pytest.mark.parametrize(
    ("valid", "numbers"),
    [("111111", [[0, 1], [2, 3], [4, 5]]), ("010010", [[0, 1], [4, 5]]), ("000000", [[0, 1]])],
)
def test_parts_come_back_in_order_without_those_of_padding(valid, numbers):
    batch = {"valid": np.array([flag == "1" for flag in valid]), "number": np.arange(6)}
    take = jax.jit(lambda index: cpu.part_of(batch, index, 3)["number"])
    parts = cpu.side_by_side(take, cpu.parts_in_use(batch, 3))
    assert [part.tolist() for part in parts] == numbers


def test_a_bfloat16_step_compiles_with_its_options_and_stays_near_float32(photos, unbroken):
    trained = train("pretrain", photos, dtype="bfloat16", data__eval="")
    np.testing.assert_allclose(losses(trained.records), losses(logged(unbroken)), rtol=0.1)
