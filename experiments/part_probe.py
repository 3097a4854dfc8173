"""Can a probe on two nodes tell whether one is part of the other?"""

import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.scoring import held_out_scenes, outputs
from experiments.sweep import Scores
from hindsight_jax.data.scene_source import Scenes
from hindsight_jax.models.boxes import iou
from hindsight_jax.models.model import Model
from hindsight_jax.tasks.task import Batch, Task

SCENES = "objects=6,min_scale=0.35,max_scale=0.5"
_COUNT, _TRAINED_ON = 3000, 2400


class Pairs(NamedTuple):
    """Each part with each whole, in the scenes that have several wholes."""

    scene: np.ndarray  # (n,)
    boxes: np.ndarray  # (n, 2, 4): the part's, then the whole's
    belongs: np.ndarray  # (n,)


@functools.cache
def pairs_in(source: Scenes) -> Pairs:
    rows = [
        (index, (part.box, whole.box), whole is owner)
        for index in range(len(source))
        for wholes in [source.scene(index, bare=True).objects]
        for owner, whole in itertools.product(wholes, wholes)
        for part in owner.parts
        if len(wholes) > 1
    ]
    return Pairs(*map(np.array, zip(*rows, strict=True)))


def nodes_for(boxes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each box, the cell of any level that overlaps it best."""
    return np.asarray(iou(*jax.device_put((boxes[..., None, :], cells)))).argmax(-1)


def _graph(task: Task, model: Model, batch: Batch) -> dict[str, jax.Array]:
    graph = task.encode(model, batch)
    return {"nodes": graph.nodes, "meta": graph.patches.meta, "cells": graph.patches.boxes}


def measure(task: Task, model: Model) -> Scores:
    source = held_out_scenes(f"count={_COUNT},{SCENES}")
    pairs, graphs = pairs_in(source), outputs(_graph, task, model, source)
    chosen = pairs.scene[:, None], nodes_for(pairs.boxes, graphs["cells"][0])
    places, nodes = graphs["meta"][chosen], graphs["nodes"][chosen]
    positions = np.c_[places[:, 0], places[:, 1], np.abs(places[:, 0] - places[:, 1])]
    vectors = np.c_[nodes[:, 0], nodes[:, 1], nodes[:, 0] * nodes[:, 1]]
    return {
        "positions": _probe(positions, pairs),
        "positions and nodes": _probe(np.c_[positions, vectors], pairs),
    }


def _probe(features: np.ndarray, pairs: Pairs) -> float:
    seen = pairs.scene < _TRAINED_ON
    network = MLPClassifier(
        (64,), alpha=0.1, early_stopping=True, n_iter_no_change=2, random_state=0
    )
    probe = make_pipeline(StandardScaler(), network).fit(features[seen], pairs.belongs[seen])
    return float(probe.score(features[~seen], pairs.belongs[~seen]))
