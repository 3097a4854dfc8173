"""What the studies compare with `tiny`, as overrides."""

from typing import Any


def model(**fields: Any) -> dict[str, Any]:
    return {f"model.{name}": value for name, value in fields.items()}


def task(**fields: Any) -> dict[str, Any]:
    return {f"task.{name}": value for name, value in fields.items()}


def vit(canvas: int = 32) -> dict[str, Any]:
    """The ViT that did best in short runs on CIFAR-10: 64 patches, 3 layers of width 64."""
    layout = model(levels=1, root_grid=8, patch_size=canvas // 8, splits=None)
    embedding = model(extractor="linear", extractors=1, query_every=0)
    return layout | embedding | model(width=64, depth=3, heads=2, ffn_width=128)


FINEST = model(first_level=3)
