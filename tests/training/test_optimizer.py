import jax
import numpy as np
import pytest

from hindsight_jax.training.config import OptimizerConfig
from hindsight_jax.training.optimizer import build_optimizer, learning_rates


def first_updates(config, gradient, public=False):
    names = ["encoder.extractors.dense.0.bias", "encoder.extractors.dense.0.kernel"]
    names += ["encoder.layers.1.ffn.hidden.kernel", "head.logits.kernel"]
    weights = {name: np.full((2, 2), 3, np.float32) for name in names}
    optimizer = build_optimizer(config, weights, depth=2, public=public)
    gradients = {name: np.full((2, 2), gradient, np.float32) for name in names}
    updates, _ = jax.jit(lambda: optimizer.update(gradients, optimizer.init(weights), weights))()
    return [float(updates[name][0, 0]) for name in names]


def test_weight_decay_spares_stacked_biases():
    updates = first_updates(OptimizerConfig(weight_decay=0.1), gradient=0)
    assert updates == pytest.approx([0, -0.3, -0.3, -0.3])


def test_layer_decay_slows_each_layer_below_the_head():
    updates = first_updates(OptimizerConfig(weight_decay=0, layer_decay=0.5), gradient=1)
    assert updates == pytest.approx([-0.125, -0.125, -0.5, -1], rel=1e-4)


def test_lamb_moves_each_weight_by_its_own_norm():
    updates = first_updates(OptimizerConfig(name="lamb", weight_decay=0), gradient=1)
    assert updates == pytest.approx([-3] * 4, rel=1e-4)


@pytest.mark.parametrize(("scaling", "peak"), [("none", 1), ("sqrt", 2), ("linear", 4)])
def test_the_rate_warms_up_then_falls_on_a_cosine(scaling, peak):
    config = OptimizerConfig(learning_rate=1, warmup=0.4, scaling=scaling, reference_batch=8)
    expected = peak * np.array([0.5, 1, 0.8536, 0.5, 0.1464])
    np.testing.assert_allclose(learning_rates(config, 32, steps=5), expected, rtol=1e-3)
    assert learning_rates(config, 32, steps=1).tolist() == [peak]


def test_the_linear_schedule_holds_then_falls_in_a_line():
    config = OptimizerConfig(learning_rate=6, warmup=0, schedule="linear")
    np.testing.assert_allclose(learning_rates(config, 32, steps=8), [6, 6, 6, 5, 4, 3, 2, 1])


def test_public_weights_take_their_own_rate_and_additions_a_faster_one():
    rates = {"public_rate": 1e-6, "additions_rate": 3e-5}
    config = OptimizerConfig(name="sgd", b1=0, weight_decay=0, clip_norm=0, **rates)
    assert first_updates(config, 1, public=True) == pytest.approx([-0.03, -0.03, -0.001, -1])


def test_muon_orthogonalises_each_stacked_extractor_alone():
    name = "encoder.extractors.convolutions.1.kernel"
    gradient = np.random.default_rng(0).normal(size=(2, 2, 2, 4, 6)).astype(np.float32)
    gradient[1] *= 0.01
    weights = {name: np.zeros_like(gradient)}
    optimizer = build_optimizer(OptimizerConfig(name="muon"), weights, depth=1)
    updates, _ = jax.jit(optimizer.update)({name: gradient}, optimizer.init(weights), weights)
    for update, matrix in zip(
        updates[name].reshape(2, 16, 6), gradient.reshape(2, 16, 6), strict=True
    ):
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        # Five Newton-Schulz rounds leave the singular values between about 0.7 and 1.2.
        np.testing.assert_allclose(left.T @ update @ right.T / -0.8, np.eye(6), atol=0.35)
