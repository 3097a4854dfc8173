"""What a run will cost, from shapes alone: nothing is compiled, and no device is needed."""

import dataclasses
import logging
import math
from typing import Any

from hindsight_jax.data.config import DataConfig
from hindsight_jax.errors import UserError, require, require_choice
from hindsight_jax.tasks.task import Labels, Task
from hindsight_jax.training import sharding
from hindsight_jax.training.accelerators import ACCELERATORS
from hindsight_jax.training.config import Config
from hindsight_jax.training.job import resolve_architecture
from hindsight_jax.training.memory import device_memory
from hindsight_jax.training.teaching import with_teacher

logger = logging.getLogger(__name__)

_IMAGENET_IMAGES, _IMAGENET_CLASSES = 1_281_167, 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster:
    devices: int
    accelerator: str
    hosts: int | None = None  # from the accelerator's usual machine
    utilisation: float = 0.4

    def __post_init__(self) -> None:
        require_choice("--accelerator", self.accelerator, ACCELERATORS)
        require(self.devices >= 1, f"--devices must be at least 1, not {self.devices}")
        require(
            self.hosts is None or (self.hosts >= 1 and self.devices % self.hosts == 0),
            f"--devices ({self.devices}) must divide by --hosts ({self.hosts})",
        )
        require(0 < self.utilisation <= 1, "--utilisation must be above 0 and at most 1")


def plan(config: Config, cluster: Cluster, images: int | None = None) -> dict[str, Any]:
    """Plain JSON. `images` is the size of the training data, which is then left unopened."""
    require(images is None or images >= 1, f"--images must be at least 1, not {images}")
    require(
        isinstance(config.task, Task),
        "plan sizes runs of the HindSight encoder. Weighted pooling needs no cluster: "
        "docs/pooling.md gives its time and memory",
    )
    accelerator = ACCELERATORS[cluster.accelerator]
    mesh = sharding.abstract_mesh(config.mesh, cluster.devices)
    sharding.check_batch(config.batch_size, config.accumulate, mesh)
    spec, _ = resolve_architecture(config)
    data = _survey(config, config.task.input_canvas(spec), images)
    dtype = "bfloat16" if config.dtype == "auto" else config.dtype
    skeleton = config.task.skeleton(spec, data.labels, dtype, config.remat)
    skeleton = with_teacher(skeleton, config.task, dtype)

    steps = config.step_count(data.images)
    phases = config.task.phases(steps)
    memories = [device_memory(config, skeleton, mesh, phase, data.input_size) for phase in phases]
    memory = max(memories, key=lambda parts: sum(parts.values()))
    forward = config.task.forward_flops(spec, data.labels)
    training = forward * sum(phase.steps * phase.passes for phase in phases) / steps
    speed = cluster.devices * accelerator.flops * cluster.utilisation / training
    hosts = cluster.hosts or math.ceil(cluster.devices / accelerator.per_host)
    # Hosts within one tensor-parallel group all read the same images.
    host_speed = speed / min(hosts, sharding.batch_shards(mesh))
    hours = steps * config.batch_size / speed / 3600
    sizes = {name: skeleton.shapes[name].size for name in skeleton.parameters}
    return {
        "parameters": sum(sizes.values()),
        "encoder_parameters": sum(n for name, n in sizes.items() if name.startswith("encoder.")),
        "nodes": spec.node_count,
        "forward_flops_per_image": forward,
        "training_flops_per_image": training,
        "dtype": dtype,
        "accelerator": cluster.accelerator,
        "devices": cluster.devices,
        "hosts": hosts,
        "mesh": dict(mesh.shape),
        "batch_size": config.batch_size,
        "images_per_device": config.micro_batch // sharding.batch_shards(mesh),
        "memory_parts": memory,
        "memory_per_device": sum(memory.values()),
        "usable_memory": round(accelerator.usable_memory),
        "fits": sum(memory.values()) <= accelerator.usable_memory,
        "data": data.origin,
        "images": data.images,
        "steps": steps,
        "utilisation": cluster.utilisation,
        "images_per_second": speed,
        "host_images_per_second": host_speed,
        "host_bytes_per_second": host_speed * 3 * data.input_size**2,
        "input_size": data.input_size,
        "hours": hours,
        "device_hours": hours * cluster.devices,
    }


@dataclasses.dataclass(frozen=True)
class _Data:
    images: int
    labels: Labels
    input_size: int
    origin: str


def _survey(config: Config, canvas: int, images: int | None) -> _Data:
    labelled = config.task.labelled
    origin = "--images"
    if images is None:
        try:
            splits = config.task.open_data(config.data, config.seed)
        except (UserError, OSError) as error:
            logger.warning("planning without the data: %s", error)
            images, origin = _IMAGENET_IMAGES, "assumed, as in ImageNet-1k; set --images"
        else:
            labels = config.task.labels(splits, None)
            origin = splits.train_spec
            if origin == DataConfig().train:
                origin += "; for your own, set --images or --config.data.train"
            return _Data(len(splits.train), labels, splits.input_size(canvas), origin)
    classes = tuple(map(str, range(_IMAGENET_CLASSES))) if labelled else ()
    return _Data(images, Labels(classes), canvas, origin)
