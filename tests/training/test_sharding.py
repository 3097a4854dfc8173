import dataclasses
import math
import re

import jax
import pytest

from hindsight_jax.errors import UserError
from hindsight_jax.models import convolutions, extractors
from hindsight_jax.tasks.task import Labels, Phase
from hindsight_jax.training import sharding
from hindsight_jax.training.config import MeshConfig
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.job import resolve_architecture
from hindsight_jax.training.lowering import trace_step
from hindsight_jax.training.step import TrainStep
from tests.support import micro_config

COLLECTIVE = re.compile(
    r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-[a-z]+)(-start)?\("
)


def skeleton_of(config, dtype="float32"):
    spec, _ = resolve_architecture(config)
    return spec, config.task.skeleton(spec, Labels(("a", "b", "c")), dtype, config.remat)


@pytest.mark.parametrize(
    ("name", "convolve", "changes"),
    [
        (
            "pretrain",
            convolutions.convolve_stack,
            {"task__wholes": 1, "task__parts": 1, "task__group": 2},
        ),
        (
            "finetune",
            convolutions.convolve_on_accelerator,
            {"augment__mixup": 0.8, "augment__cutmix": 1.0, "model__splits": 3},
        ),
    ],
    ids=["pretrain", "mixing on quadtrees with the accelerators' convolutions"],
)
def test_only_weights_and_totals_move_between_data_parallel_devices(
    photos, monkeypatch, name, convolve, changes
):
    """Nothing but the batch has a size that divides by 37."""
    monkeypatch.setattr(extractors, "convolve_stack", convolve)
    config = micro_config(name, photos, batch_size=8 * 74, mesh__fsdp=4, **changes)
    (spec, skeleton), mesh = skeleton_of(config), sharding.build_mesh(config.mesh)
    text = trace_step(config, skeleton, mesh, spec.canvas).lower().compile().as_text()
    moved = [
        (kind, [int(size) for size in re.findall(r"\d+", shape)])
        for shapes, kind, _ in COLLECTIVE.findall(text)
        for shape in re.findall(r"\[([\d,]*)\]", shapes)
    ]
    assert {kind for kind, _ in moved} >= {"all-reduce", "all-gather"}
    assert [(kind, shape) for kind, shape in moved if math.prod(shape) % 37 == 0] == []
    weights = sum(weight.size for weight in skeleton.shapes.values())
    assert sum(math.prod(shape) for _, shape in moved) < 4 * weights


def test_fully_sharded_state_falls_in_proportion():
    config = load_config("pretrain:base", {"optimizer.average": 0.999, "model.depth": 3})
    _, skeleton = skeleton_of(config)

    def held(devices):
        mesh = sharding.abstract_mesh(MeshConfig(fsdp=-1), devices)
        state = TrainStep(config, skeleton, mesh, Phase(1)).abstract_state
        return sum(math.prod(x.sharding.shard_shape(x.shape)) for x in jax.tree.leaves(state))

    whole = held(1)
    assert held(8) == pytest.approx(whole / 8, rel=0.02)
    # Vectors, and the few small kernels that do not divide, stay whole on every device.
    assert held(64) == pytest.approx(whole / 64, rel=0.15)


def test_tensor_parallelism_splits_every_large_matrix_of_a_layer():
    _, skeleton = skeleton_of(load_config("pretrain:base", {"model.depth": 3}))
    placed = sharding.with_shardings(
        sharding.abstract_mesh(MeshConfig(tensor=4), 4), skeleton.shapes
    )
    kernels = [x for name, x in placed.items() if ".layers." in name and name.endswith("kernel")]
    assert {x.size // math.prod(x.sharding.shard_shape(x.shape)) for x in kernels} == {4}


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("base", {"mesh.fsdp": -1}), ("large", {"mesh.fsdp": 16, "mesh.tensor": 4})],
)
def test_pretraining_lowers_for_tpu_and_cuda_on_256_devices(preset, changes):
    config = load_config(f"pretrain:{preset}", changes)
    spec, skeleton = skeleton_of(config, "bfloat16")
    traced = trace_step(config, skeleton, sharding.abstract_mesh(config.mesh, 256), spec.canvas)
    for platform in ("tpu", "cuda"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "mhlo.num_partitions = 256" in text
        assert "stablehlo.convolution" in text and "callback" not in text


@dataclasses.dataclass(frozen=True)
class Gpu:
    id: int
    slice_index: int
    process_index: int
    platform: str = "gpu"
    device_kind: str = "NVIDIA H100"


@pytest.mark.parametrize(
    ("config", "slices_in_a_data_row"),
    [(MeshConfig(fsdp=4, tensor=2), 1), (MeshConfig(fsdp=-1, tensor=4), 4)],
)
def test_slow_links_between_slices_never_carry_the_tensor_axis(config, slices_in_a_data_row):
    grid = sharding.build_mesh(config, [Gpu(i, i // 8, i) for i in range(32)]).devices
    for row in grid:
        assert len({device.slice_index for device in row.flat}) == slices_in_a_data_row
        assert all(len({device.slice_index for device in group}) == 1 for group in row)


def test_a_mesh_or_a_batch_that_does_not_divide_is_refused():
    with pytest.raises(UserError, match=r"devices \(8\) must divide by .*\(3 x 1\)"):
        sharding.build_mesh(MeshConfig(fsdp=3))
    with pytest.raises(UserError, match=r"batch_size \(24\) .* 8 devices .* accumulate \(2\)"):
        sharding.check_batch(24, 2, sharding.build_mesh(MeshConfig()))
