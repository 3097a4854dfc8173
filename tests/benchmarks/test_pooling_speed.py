import numpy as np

from benchmarks import pooling_speed
from hindsight_jax.models.codebook_spec import CODEBOOK_PRESETS


def test_both_sides_give_the_same_pooled_codes(monkeypatch):
    """`compare` itself asserts that, before it times them."""
    small = {"codewords": 8, "image_height": 12, "image_width": 12, "kmeans_rounds": 2}
    monkeypatch.setitem(CODEBOOK_PRESETS, "base", CODEBOOK_PRESETS["base"] | small)
    images = np.random.default_rng(0).integers(0, 256, (64, 12, 12, 3), np.uint8)
    figures = pooling_speed.compare("base", images, share=0.001)
    assert (figures["patches"], figures["images"]) == (400, 64)
