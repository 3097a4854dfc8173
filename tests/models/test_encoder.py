import dataclasses

import jax
import numpy as np
import pytest

from hindsight_jax.models.aggregator import balance_loss, divergence_loss
from hindsight_jax.models.attention import fused_attention, plain_attention
from hindsight_jax.models.encoder import Encoder
from hindsight_jax.models.extractors import cnn_layers, convolutions, stem_layers
from hindsight_jax.models.flops import encoder_flops, extractor_flops
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.position import periodic
from hindsight_jax.models.presets import PRESETS, preset
from hindsight_jax.models.readouts import read_out
from tests import reference
from tests.support import MICRO_MODEL

VARIANTS = {
    "paper": ("paper", {"patch_size": 9, "depth": 2, "extractors": 3, "dense_layers": 2}),
    "sized": (
        "base",
        {"patch_size": 10, "depth": 4, "query_every": 2, "query_per_layer": True, "splits": 3},
    ),
    "padded": ("tiny", {"splits": 7, "class_token": True, "encoding": "trainable"}),
    "own_level": ("tiny", {"routing": "own_level", "encoding": "periodic"}),
    "own_level_tree": ("tiny", {"routing": "own_level", "splits": 2, "shared_stem": False}),
    "vit": (
        "tiny",
        {"levels": 1, "root_grid": 3, "extractor": "linear", "extractors": 1, "query_every": 0},
    ),
    "linear": ("tiny", {"extractor": "linear", "first_level": 2}),
}


def build(variant):
    name, changes = VARIANTS[variant]
    spec = preset(name, **{**MICRO_MODEL, **changes})
    skeleton = Skeleton(lambda rngs: Model(Encoder(spec, rngs=rngs), None))
    canvases = np.random.default_rng(1).random((2, spec.canvas, spec.canvas, 3), np.float32)
    return spec, skeleton, reference.random_weights(skeleton), canvases


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_encoder_equals_the_papers_equations(variant):
    spec, skeleton, weights, canvases = build(variant)

    def run(weights):
        encoder = skeleton(weights).encoder
        graph = encoder(encoder.cut(canvases, np.array([1.5, 0.5])), attention=True)
        names = ["root", "level_mean"] + ["class_token"] * spec.class_token
        return graph, {name: read_out(name, spec, graph) for name in names}

    batch = jax.device_get(jax.jit(run)(weights))
    graph, readouts = jax.tree.map(lambda x: x[1], batch)
    valid, patches = graph.patches.valid, graph.patches
    levels = patches.level[valid]
    pools = [layer.pool for _, layer in convolutions(spec)]
    rows, choice = reference.Network(spec, weights).encode(
        patches.pixels[valid], patches.meta[valid], levels, pools
    )
    nodes = rows[int(spec.class_token) :]
    np.testing.assert_allclose(graph.nodes[valid], nodes, atol=2e-4)
    if choice is not None:
        np.testing.assert_allclose(np.exp(graph.log_choice[valid]), choice, atol=1e-4)
    means = [nodes[levels == level].mean(0) for level in np.unique(levels)]
    expected = {"root": means[0], "level_mean": np.mean(means, 0), "class_token": rows[0]}
    for name, vector in readouts.items():
        np.testing.assert_allclose(vector, expected[name], atol=2e-4)
    assert not graph.attention[:, :, ~valid].any()
    if not spec.class_token:
        np.testing.assert_allclose(graph.attention.sum(-1), 1, atol=1e-5)


def test_what_padding_holds_changes_nothing():
    _, skeleton, weights, canvases = build("padded")
    encoder = skeleton(weights).encoder
    patches = jax.device_get(jax.jit(encoder.cut)(canvases, np.ones(2)))
    pixels, meta = patches.pixels.copy(), patches.meta.copy()
    pixels[~patches.valid], meta[~patches.valid] = np.nan, np.inf
    run = jax.jit(lambda weights, patches: skeleton(weights).encoder(patches).nodes)
    poisoned = run(weights, dataclasses.replace(patches, pixels=pixels, meta=meta))
    np.testing.assert_array_equal(poisoned, run(weights, patches))
    assert np.isfinite(poisoned).all()


def test_table_1():
    table = [(c.kernel, c.size, c.outputs, c.pool) for c in cnn_layers(64, 32)]
    assert table == [
        (5, 60, 32, False),
        (5, 56, 32, True),
        (3, 26, 64, False),
        (3, 24, 64, True),
        (3, 10, 128, False),
        (3, 8, 128, False),
        (3, 6, 128, True),
        (3, 1, 256, False),
    ]
    paper = preset("paper")
    assert (paper.extractors, paper.patch_size, paper.width, paper.node_count) == (5, 64, 512, 341)
    assert round(extractor_flops(paper) / 2e6 / paper.extractors) == 145


@pytest.mark.parametrize("family", [cnn_layers, stem_layers])
def test_a_family_ends_at_one_by_one_for_every_patch_size(family):
    for size in range(4, 129):
        for layer in family(size, 32):
            size = (size - layer.kernel + 1) // (2 if layer.pool else 1)
            assert size >= 1
        assert size == 1


def test_a_vit_b_layout_costs_what_vit_b_does():
    vit = {"extractor": "linear", "extractors": 1, "query_every": 0, "encoding": "periodic"}
    spec = preset("large", levels=1, root_grid=14, depth=12, class_token=True, **vit)
    assert encoder_flops(spec) / 2e9 == pytest.approx(17.6, abs=0.05)


@pytest.mark.parametrize(("name", "multiply_adds"), [("base", 17.6e9), ("large", 61.6e9)])
def test_base_and_large_cost_what_their_vits_do(name, multiply_adds):
    assert encoder_flops(preset(name)) / 2 == pytest.approx(multiply_adds, rel=0.05)


def test_no_shape_depends_on_the_levels():
    def shapes(**changes):
        return Skeleton(lambda rngs: Encoder(preset("tiny", **changes), rngs=rngs)).shapes

    assert shapes() == shapes(levels=6, splits=20)


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"paper"}))
def test_the_sized_presets_stay_hindsight(name):
    spec = preset(name)
    assert len(spec.kept_levels) >= 3 and spec.depth >= 2
    assert spec.extractor == "cnn" and spec.aggregates and len(spec.querying_layers) > 0


def test_the_papers_periodic_encoding_has_rank_six_at_base_one():
    meta = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32)
    assert np.linalg.matrix_rank(periodic(meta, 64, 1.0, False), tol=1e-3) == 6
    expected = reference.periodic(meta, 64, 50.0, False)
    np.testing.assert_allclose(periodic(meta, 64, 50.0, False), expected, atol=1e-5)


def test_divergence_and_balance_by_hand():
    choice = np.array([[[0.9, 0.1], [0.1, 0.9], [1, 1e-9]], [[0.9, 0.1], [0.9, 0.1], [1e-9, 1]]])
    valid = np.array([[True, True, False]] * 2)
    kl = 0.9 * np.log(1.8) + 0.1 * np.log(0.2)
    np.testing.assert_allclose(jax.jit(divergence_loss)(np.log(choice), valid), -kl, atol=1e-6)
    np.testing.assert_allclose(jax.jit(balance_loss)(np.log(choice), valid), [0, kl], atol=1e-6)


@pytest.mark.parametrize("valid", [None, np.arange(5) < np.array([[5], [2]])])
def test_the_fused_paths_padding_equals_plain_attention(valid):
    query, key, value = np.random.default_rng(0).normal(size=(3, 2, 5, 2, 8)).astype(np.float32)
    arguments = query[:, :3], key, value, valid
    fused = jax.jit(fused_attention, static_argnums=4)(*arguments, "xla")
    np.testing.assert_allclose(fused, jax.jit(plain_attention)(*arguments), atol=1e-5)
