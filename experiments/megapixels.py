"""Which way of cutting a megapixel image into 85 nodes finds a small thing in it?"""

import dataclasses
from typing import Any

import jax
import numpy as np

from experiments.needles import SIDE, Needles, needle_scene
from experiments.refinements import Refined
from experiments.report import Answer, dots, panels, table
from experiments.scoring import accuracy
from experiments.sweep import Scores, Sweep, Trial
from experiments.variants import model, task, vit
from hindsight_jax.data.scene_source import open_scenes
from hindsight_jax.models.boxes import share_inside
from hindsight_jax.models.model import Model
from hindsight_jax.patches.cutting import PATCH_FIELDS, Patches
from hindsight_jax.patches.layout import SCORES, Layout
from hindsight_jax.tasks.task import Batch, Task

TRAINING, HELD_OUT = range(3000), range(10_000, 10_500)
LAYOUTS = {
    "static grids": Layout(levels=4, patch_size=16),
    **{name: Layout(levels=7, patch_size=16, splits=21, score=name) for name in SCORES},
    "ViT": Layout(levels=1, patch_size=16, root_grid=8),
}
_NARROW = model(channels=16, width=64, heads=2, ffn_width=128) | task(places=False)
_CLEAR = 4  # pixels of the image to one of a patch, at most, for a whole to be recognisable


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPatches(Refined):
    def patches(self, model: Model, batch: Batch, canvases: jax.Array | None) -> Patches:
        if "patch_pixels" not in batch:  # a close-up
            return super().patches(model, batch, canvases)
        fields = {name: batch[f"patch_{name}"] for name in PATCH_FIELDS}
        return Patches(**fields | {"pixels": fields["pixels"] / 255})


def share_seen(source: Needles) -> float:
    """How much of the whole lies in the cells of the first level that shows it clearly."""
    cells, size = source.patches["boxes"], source.patches["pixels"].shape[2]
    clear = np.isclose(SIDE * (cells[..., 2] - cells[..., 0]), _CLEAR * size)
    wholes = np.array([needle_scene(seed).objects[0].box for seed in source.seeds])
    shares = share_inside(*jax.device_put((wholes[:, None], cells)))
    return float(np.sum(shares * clear, axis=1).mean())


def _from_scratch(layout: Layout, network: dict[str, Any]) -> Trial:
    layouts = tuple(LAYOUTS.values())
    held_out = Needles(HELD_OUT, layout, layouts)

    def measure(task: Task, model: Model) -> Scores:
        return {"accuracy": accuracy(task, model, held_out), "seen": share_seen(held_out)}

    changes = task(kind=OnPatches, strongest=True) | network | model(**dataclasses.asdict(layout))
    return Trial(Needles(TRAINING, layout, layouts), measure, 1.1, changes)


def _after_close_ups(layout: Layout, network: dict[str, Any]) -> Trial:
    """The same compute, a part of it spent on single objects in 32 pixels, as 2 x 2 patches."""
    trial = _from_scratch(layout, network)
    small = model(levels=2) if layout.levels > 1 else model(root_grid=2)
    close_ups = dataclasses.replace(
        trial.varied(small | model(splits=None, score="detail", area_levels=2)),
        data=open_scenes("scenes:size=32,min_scale=0.25,max_scale=1.0"),
        teraflops=0.4,
    )
    trial = dataclasses.replace(trial, teraflops=0.7, after=close_ups.varied({"batch_size": 128}))
    return trial.varied({"optimizer.learning_rate": 4e-3})


def trials() -> dict[str, Trial]:
    return {
        name: _after_close_ups(layout, vit() if name == "ViT" else _NARROW)
        for name, layout in LAYOUTS.items()
    } | {"detail, from scratch": _from_scratch(LAYOUTS["detail"], _NARROW)}


def study(sweep: Sweep) -> Answer:
    results = sweep(trials())
    figure, axes = panels(2)
    dots(axes[0], results, "accuracy", "Accuracy")
    dots(axes[1], results, "seen", "Share of the object seen clearly")
    return Answer([table(results)], figure)
