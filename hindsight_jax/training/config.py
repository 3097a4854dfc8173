"""Every setting of a run, checked. docs/config.md explains each field."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from hindsight_jax.data.config import Augmentation, DataConfig
from hindsight_jax.errors import require, require_at_least, require_choice
from hindsight_jax.tasks.task import BaseTask
from hindsight_jax.training.accelerators import DTYPES


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    name: str = "adamw"
    learning_rate: float = 1e-3
    scaling: str = "none"
    reference_batch: int = 256
    schedule: str = "cosine"
    warmup: float = 0.05
    weight_decay: float = 0.05
    clip_norm: float = 1.0
    b1: float = 0.9
    b2: float = 0.95
    layer_decay: float = 1.0
    average: float = 0.0
    public_rate: float = 1e-5
    additions_rate: float = 3e-4

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ("adamw", "lamb", "muon", "sgd"))
        require_choice("optimizer.schedule", self.schedule, ("cosine", "linear", "constant"))
        require_choice("optimizer.scaling", self.scaling, ("none", "linear", "sqrt"))
        require_at_least(0, self, "optimizer", "learning_rate", "public_rate", "additions_rate")
        require_at_least(0, self, "optimizer", "weight_decay", "clip_norm")
        require_at_least(1, self, "optimizer", "reference_batch")
        for field in ("warmup", "b1", "b2", "average"):
            value = getattr(self, field)
            require(0 <= value < 1, f"optimizer.{field} must be from 0 to below 1, not {value}")
        require(0 < self.layer_decay <= 1, "optimizer.layer_decay must be above 0 and at most 1")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    """The devices that these two leave over form the data-parallel axis."""

    fsdp: int = 1  # -1 takes all that `tensor` leaves
    tensor: int = 1

    def __post_init__(self) -> None:
        require(self.fsdp >= 1 or self.fsdp == -1, "mesh.fsdp must be at least 1, or -1 for all")
        require_at_least(1, self, "mesh", "tensor")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    every: int = 1000
    keep: int = 2
    keep_every: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, self, "checkpoint", "every", "keep")
        require_at_least(0, self, "checkpoint", "keep_every")

    def is_due(self, step: int) -> bool:
        return step % self.every == 0 or self.is_milestone(step)

    def is_milestone(self, step: int) -> bool:
        return self.keep_every > 0 and step % self.keep_every == 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewindConfig:
    """Start this run from a step of another, leaving out the `skip` batches that came next."""

    run: str = ""
    step: int | str = "latest"
    skip: int = 0

    def __post_init__(self) -> None:
        require_at_least(0, self, "rewind", "skip")
        require(
            self.run or (self.step, self.skip) == ("latest", 0),
            "rewind.step and rewind.skip need rewind.run, the run to go back into; "
            "give a new --workdir with it",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProfileConfig:
    start: int = 10
    steps: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, self, "profile", "start")
        require_at_least(0, self, "profile", "steps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: BaseTask
    preset: str = "tiny"
    # The spec's fields that differ from `init`'s architecture or, without one, the preset's.
    model: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    init: str = ""
    init_step: int | str = "latest"
    steps: int | None = None
    epochs: float | None = None
    batch_size: int = 128
    accumulate: int = 1
    seed: int = 0
    dtype: str = "auto"
    remat: bool = False
    log_every: int = 50
    eval_every: int = 0
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    augment: Augmentation = dataclasses.field(default_factory=Augmentation)
    optimizer: OptimizerConfig = OptimizerConfig()
    mesh: MeshConfig = MeshConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    rewind: RewindConfig = RewindConfig()
    profile: ProfileConfig = ProfileConfig()

    def __post_init__(self) -> None:
        require_choice("preset", self.preset, self.task.presets)
        require_choice("dtype", self.dtype, DTYPES)
        require_at_least(1, self, "", "steps", "batch_size", "accumulate", "log_every")
        require_at_least(0, self, "", "eval_every")
        require(0 <= self.seed < 2**32, f"seed must be from 0 to 2**32 - 1, not {self.seed}")
        require(
            (self.steps is None) != (self.epochs is None),
            f"set one of steps ({self.steps}) and epochs ({self.epochs}), and the other to None",
        )
        require(self.epochs is None or self.epochs > 0, "epochs must be above 0")
        require(self.init or self.init_step == "latest", "init_step is set but init is not")
        require(
            self.batch_size % self.accumulate == 0,
            f"batch_size ({self.batch_size}) must divide by accumulate ({self.accumulate})",
        )
        self.task.check_batch(self.batch_size, self.micro_batch)
        mixes = self.augment.mixup or self.augment.cutmix
        require(
            not mixes or self.accumulate == 1 or self.micro_batch % 2 == 0,
            f"mixing pairs examples, so batch_size / accumulate ({self.micro_batch}) must be even",
        )

    @property
    def micro_batch(self) -> int:
        """The global count of examples in one forward pass."""
        return self.batch_size // self.accumulate

    def step_count(self, examples: int) -> int:
        return self.steps or max(1, round((self.epochs or 0) * examples / self.batch_size))
