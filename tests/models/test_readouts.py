import json
import re

import jax
import numpy as np
import pytest
from scipy import ndimage

import hindsight_jax as hs
from hindsight_jax.models.readouts import graph_pooling
from tests.support import train


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    """A probe on a padded quadtree, whose maps learn from remembered nodes."""
    run = tmp_path_factory.mktemp("readout")
    changes = {"task__readout": "pooling", "task__readout_maps": 2, "model__splits": 6}
    changes |= {
        "model__depth": 0,
        "model__extractor": "linear",
        "data__eval": "",
        "data__holdout": 0,
    }
    train("probe", photos, run, augment__flip=False, augment__crop_area=1.0, steps=20, **changes)
    return run


@pytest.fixture(scope="module")
def model(run):
    return hs.load(run, devices=jax.devices()[:1])


def test_the_maps_learn(model):
    moved = model.weights["head.readout.maps"] - np.asarray(graph_pooling(2).maps[...])
    assert np.abs(moved).max() > 0.01


@pytest.mark.parametrize("layout", [{}, {"levels": 4, "splits": None}])
def test_nodes_are_pooled_by_position_and_level(run, model, photos, layout):
    model = hs.load(run, devices=jax.devices()[:1], **layout) if layout else model
    graph = model.graph(photos / "val/red/02.png")
    valid, maps = graph.patches.valid, np.asarray(model.weights["head.readout.maps"])
    level, boxes = graph.patches.level[valid], graph.patches.boxes[valid]
    points = [4 * (level - 1) / 3, 7 * boxes[:, 1::2].mean(1), 7 * boxes[:, ::2].mean(1)]
    weights = np.exp([ndimage.map_coordinates(m, points, order=1, mode="nearest") for m in maps])
    weights /= np.bincount(level)[level]
    weights /= weights.sum(1, keepdims=True)
    np.testing.assert_allclose(graph.pooling_weights[:, valid], weights, atol=1e-5)
    assert not graph.pooling_weights[:, ~valid].any()
    np.testing.assert_allclose(graph.embedding, (weights @ graph.nodes[valid]).ravel(), atol=1e-4)
    bias, best = np.asarray(model.weights["head.logits.bias"]), graph.probabilities.argmax()
    logits = np.log(graph.probabilities) - bias
    assert graph.class_shares.sum() == pytest.approx(logits[best] - logits.mean(), abs=1e-3)


def test_embed_and_the_backbone_use_the_learned_maps(model, photos):
    photo = photos / "val/red/02.png"
    expected = model.graph(photo).embedding[None]
    np.testing.assert_allclose(model.embed([photo]), expected, atol=1e-5)
    found = jax.jit(model.apply)(model.params, *model.prepare([photo]))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert model.backbone().width == 32


def test_show_draws_the_maps(model, photos, tmp_path):
    photo = photos / "val/red/02.png"
    model.show(photo, tmp_path / "page.html")
    data = re.search(r'id="data">(.*?)</script>', (tmp_path / "page.html").read_text())[1]
    strengths, weights = np.array(json.loads(data)["maps"]), model.graph(photo).pooling_weights
    assert strengths.shape == (2, 21)
    np.testing.assert_equal(strengths[:, 5:].argmax(1), weights[:, 5:21].argmax(1))
    model.show(photo, tmp_path / "figure.svg")
    assert "Pooling map 2" in (tmp_path / "figure.svg").read_text()
