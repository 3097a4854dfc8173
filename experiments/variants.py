"""What the studies compare with `tiny`, as overrides."""

from typing import Any

from hindsight_jax.configs.cifar10 import VIT


def model(**fields: Any) -> dict[str, Any]:
    return {f"model.{name}": value for name, value in fields.items()}


def task(**fields: Any) -> dict[str, Any]:
    return {f"task.{name}": value for name, value in fields.items()}


def vit(canvas: int = 32) -> dict[str, Any]:
    """The ViT that did best in short runs on CIFAR-10: 64 patches, 3 layers of width 64."""
    return model(**VIT) | model(patch_size=canvas // 8, width=64, heads=2, ffn_width=128)


FINEST = model(first_level=3)
