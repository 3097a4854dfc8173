"""The front end of the weighted pooling pipeline: what it cuts, and how many codewords it has."""

import dataclasses
import math
from typing import Any

from hindsight_jax.errors import require, require_at_least, require_choice

MOST_CODES = 2**27  # of one image: half a gigabyte
MOST_PATCH_VALUES = 2**29  # of the sample that the codebook is learned from: two gigabytes


@dataclasses.dataclass(frozen=True, kw_only=True)
class CodebookSpec:
    """The defaults are those of Coates, Lee and Ng. docs/pooling.md explains each field."""

    codewords: int = 400
    patch_size: int = 6
    stride: int = 1
    image_height: int = 32
    image_width: int = 32
    contrast_epsilon: float = 10.0
    whitening_epsilon: float = 0.1
    sample_patches: int = 400_000
    kmeans_rounds: int = 50
    mirrored: bool = False
    both_signs: bool = False
    cell: int = 1
    cell_pooling: str = "max"

    def __post_init__(self) -> None:
        require_at_least(2, self, "model", "codewords", "patch_size")
        require_at_least(1, self, "model", "stride", "cell", "kmeans_rounds")
        require_at_least(self.patch_size, self, "model", "image_height", "image_width")
        require_at_least(self.codewords, self, "model", "sample_patches")
        require_choice("model.cell_pooling", self.cell_pooling, ("max", "mean"))
        require(
            min(self.contrast_epsilon, self.whitening_epsilon) > 0,
            "model.contrast_epsilon and model.whitening_epsilon must be above 0",
        )
        require(self.codewords <= 8192, f"model.codewords is at most 8,192: {self.codewords}")
        require(self.patch_size <= 32, f"model.patch_size is at most 32, not {self.patch_size}")
        require(
            not self.mirrored or self.codewords % 2 == 0,
            f"a mirrored codebook holds pairs, so codewords ({self.codewords}) must be even",
        )
        require(
            math.prod(self.positions) * max(self.code_width, self.patch_values) <= MOST_CODES,
            f"{self.codewords:,} codewords on {self.image_height} x {self.image_width} pixels are "
            f"over the limit of {MOST_CODES:,} codes an image: lower one, or raise model.stride",
        )
        require(
            self.sample_patches * self.patch_values <= MOST_PATCH_VALUES,
            f"model.sample_patches is at most {MOST_PATCH_VALUES // self.patch_values:,} "
            f"with patches of {self.patch_size} pixels a side",
        )

    @property
    def canvas(self) -> int:
        """The side of the square that the loader sends."""
        return max(self.image_height, self.image_width)

    @property
    def code_width(self) -> int:
        """Of one patch's code."""
        return self.codewords * (1 + self.both_signs)

    @property
    def patch_values(self) -> int:
        return 3 * self.patch_size**2

    @property
    def positions(self) -> tuple[int, int]:
        """Rows and columns of patches."""
        spare = self.image_height - self.patch_size, self.image_width - self.patch_size
        return spare[0] // self.stride + 1, spare[1] // self.stride + 1

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of cells, which is the shape of a pooling map."""
        rows, columns = self.positions
        return math.ceil(rows / self.cell), math.ceil(columns / self.cell)

    @property
    def node_count(self) -> int:
        return math.prod(self.grid)


_RECIPE = {"patch_size": 5, "mirrored": True, "cell": 4, "kmeans_rounds": 20}
CODEBOOK_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "base": _RECIPE | {"both_signs": True},
    "large": _RECIPE | {"codewords": 1600},
}
