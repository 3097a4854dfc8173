"""The masks of section 6, and the patches that they leave to reconstruct."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hindsight_jax.errors import require
from hindsight_jax.patches import cells
from hindsight_jax.patches.cutting import Patches
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.pyramid import all_patches, build_pyramid, tiles

FILL = 0.5


class Targets(NamedTuple):
    """Wholly masked patches of one image, padding last."""

    pixels: jax.Array  # (T, H, H, 3)
    meta: jax.Array  # (T, 3)
    boxes: jax.Array  # (T, 4)
    level: jax.Array  # (T,)
    valid: jax.Array  # (T,)


@dataclasses.dataclass(frozen=True)
class Masking:
    """Hides `ratio` of the cells of one random level. A mask is a grid of the finest cells."""

    layout: Layout
    ratio: float

    def __post_init__(self) -> None:
        require(self.hidden_cells, "masking needs model.levels or model.root_grid above 1")

    @property
    def hidden_cells(self) -> dict[int, int]:
        """For each level that can be drawn, how many of its cells are hidden."""
        totals = {n: self.layout.side(n) ** 2 for n in range(1, self.layout.levels + 1)}
        return {
            level: min(max(round(self.ratio * total), 1), total - 1)
            for level, total in totals.items()
            if total > 1
        }

    @property
    def fewest_blanks(self) -> int:
        """How many nodes every mask is sure to hide wholly. A quadtree may avoid them all."""
        if self.layout.splits is not None:
            return 0
        return min(
            sum(count * 4 ** (kept - level) for kept in self.layout.kept_levels if kept >= level)
            for level, count in self.hidden_cells.items()
        )

    @property
    def fewest_finest_blanks(self) -> int:
        """How many of those are sure to be of the finest level, and so nobody's parent."""
        if self.layout.splits is not None:
            return 0
        return min(count * 4 ** (self.layout.levels - n) for n, count in self.hidden_cells.items())

    @property
    def target_count(self) -> int:
        """Room for every hidden patch or, in a quadtree, for the hidden share of its budget."""
        layout = self.layout
        share = max(count / layout.side(n) ** 2 for n, count in self.hidden_cells.items())
        most = sum(int(share * layout.side(n) ** 2 + 1e-6) for n in layout.kept_levels)
        return min(most, math.ceil(share * layout.node_count))

    def draw(self, key: jax.Array) -> jax.Array:
        """(side, side), True where hidden."""
        level_key, cell_key = jax.random.split(key)
        choices = jnp.array(list(self.hidden_cells.items()))
        level, count = choices[jax.random.randint(level_key, (), 0, len(choices))]
        finest, shift = self.layout.side(self.layout.levels), self.layout.levels - level
        side = finest >> shift
        # One shuffle of fixed length serves whichever level was drawn.
        noise = jax.random.uniform(cell_key, (finest**2,))
        rank = jnp.argsort(jnp.argsort(jnp.where(jnp.arange(finest**2) < side**2, noise, 2)))
        coarse = jnp.arange(finest) >> shift
        return rank[coarse[:, None] * side + coarse] < count

    def hide(self, canvas: jax.Array, mask: jax.Array) -> jax.Array:
        side, size = len(mask), self.layout.patch_size
        grid = canvas.reshape(side, size, side, size * 3)
        return jnp.where(mask[:, None, :, None], FILL, grid).reshape(canvas.shape)

    def blanks(self, mask: jax.Array) -> jax.Array:
        """(cells,): which cells of the static grids are wholly hidden."""
        sides = map(self.layout.side, self.layout.kept_levels)
        return jnp.concatenate([tiles(mask, side).all((1, 2)) for side in sides])

    def blank_nodes(self, mask: jax.Array, patches: Patches) -> jax.Array:
        """(P,): the same for the nodes that the layout cut."""
        if self.layout.splits is None:
            return self.blanks(mask)
        return self.blanks(mask)[cells.numbers(self.layout, patches.level, patches.boxes)]

    def targets(
        self, key: jax.Array, canvas: jax.Array, mask: jax.Array, aspect: jax.Array | float
    ) -> Targets:
        """Taken from the static grids, since a quadtree barely splits what it cannot see."""
        blanks = self.blanks(mask)
        order = jnp.where(blanks, jax.random.uniform(key, blanks.shape), 2)
        numbers = jnp.argsort(order)[: self.target_count]
        located = cells.locate(self.layout, numbers)
        return Targets(
            pixels=all_patches(self.layout, build_pyramid(self.layout, canvas))[numbers],
            meta=cells.meta(self.layout, located, aspect),
            boxes=cells.boxes(located),
            level=located.level,
            valid=blanks[numbers],
        )


def drop_blanks(patches: Patches, blank: jax.Array, count: int) -> tuple[Patches, jax.Array]:
    """One image's patches and their `blank` flags, without the last `count` blanks."""
    kept = jnp.sort(jnp.argsort(blank)[: len(blank) - count])
    return jax.tree.map(lambda values: values[kept], (patches, blank))
