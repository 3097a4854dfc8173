"""One job, described so that any contender can do it. NumPy alone: PyTorch's side imports this."""

import dataclasses
import math
import zlib
from typing import Any, NamedTuple, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]
FILL = 0.5


@dataclasses.dataclass(frozen=True)
class Case:
    work: str  # pretrain, finetune or infer; `ours` also times parts of these
    batch: int
    dtype: str
    config: str  # NAME:PRESET
    overrides: dict[str, Any]
    # What the config resolves to, for the peers.
    model: dict[str, Any]
    task: dict[str, Any]
    optimizer: dict[str, Any]
    label_smoothing: float
    classes: int
    target_count: int
    pools: list[bool]  # whether a max-pool follows each convolution
    stem: int  # how many of the first convolutions the extractors share
    whitening: list[list[float]]  # a matrix that multiplies the first kernel, or nothing
    shapes: dict[str, list[int]]  # of the weights
    flops: int  # of one call, in the plain model

    def weight(self, name: str) -> np.ndarray:
        """Made when asked for, so that no spare copy counts in a contender's memory."""
        shape, kind = self.shapes[name], name.rpartition(".")[2]
        if kind in ("feature_mean", "feature_scale"):
            return np.full(shape, kind == "feature_scale", np.float32)
        random = np.random.default_rng(zlib.crc32(name.encode()))
        noise = 2 * random.random(shape, np.float32) - 1
        if kind != "kernel":
            return 0.1 * noise + np.float32(kind == "scale")
        fan_in = math.prod(shape[1:-1] if ".extractors." in name else shape[:-1])
        if self.whitening and name.endswith(".convolutions.0.kernel"):
            noise /= 4  # these images are far noisier than photos
        return noise * math.sqrt((6 if ".convolutions." in name else 3) / fan_in)

    def examples(self) -> Arrays:
        """Noise at every scale, of a strength that varies by place, so that quadtrees differ."""
        random, size = np.random.default_rng(0), self.model["patch_size"]
        side = size << (self.model["levels"] - 1)
        images = np.empty((self.batch, side, side, 3), np.uint8)
        for image in images:
            field, strength = np.full((1, 1, 3), 128, np.float32), np.ones((1, 1, 1), np.float32)
            while len(field) < side // size:
                field, strength = _enlarge(field, 2), _enlarge(strength, 2)
                strength *= 0.5 + random.random(strength.shape, np.float32)
                field += 60 * strength * (random.random(field.shape, np.float32) - 0.5)
            for row, (colours, spreads) in enumerate(zip(field, strength, strict=True)):
                grain = random.random((size, side, 3), np.float32) - 0.5
                band = colours.repeat(size, 0) + 80 * spreads.repeat(size, 0) * grain
                image[row * size : (row + 1) * size] = band.clip(0, 255)
        return {
            "image": images,
            "aspect": np.resize(np.array([1.5, 0.75, 1], np.float32), self.batch),
            "label": random.integers(self.classes, size=self.batch, dtype=np.int32),
        }


def _enlarge(grid: np.ndarray, factor: int) -> np.ndarray:
    return grid.repeat(factor, 0).repeat(factor, 1)


class Runner(Protocol):
    """What the class `Contender(case, form)` of each contender offers."""

    def run(self, draw: Arrays | None = None) -> None:
        """Start one call. `draw` replaces the random `mask`, and each cell's target `priority`."""

    def outputs(self) -> Arrays:
        """Wait for the last call: its `loss` and `gradient_norm`, or its `probabilities`."""

    def state(self) -> tuple[Arrays, Arrays]:
        """The weights and Adam's first moments, by the names in `Case.shapes`."""


class CellTable(NamedTuple):
    """Every cell of the static grids, by level and then row by row."""

    level: np.ndarray  # (cells,), from 0
    meta: np.ndarray  # (cells, 3): x, y and A in a square image
    children: np.ndarray  # (cells above the last level, 4)


def cell_table(levels: int, area_levels: int) -> CellTable:
    cells = [(n, row, column) for n in range(levels) for row, column in np.ndindex(2**n, 2**n)]
    number = {cell: index for index, cell in enumerate(cells)}
    meta = [
        ((2 * column + 1) / 2**n - 1, (2 * row + 1) / 2**n - 1, 1 - 2 * n / area_levels)
        for n, row, column in cells
    ]
    children = [
        [number[n + 1, 2 * row + down, 2 * column + right] for down, right in np.ndindex(2, 2)]
        for n, row, column in cells
        if n + 1 < levels
    ]
    return CellTable(np.array(cells)[:, 0], np.array(meta, np.float32), np.array(children))


def frequencies(model: dict[str, Any], width: int) -> np.ndarray:
    """(3, width / 2): section 4.4's factor on x, y and A in each angle."""
    table, start = np.zeros((3, width // 2), np.float32), 0
    for variable, share in enumerate((width // 4, width // 4, width // 2)):
        for i in range(share // 2):
            exponent = 2 * i / share if model["spread_frequencies"] else i / width
            table[variable, start + i] = model["frequency_base"] ** exponent
        start += share // 2
    return table


def check_peers_cover(case: Case) -> None:
    fixed = {
        "root_grid": 1,
        "first_level": 1,
        "parents": True,
        "extractor": "cnn",
        "routing": "all",
        "query_per_layer": False,
        "encoding": "trainable_periodic",
        "class_token": False,
        "readout": "level_mean",
        "name": "adamw",
    }
    given = case.model | case.task | case.optimizer
    others = [f"{name}={given[name]}" for name, value in fixed.items() if given[name] != value]
    others += [name for name in ("drop_masked", "histograms", "wholes", "parts") if given.get(name)]
    if given["score"] not in ("deviation", "detail"):
        others.append(f"score={given['score']}")
    if others:
        raise ValueError(f"the peers do not implement {', '.join(others)}")
