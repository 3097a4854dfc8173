import jax
import numpy as np
import scipy.special

from hindsight_jax.models.contrast import contrast, group_size


def test_contrast_equals_a_loop_over_the_pairs():
    random = np.random.default_rng(0)
    points, valid = random.normal(size=(6, 2, 2, 5)), random.random((6, 2)) < 0.8
    expected = np.zeros((6, 2))
    for image, pair in zip(*valid.nonzero(), strict=True):
        members = [(i, m) for i, m in zip(*valid.nonzero(), strict=True) if i // 3 == image // 3]
        centred = points - np.mean([points[i, :, m] for i, m in members], axis=(0, 1))
        unit = centred / np.linalg.norm(centred, axis=-1, keepdims=True)
        candidates = [(image, pair)] + [(i, m) for i, m in members if i != image]
        for view in (0, 1):
            logits = [unit[image, view, pair] @ unit[i, 1 - view, m] / 0.2 for i, m in candidates]
            expected[image, pair] -= scipy.special.log_softmax(logits)[0] / 2
    points = np.where(valid[:, None, :, None], points, np.nan)
    found = jax.jit(contrast, static_argnums=2)(points, valid, 3)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_groups_are_the_largest_that_divide_the_batch():
    assert [group_size(batch, 128) for batch in (10, 128, 300, 4096)] == [10, 128, 100, 128]
