import jax
import numpy as np
import pytest
from flax import nnx
from scipy import ndimage, special

from hindsight_jax.models.codebook_spec import CodebookSpec
from hindsight_jax.models.pooling import WeightedPooling, gaussian_maps, region_maps
from hindsight_jax.models.pooling_head import HeadSpec, PoolingHead

RANDOM = np.random.default_rng(0)


def test_the_papers_maps_start_as_quadrant_averages():
    pooling = HeadSpec().first_pooling(CodebookSpec().grid)
    maps, codes = np.asarray(pooling.maps[...]), RANDOM.random((27, 27, 5), np.float32)
    # With every row and column doubled, the quadrants are whole.
    doubled = codes.repeat(2, 0).repeat(2, 1).reshape(2, 27, 2, 27, 5)
    expected = doubled.mean((1, 3)).reshape(4, 5)
    np.testing.assert_allclose(pooling(codes.reshape(-1, 5)), expected, rtol=1e-5)
    np.testing.assert_allclose(maps[0, :13, :13], 1 / (27 / 2) ** 2, rtol=1e-6)
    assert not maps[0, 14:].any() and not maps[0, :, 14:].any()


def test_maps_tile_an_oblong_grid_along_its_length():
    left, right = region_maps(2, (2, 4))
    np.testing.assert_equal(left, [[0.25, 0.25, 0, 0]] * 2)
    np.testing.assert_equal(right, left[:, ::-1])
    peaks = gaussian_maps(3, (9, 3)).reshape(3, -1).argmax(1)
    assert [divmod(peak, 3) for peak in peaks] == [(1, 1), (4, 1), (7, 1)]


def test_the_p_norm_and_its_gradients_at_zero():
    weights, codes = np.float32([[0.25, 0.75], [0, 1], [-1, 0]]), np.float32([[2, 0], [0, 0]])
    pooling = WeightedPooling(weights, softmax=False, p_norm=True)

    @jax.jit
    def run(pooling):
        return pooling(codes), jax.grad(lambda layer, x: layer(x).sum(), (0, 1))(pooling, codes)

    for power in (0.5, 1, 3):
        pooling.log_power.set_value(np.float32(np.log(power)))
        pooled, gradients = run(pooling)
        np.testing.assert_allclose(pooled, [[2 * 0.25 ** (1 / power), 0], [0, 0], [-2, 0]], 1e-5)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
        by_hand = 2 * 0.25 ** (1 / power) * np.log(4) / power
        np.testing.assert_allclose(gradients[0].log_power[...], by_hand, rtol=1e-4)


def test_weights_between_the_grids_points_are_interpolated():
    maps, places = RANDOM.normal(size=(2, 3, 4, 5)), RANDOM.uniform(-0.2, 1.2, (1, 7, 3))
    prior = np.float32([[1, 2, 3, 4, 5, 6, 0]])
    weights = jax.jit(WeightedPooling.weights)(WeightedPooling(maps, softmax=True), places, prior)
    points = (places[0].clip(0, 1) * [2, 3, 4]).T
    expected = prior * np.exp([ndimage.map_coordinates(table, points, order=1) for table in maps])
    np.testing.assert_allclose(weights[0], expected / expected.sum(1, keepdims=True), atol=1e-5)


def test_the_diversity_loss_is_the_mean_squared_cosine_of_the_kept_maps():
    pooling = WeightedPooling(np.array([[1, 0], [0, 2], [3, 3]]), softmax=False)
    overlap = jax.jit(WeightedPooling.overlap)
    assert overlap(pooling, np.ones(3)) == pytest.approx((0 + 0.5 + 0.5) / 3)
    assert overlap(pooling, np.array([1.0, 1, 0])) == 0


@pytest.fixture
def head():
    spec = HeadSpec(maps=3, rank=2, hidden_units=5, square_root=True, nonlinear_units=True)
    front = CodebookSpec(codewords=4, mirrored=True)
    abstract = nnx.eval_shape(lambda: PoolingHead(spec, front, 2, "float32", nnx.Rngs(0)))
    head = jax.tree.map(lambda x: RANDOM.uniform(0.2, 1, x.shape).astype("f4"), abstract)
    head.kept.set_value(np.ones(3, "f4"))
    return head


def test_the_head_is_a_perceptron_on_standardised_units(head):
    pooled, flipped = RANDOM.random((2, 3, 4), np.float32), np.array([False, True])
    standard = (np.sqrt(pooled + 0.01) - head.feature_mean[...]) / head.feature_scale[...]
    units = 4 * special.expit(head.units.coefficient[...] * standard + head.units.bias[...]) - 2
    dense = np.kron(np.eye(3), head.projection.kernel[...]) @ head.hidden[0].kernel[...]
    hidden = np.tanh(units.reshape(2, 12) @ dense + head.hidden[0].bias[...])
    outputs = hidden @ head.logits.kernel[...] + head.logits.bias[...]
    expected = outputs[:, :2] + [[1], [-1]] * outputs[:, 2:]
    np.testing.assert_allclose(jax.jit(PoolingHead.__call__)(head, pooled, flipped), expected, 1e-4)


def test_trimming_drops_a_redundant_map_and_keeps_the_function(head):
    inputs = RANDOM.normal(size=(3, 500))
    inputs[2] = 0.5 * inputs[0]
    before = np.array(head.hidden[0].kernel[...]).reshape(3, -1)
    head.trim(2, inputs @ inputs.T / 500)
    kept, after = np.asarray(head.kept[...]), np.asarray(head.hidden[0].kernel[...]).reshape(3, -1)
    assert kept[1] == 1 and kept.sum() == 2
    np.testing.assert_allclose(inputs.T * kept @ after, inputs.T @ before, atol=1e-3)
