"""The encoder's architecture."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from hindsight_jax.errors import require, require_at_least, require_choice
from hindsight_jax.patches.layout import Layout

_CHOICES = {
    "extractor": ("cnn", "linear"),
    "routing": ("all", "own_level"),
    "encoding": ("trainable", "periodic", "trainable_periodic"),
    "norm": ("pre", "post"),
    "activation": ("relu", "gelu", "swiglu"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSpec(Layout):
    """A layout, and the network that reads it. docs/config.md explains each field."""

    width: int
    depth: int
    heads: int
    ffn_width: int
    extractors: int
    channels: int
    aggregator_width: int
    extractor: str = "cnn"
    shared_stem: bool = False
    whiten: bool = False
    dense_layers: int = 1
    routing: str = "all"
    query_every: int = 1
    query_per_layer: bool = False
    encoding: str = "trainable_periodic"
    frequency_base: float = 30.0
    spread_frequencies: bool = True
    norm: str = "pre"
    norm_epsilon: float = 1e-6
    activation: str = "gelu"
    class_token: bool = False
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.25, 0.25, 0.25)
    position_table: int = 0
    zoom_positions: bool = True
    layer_scale: bool = False
    additions: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = "width", "heads", "ffn_width", "extractors", "channels", "aggregator_width"
        require_at_least(1, self, "model", *sizes, "frequency_base")
        require_at_least(0, self, "model", "depth", "query_every", "position_table")
        for field, choices in _CHOICES.items():
            require_choice(f"model.{field}", getattr(self, field), choices)
        require(
            self.width % 8 == 0 and self.width % self.heads == 0,
            f"model.width ({self.width}) must divide by 8 and by model.heads ({self.heads})",
        )
        require(
            self.additions or self.is_vit,
            "model.additions=False leaves a plain ViT, so it needs public weights as the init",
        )
        require(self.dense_layers in (1, 2), "model.dense_layers must be 1 or 2")
        require(self.norm_epsilon > 0, "model.norm_epsilon must be above 0")
        require(
            self.extractor == "linear" or not self.additions or 4 <= self.patch_size <= 128,
            f"model.patch_size must be from 4 to 128 for CNN extractors, not {self.patch_size}",
        )
        require(
            len(self.pixel_mean) == len(self.pixel_std) == 3 and min(self.pixel_std) > 0,
            "model.pixel_mean and model.pixel_std take three numbers each, the latter above 0",
        )

    @property
    def is_vit(self) -> bool:
        """Whether nodes begin as a ViT's do, with extractors, areas and queries as additions."""
        return self.position_table > 0

    @property
    def aggregates(self) -> bool:
        """Whether a patch has several feature vectors to choose between."""
        return self.additions and self.routing == "all" and self.extractors > 1

    @property
    def querying_layers(self) -> range:
        """Every i-th graph layer, counted from 0 here."""
        if not self.additions or self.routing != "all" or not self.query_every:
            return range(0)
        return range(self.query_every - 1, self.depth, self.query_every)


def changed_fields(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A stored spec's fields with changes. A plain ViT's grid stays the finest of several levels.

    Were it the root, five levels of a 16 x 16 grid would be 87,296 nodes and not 341. A budget of
    splits alone gets the tree that keeps most accuracy: two levels, and only their leaves.
    """
    fields = {**stored, **changes}
    if stored.get("position_table") and stored["levels"] == 1:
        if changes.get("splits") is not None and "levels" not in changes:
            fields |= {"levels": 2, "parents": changes.get("parents", False)}
        if "root_grid" not in changes and fields["levels"] > 1:
            fields["root_grid"] = max(
                1, math.ceil(stored["root_grid"] * 2.0 ** (1 - fields["levels"]))
            )
    return fields
