import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from hindsight_jax.data import augment
from hindsight_jax.data.config import Augmentation

Y, X = np.mgrid[:32, :32]
PIXELS = np.stack([30 + X * 6, 20 + Y * 7, 120 + 60 * np.sin(X + Y)], axis=-1).astype(np.uint8)
PICTURE = Image.fromarray(PIXELS)
GRAY = (128, 128, 128)
operate = jax.jit(augment.apply_operations)


def keys(count):
    return jax.random.split(jax.random.key(0), count)


@pytest.mark.parametrize("canvas", [32, 48, 128])
def test_to_canvas_is_bilinear(canvas):
    expected = PICTURE.resize((canvas, canvas), Image.Resampling.BILINEAR)
    actual = jax.jit(augment.to_canvas, static_argnums=1)(PIXELS[None], canvas)
    np.testing.assert_allclose(np.asarray(actual[0]) * 255, expected, atol=1.01)


@pytest.mark.parametrize(
    ("name", "strength", "expected", "within"),
    [
        ("identity", 1, PICTURE, 1e-4),
        ("brightness", 0.5, ImageEnhance.Brightness(PICTURE).enhance(1.45), 1),
        ("colour", -0.5, ImageEnhance.Color(PICTURE).enhance(0.55), 1),
        ("contrast", 0.5, ImageEnhance.Contrast(PICTURE).enhance(1.45), 1),
        ("sharpness", 1, ImageEnhance.Sharpness(PICTURE).enhance(1.9), 1.5),
        ("autocontrast", 1, ImageOps.autocontrast(PICTURE), 1),
        ("posterize", 1, ImageOps.posterize(PICTURE, 4), 1e-4),
        ("solarize", 0.5, ImageOps.solarize(PICTURE, 128), 1e-4),
        ("translate_x", 0.5, PICTURE.rotate(0, translate=(7, 0), fillcolor=GRAY), 0.2),
        ("translate_y", -0.5, PICTURE.rotate(0, translate=(0, -7), fillcolor=GRAY), 0.2),
        ("rotate", 0.5, PICTURE.rotate(-15, fillcolor=GRAY), 7),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_operations_match_pillow(name, strength, expected, within):
    strengths = {op: np.float32(strength * (op == name)) for op in augment.OPERATIONS}
    actual = np.asarray(operate(np.float32(PIXELS / 255), strengths)) * 255
    assert np.abs(actual - expected).mean() < within


def test_distort_varies_with_the_key_and_is_free_when_off():
    image = np.float32(PIXELS[::4, ::4] / 255)
    assert augment.distort(None, image, Augmentation()) is image
    settings = Augmentation(randaugment_ops=2)
    out = np.asarray(jax.jit(jax.vmap(lambda k: augment.distort(k, image, settings)))(keys(64)))
    assert out.min() >= 0 and out.max() <= 1 and len(np.unique(out, axis=0)) > 32


@pytest.mark.parametrize("settings", [{"mixup": 0.4}, {"cutmix": 1.0}])
def test_mixed_targets_match_the_pixels(settings):
    count = 401
    images = np.zeros((count, 8, 8, 3), np.float32)
    images[1::2] = 1
    targets, valid = np.eye(2, dtype=np.float32)[np.arange(count) % 2], np.arange(count) != 3
    images[3] = np.nan
    mix = jax.jit(lambda k: augment.mix(k, images, targets, valid, Augmentation(**settings)))
    mixed, soft = map(np.asarray, mix(keys(count)))
    np.testing.assert_allclose(mixed.mean((1, 2, 3))[valid], soft[valid, 1], atol=1e-5)
    np.testing.assert_array_equal(soft[[2, 3, 400]], targets[[2, 3, 400]])
    if "mixup" in settings:  # Beta(a, a) has the variance 1 / (8a + 4).
        assert soft[:, 0].var() == pytest.approx(1 / 7.2, rel=0.15)
    else:
        assert set(np.unique(mixed[valid])) == {0, 1} and 0.1 < soft[::2, 1].mean() < 0.5


def test_nothing_moves_between_devices():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    settings = Augmentation(randaugment_ops=1, mixup=0.2, cutmix=1.0)

    def step(seeds, images, targets, valid):
        keys = jax.random.wrap_key_data(seeds)
        images = jax.vmap(lambda k, x: augment.distort(k, x, settings))(keys, images)
        return augment.mix(keys, images, targets, valid, settings)

    mesh = jax.sharding.Mesh(jax.devices()[:2], ("data",))
    rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    batch = np.zeros((4, 2), np.uint32), np.zeros((4, 4, 4, 3)), np.eye(4), np.ones(4, bool)
    text = jax.jit(step, in_shardings=rows, out_shardings=rows).lower(*batch).compile().as_text()
    assert not any(op in text for op in ("all-gather", "all-reduce", "all-to-all", "collective-"))


def test_label_smoothing():
    np.testing.assert_allclose(
        augment.label_targets(np.array([1]), 4, 0.2), [[0.05, 0.85, 0.05, 0.05]]
    )
    np.testing.assert_allclose(augment.label_targets(np.array([[1.0, 0]]), 2, 0.2), [[0.9, 0.1]])


def test_a_shift_moves_whole_pixels_within_its_reach():
    shift = jax.jit(jax.vmap(lambda key: augment.distort(key, PIXELS, Augmentation(shift=1 / 16))))
    moves = set()
    for image in np.asarray(shift(keys(200))):
        x, y = (image[2, 2, :2].astype(int) - (30, 20)) // (6, 7)
        np.testing.assert_array_equal(image[2:-2, 2:-2], PIXELS[y : y + 28, x : x + 28])
        moves.add((x, y))
    assert moves == {(x, y) for x in range(5) for y in range(5)}


def test_randaugment_without_moves_leaves_a_mark_in_its_place():
    image = np.full((32, 32, 3), 0.25, np.float32)
    image[4:12, 20:28] = 0.5
    settings = Augmentation(randaugment_ops=3)
    distort = jax.jit(jax.vmap(lambda key: augment.distort(key, image, settings, moves=False)))
    images = np.asarray(distort(keys(40)))
    assert np.ptp(images[:, 5:11, 21:27], axis=(1, 2)).max() < 1e-6 < np.ptp(images[:, 0, 0])
    assert np.ptp(images[:, 14:], axis=(1, 2)).max() < 1e-6
