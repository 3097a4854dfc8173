"""Scenes whose classes come in pairs with the same parts, in another arrangement."""

import numpy as np

from experiments.scoring import held_out_scenes, probabilities
from experiments.sweep import Scores, Trial
from hindsight_jax.data.scene_source import open_scenes
from hindsight_jax.data.scene_wholes import TWINS
from hindsight_jax.data.scenes import CLASSES
from hindsight_jax.models.model import Model
from hindsight_jax.tasks.task import Task

OCCLUDERS = ("0", "2", "4", "8")


def twin_accuracy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """How often a class outscores its twin. Knowing the parts alone gives a half."""
    twins = np.full(len(CLASSES), -1)
    for pair in TWINS:
        numbers = [CLASSES.index(name) for name in pair]
        twins[numbers] = numbers[::-1]
    (rows,) = np.nonzero(twins[labels] >= 0)
    own, twin = (probabilities[rows, classes[rows]] for classes in (labels, twins[labels]))
    return float(np.mean(own > twin))


def measure(task: Task, model: Model) -> Scores:
    """The twins, and then all ten classes behind each count of occluders."""
    scores: Scores = {}
    for count in OCCLUDERS:
        source = held_out_scenes(f"count=1000,occluders={count}")
        guesses, labels = probabilities(task, model, source), source.labels()
        scores.setdefault("twins", twin_accuracy(guesses, labels))
        scores[count] = float(np.mean(guesses.argmax(1) == labels))
    return scores


def trial() -> Trial:
    return Trial(open_scenes("scenes"), measure, 0.4, {"augment.shift": 0.0})
