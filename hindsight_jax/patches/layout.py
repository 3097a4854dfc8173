"""Which cells an image is cut into."""

import dataclasses
from collections.abc import Callable
from typing import Any

from hindsight_jax.errors import require, require_at_least, require_choice

SCORES = ("detail", "deviation", "summed", "peak")
MAX_CANVAS = 16_384
MAX_NODES = 65_536

# A name from SCORES, or a JAX function from a patch's canvas pixels (h, w, 3) to one number.
Score = str | Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Static grids (`splits=None`) or a quadtree. Levels count from 1, the coarsest.

    Cells are numbered by level, then row by row, from the first level kept.
    """

    levels: int
    patch_size: int
    root_grid: int = 1
    first_level: int = 1
    splits: int | None = None
    score: Score = "detail"
    parents: bool = True  # whether a quadtree's split cells stay nodes
    # The k in A = 1 + 2 log4(area) / k. It stays with the weights when levels are added.
    area_levels: int | None = None

    def __post_init__(self) -> None:
        if self.area_levels is None:
            object.__setattr__(self, "area_levels", self.levels)
        sizes = "levels", "patch_size", "root_grid", "first_level", "area_levels"
        require_at_least(1, self, "model", *sizes)
        require_at_least(0, self, "model", "splits")
        if not callable(self.score):
            require_choice("model.score", self.score, SCORES)
        require(
            self.first_level <= self.levels,
            f"model.first_level ({self.first_level}) is past model.levels ({self.levels})",
        )
        require(
            self.levels <= MAX_CANVAS.bit_length() and self.canvas <= MAX_CANVAS,
            f"model.levels={self.levels} with model.patch_size={self.patch_size} needs a canvas "
            f"of more than {MAX_CANVAS} pixels a side, which is the limit",
        )
        require(
            self.node_count <= MAX_NODES,
            f"this layout has {self.node_count} nodes and the limit is {MAX_NODES}: "
            "lower model.levels, or give a quadtree's budget in model.splits",
        )

    def side(self, level: int) -> int:
        """Cells along one edge of a level's grid."""
        return self.root_grid * 2 ** (level - 1)

    def start(self, level: int) -> int:
        """The number of a level's first cell, which is also the count of the cells before it."""
        return sum(self.side(coarser) ** 2 for coarser in range(self.first_level, level))

    @property
    def kept_levels(self) -> range:
        return range(self.first_level, self.levels + 1)

    @property
    def canvas(self) -> int:
        return self.side(self.levels) * self.patch_size

    @property
    def root_count(self) -> int:
        return self.side(self.first_level) ** 2

    @property
    def cell_count(self) -> int:
        return self.start(self.levels + 1)

    @property
    def node_count(self) -> int:
        if self.splits is None:
            return self.cell_count
        if self.parents:
            return self.root_count + 4 * self.splits
        return self.root_count + 3 * min(self.splits, self.start(self.levels))

    @property
    def padded(self) -> bool:
        """Only a quadtree whose budget is more than all the cells has nodes that are not valid."""
        return self.node_count > self.cell_count
