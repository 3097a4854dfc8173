"""The settings of the data and its augmentation."""

import dataclasses

from hindsight_jax.errors import require

MOST_STRETCH = 4 / 3  # of a random crop's sides


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """Where the examples come from and how they are loaded."""

    train: str = "scenes"
    eval: str = ""
    holdout: float = 0.1  # Share of `train` to evaluate on when there is no evaluation data.
    tfds_dir: str = ""
    images: str = ""  # The folder of the images that an annotation file names, if not beside it.
    workers: int = -1  # Decoding processes; 0 decodes in this process, -1 chooses.
    max_broken: float = 0.01  # Share of unreadable files past which training stops.

    def __post_init__(self) -> None:
        require(self.train, "data.train is empty: give a folder or another data source")
        require(
            self.workers >= -1,
            f"data.workers must be -1 (automatic), 0 or more, not {self.workers}",
        )
        for name in ("holdout", "max_broken"):
            value = getattr(self, name)
            require(0 <= value < 1, f"data.{name} must be at least 0 and below 1, not {value}")


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """What is done to training examples. The defaults do nothing."""

    crop_area: float = 1.0  # Least share of the area that a random resized crop keeps.
    flip: bool = False
    shift: float = 0.0  # Most share of the side that an image moves by, in whole pixels.
    randaugment_ops: int = 0
    randaugment_magnitude: float = 9.0  # Out of 30, as in torchvision.
    mixup: float = 0.0  # Alpha of the Beta distribution; 0 is off.
    cutmix: float = 0.0  # The same.
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        for name, holds, expected in [
            ("crop_area", 0 < self.crop_area <= 1, "above 0 and at most 1"),
            ("shift", 0 <= self.shift <= 0.5, "from 0 to 0.5"),
            ("randaugment_ops", 0 <= self.randaugment_ops <= 8, "from 0 to 8"),
            ("randaugment_magnitude", 0 <= self.randaugment_magnitude <= 30, "from 0 to 30"),
            ("mixup", 0 <= self.mixup <= 100, "from 0 to 100"),
            ("cutmix", 0 <= self.cutmix <= 100, "from 0 to 100"),
            ("label_smoothing", 0 <= self.label_smoothing < 1, "at least 0 and below 1"),
        ]:
            require(holds, f"augment.{name} must be {expected}, not {getattr(self, name)}")

    @property
    def changes_pixels(self) -> bool:
        others = self.flip, self.shift, self.randaugment_ops, self.mixup, self.cutmix
        return self.crop_area < 1 or any(others)
