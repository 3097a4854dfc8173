import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from hindsight_jax.data.images import prepare_image
from hindsight_jax.errors import UserError
from hindsight_jax.models.codebook import Codebook, random_patches, working_pixels
from hindsight_jax.models.codebook_spec import CodebookSpec

SMALL = {"codewords": 8, "patch_size": 3, "sample_patches": 600, "kmeans_rounds": 4}
SQUARE = {**SMALL, "image_height": 10, "image_width": 10}
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (2, 10, 10, 3), np.uint8)
PATCHES = (20 * RANDOM.normal(size=(600, 27)).cumsum(1) + 128).astype(np.float32)


def normalised(patches):
    patches = np.float64(patches)
    return (patches - patches.mean(1, keepdims=True)) / np.sqrt(patches.var(1, keepdims=True) + 10)


def whitened(codebook, patches):
    mean, matrix = np.asarray(codebook.patch_mean[...]), np.asarray(codebook.whitening[...])
    return (normalised(patches) - mean) @ matrix


def mirrored(patches):
    return patches.reshape(-1, 3, 3, 3)[:, :, ::-1].reshape(-1, 27)


def plain_codes(codebook, image, stride=1):
    rows, columns = (range(0, side - 2, stride) for side in image.shape[:2])
    patches = np.array([image[y : y + 3, x : x + 3].ravel() for y in rows for x in columns])
    distances = cdist(whitened(codebook, patches), codebook.codewords[...])
    codes = np.maximum(0, distances.mean(1, keepdims=True) - distances)
    return codes.reshape(len(rows), len(columns), -1)


def encode(codebook, images):
    return np.asarray(jax.jit(lambda codebook, images: codebook(images))(codebook, images))


def learned(patches=PATCHES, **fields):
    codebook = Codebook(CodebookSpec(**SQUARE | fields))
    codebook.learn(patches)
    return codebook


@pytest.fixture(scope="module")
def plain():
    return learned()


@pytest.fixture(scope="module")
def paired():
    return learned(mirrored=True, cell=2, kmeans_rounds=100)


def test_whitening_is_zca(plain):
    matrix, covariance = plain.whitening[...], np.cov(normalised(PATCHES).T, bias=True)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-6)
    np.testing.assert_allclose(
        matrix @ (covariance + 0.1 * np.eye(27)) @ matrix, np.eye(27), 0, 1e-4
    )


def test_the_codewords_are_scikit_learns(plain):
    points = whitened(plain, PATCHES)
    first = points[:8] + 1e-2 * np.random.default_rng(0).standard_normal((8, 27), "f4")
    expected = KMeans(8, init=first, n_init=1, max_iter=4, tol=0).fit(points).cluster_centers_
    np.testing.assert_allclose(plain.codewords[...], expected, atol=1e-4)


def test_mirrored_codewords_are_centroids_of_the_patches_and_their_mirror_images(paired):
    codewords = np.asarray(paired.codewords[...])
    np.testing.assert_allclose(codewords[4:], mirrored(codewords[:4]), atol=1e-6)
    points = whitened(paired, np.vstack([PATCHES, mirrored(PATCHES)]))
    owners = cdist(points, codewords).argmin(1)
    centroids = [points[owners == number].mean(0) for number in range(8)]
    np.testing.assert_allclose(codewords, centroids, atol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", "tpu"])
def test_codes_are_the_triangle_code(plain, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    expected = plain_codes(plain, IMAGES[1]).reshape(64, 8)
    np.testing.assert_allclose(encode(plain, IMAGES)[1], expected, atol=1e-4)


def test_cells_take_the_largest_code_and_mirror_exactly(paired):
    cells, turned = encode(paired, np.stack([IMAGES[0], IMAGES[0, :, ::-1]])).reshape(2, 4, 4, 8)
    expected = plain_codes(paired, IMAGES[0]).reshape(4, 2, 4, 2, 8).max((1, 3))
    np.testing.assert_allclose(cells, expected, atol=1e-4)
    np.testing.assert_allclose(
        paired.mirror(cells.reshape(16, 8)), turned.reshape(16, 8), atol=1e-4
    )


def test_both_signs_code_against_the_negatives_too(paired):
    signed = Codebook(dataclasses.replace(paired.spec, both_signs=True))
    doubled = Codebook(dataclasses.replace(paired.spec, codewords=16))
    own, mirrors = np.split(np.asarray(paired.codewords[...]), 2)
    doubled.codewords.set_value(np.vstack([own, -own, mirrors, -mirrors]))
    signed.codewords = paired.codewords
    for codebook in (signed, doubled):
        codebook.patch_mean, codebook.whitening = paired.patch_mean, paired.whitening
    expected = plain_codes(doubled, IMAGES[0]).reshape(4, 2, 4, 2, 16).max((1, 3))
    np.testing.assert_allclose(encode(signed, IMAGES)[0], expected.reshape(16, 16), atol=1e-4)


def test_a_stride_and_mean_cells_that_overhang(plain):
    codebook = Codebook(CodebookSpec(**SQUARE, stride=3, cell=2, cell_pooling="mean"))
    for name in ("patch_mean", "whitening", "codewords"):
        getattr(codebook, name).set_value(getattr(plain, name)[...])
    codes = np.pad(plain_codes(plain, IMAGES[0], 3), [(0, 1), (0, 1), (0, 0)], "edge")
    expected = codes.reshape(2, 2, 2, 2, 8).mean((1, 3)).reshape(4, 8)
    np.testing.assert_allclose(encode(codebook, IMAGES)[0], expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(6, 10), (10, 7)])
def test_an_oblong_image_comes_back_from_the_loaders_square(shape):
    spec = CodebookSpec(**SMALL, image_height=shape[0], image_width=shape[1])
    image = IMAGES[0, : shape[0], : shape[1]]
    square = prepare_image(Image.fromarray(image), spec.canvas)["image"]
    pixels = jax.jit(working_pixels, static_argnums=0)(spec, square[None])[0]
    np.testing.assert_allclose(pixels, image, atol=1.5)
    assert spec.grid == (shape[0] - 2, shape[1] - 2)


def test_random_patches_come_from_every_position():
    image = np.broadcast_to(np.arange(100, dtype=np.uint8).reshape(10, 10, 1), (1, 10, 10, 3))
    draw = jax.jit(random_patches, static_argnums=(0, 3))
    patches = draw(CodebookSpec(**SQUARE), image, jax.random.key(0)[None], 1000)
    corners = set(np.rint(patches[0, :, 0]).tolist())
    assert corners == {10 * y + x for y in range(8) for x in range(8)}


def test_no_code_overflows_a_byte_not_even_that_of_a_codeword(plain):
    distances = cdist(plain.codewords[...], plain.codewords[...])
    largest = (distances.mean(1, keepdims=True) - distances).max(0) / plain.unit[...]
    assert np.all((largest > 250) & (largest <= 255))


def test_flat_images_give_a_finite_codebook():
    codebook = learned(np.full_like(PATCHES, 7))
    assert codebook.is_learned and np.isfinite(encode(codebook, IMAGES)).all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"codewords": 7, "mirrored": True}, "must be even"),
        ({"image_width": 5}, "model.image_width must be at least 6"),
        ({"image_width": 4000, "image_height": 3000}, "over the limit"),
        ({"sample_patches": 10**8}, "model.sample_patches is at most"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(fields, message):
    with pytest.raises(UserError, match=message):
        CodebookSpec(**fields)
