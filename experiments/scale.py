"""Does a model trained on objects of one size know them at others?"""

import numpy as np

from experiments.refinements import Refined
from experiments.report import Answer, curves, panels, table
from experiments.scoring import accuracy, held_out_scenes
from experiments.sweep import Scores, Sweep, Trial
from experiments.variants import model, task, vit
from hindsight_jax.data.scene_source import open_scenes
from hindsight_jax.data.scenes import CLASSES
from hindsight_jax.models.model import Model
from hindsight_jax.tasks.task import Task

CANVAS, TRAINED_SIZE = 128, 0.25
FACTORS = {"1/4": 0.25, "1/2": 0.5, "1": 1, "2": 2, "4": 4}
# Static grids down to these pixels are 341 nodes, and would see too few images to learn.
_QUADTREE = model(levels=5, splits=10, score="detail")
VARIANTS = {
    "ViT": vit(CANVAS),
    "quadtree": _QUADTREE,
    "quadtree, refined": _QUADTREE | task(kind=Refined, places=False, window=2),
}


def _objects_of(size: float) -> str:
    """Without clutter, whose size would not change with the object's."""
    return f"size={CANVAS},clutter=0,min_scale={size},max_scale={size}"


def measure(task: Task, model: Model) -> Scores:
    scores = {
        name: accuracy(task, model, held_out_scenes(f"count=500,{_objects_of(f * TRAINED_SIZE)}"))
        for name, f in FACTORS.items()
    }
    return scores | {"lost": scores["1"] - np.mean([x for n, x in scores.items() if n != "1"])}


def trials() -> dict[str, Trial]:
    data = open_scenes(f"scenes:{_objects_of(TRAINED_SIZE)}")
    trial = Trial(data, measure, 1.0, {"augment.shift": 0.0})
    return {name: trial.varied(changes) for name, changes in VARIANTS.items()}


def study(sweep: Sweep) -> Answer:
    results = sweep(trials())
    for row in results.values():  # a model that has learned less has less to lose
        row["share lost"] = list(np.divide(row["lost"], np.subtract(row["1"], 1 / len(CLASSES))))
    figure, (axes,) = panels(1)
    curves(axes, results, list(FACTORS), "size, against that of training", "Accuracy")
    return Answer([table(results)], figure)
