"""Codebook, encoding and pooling, beside NumPy with scikit-learn. Prints JSON Lines.

    python -m benchmarks.pooling_speed CIFAR10/train [--share 0.1]

The whole job is a preset's codebook and the pooled codes of 60,000 images. `--share` scales the
patches and the images alike. Both sides start from the same arrays. Ours is timed after a first
call, which compiles and is reported apart.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans

import hindsight_jax as hs
from hindsight_jax.data.sources import open_source
from hindsight_jax.models.codebook import Codebook, code_points
from hindsight_jax.models.codebook_spec import CODEBOOK_PRESETS, CodebookSpec
from hindsight_jax.models.pooling import WeightedPooling, region_maps
from hindsight_jax.models.threads import on_every_core
from hindsight_jax.tasks.pooling import sample_patches

IMAGES, DISTINCT_IMAGES, BATCH = 60_000, 1024, 32
MAPS = {"paper": 4, "base": 16}
PEER_BATCHES = (1, 2, 4, 16)  # the fastest counts


def normalise(patches: np.ndarray, epsilon: float) -> np.ndarray:
    patches = patches - patches.mean(1, keepdims=True)
    variance = np.einsum("ij,ij->i", patches, patches) / patches.shape[1]
    patches *= (1 / np.sqrt(variance + epsilon))[:, None]
    return patches


def peer_codebook(spec: CodebookSpec, patches: np.ndarray) -> tuple[np.ndarray, ...]:
    points = normalise(patches, spec.contrast_epsilon)
    mean = points.mean(0)
    points -= mean
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    whitening = axes / np.sqrt(variances + spec.whitening_epsilon) @ axes.T
    points = points @ whitening
    first = points[: spec.codewords]
    kmeans = KMeans(len(first), init=first, n_init=1, max_iter=spec.kmeans_rounds, tol=0)
    return mean, whitening, kmeans.fit(points).cluster_centers_


def peer_pooled(
    spec: CodebookSpec, front: tuple[np.ndarray, ...], maps: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """In place wherever it can be, with both squared lengths inside the one large product."""
    mean, whitening, codewords = front
    size, (rows, columns) = spec.patch_size, spec.grid
    windows = sliding_window_view(images.astype(np.float32), (size, size, 3), (1, 2, 3))
    patches = normalise(windows.reshape(-1, spec.patch_values), spec.contrast_epsilon)
    patches -= mean
    points = np.ones((len(patches), spec.patch_values + 2), np.float32)
    whitened = np.matmul(patches, whitening, out=points[:, :-2])
    points[:, -2] = np.einsum("ij,ij->i", whitened, whitened)
    codes = points @ codewords
    np.sqrt(np.abs(codes, out=codes), out=codes)
    means = codes @ np.full(spec.code_width, 1 / spec.code_width, np.float32)
    np.subtract(means[:, None], codes, out=codes)
    if spec.cell > 1:
        codes = codes.reshape(-1, spec.cell, columns * spec.cell * spec.code_width).max(1)
        codes = codes.reshape(-1, spec.cell, spec.code_width).max(1)
    np.maximum(codes, 0, out=codes)
    return maps @ codes.reshape(len(images), rows * columns, -1)


def extended(codewords: np.ndarray) -> np.ndarray:
    lengths = np.square(codewords).sum(1)
    return np.vstack([-2 * codewords.T, np.ones_like(lengths), lengths])


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def compare(preset: str, images: np.ndarray, share: float) -> dict[str, Any]:
    whole = CodebookSpec(**CODEBOOK_PRESETS[preset])
    spec = CodebookSpec(**vars(whole) | {"sample_patches": round(share * whole.sample_patches)})
    seeds = np.random.default_rng(0).integers(2**32, size=(len(images), 2), dtype=np.uint32)
    patches = sample_patches(spec, {"image": images, "seed": seeds})
    maps = region_maps(MAPS[preset], spec.grid).astype(np.float32)
    codebook, pooling = Codebook(spec), WeightedPooling(maps, softmax=False)
    maps = maps.reshape(len(maps), -1)
    pool = jax.jit(lambda codebook, images: codebook(images, pooling))

    def over(count: int, batch: int, function: Any, each: Any = map) -> list[np.ndarray]:
        starts = np.arange(0, count, batch) % len(images)
        return list(each(function, (images[start : start + batch] for start in starts)))

    first_calls = seconds(lambda: (codebook.learn(patches), pool(codebook, images[:BATCH])))
    front = (
        np.asarray(codebook.patch_mean[...]),
        np.asarray(codebook.whitening[...]),
        extended(code_points(spec, np.asarray(codebook.codewords[...]))),
    )

    def peer(images: np.ndarray) -> np.ndarray:
        return peer_pooled(spec, front, maps, images)

    np.testing.assert_allclose(pool(codebook, images[:BATCH]), peer(images[:BATCH]), 1e-3, 1e-3)
    batch = min(PEER_BATCHES, key=lambda batch: seconds(lambda: over(BATCH, batch, peer)))
    count = max(1, round(share * IMAGES / BATCH)) * BATCH
    ours = (
        seconds(lambda: codebook.learn(patches)),
        seconds(lambda: over(count, BATCH, lambda images: pool(codebook, images), on_every_core)),
    )
    theirs = (
        seconds(lambda: peer_codebook(spec, patches)),
        seconds(lambda: over(count, batch, peer)),
    )
    return {
        "preset": preset,
        "patches": len(patches),
        "images": count,
        "ours": dict(zip(("codebook", "pooled"), np.round(ours, 2).tolist(), strict=True)),
        "peer": dict(zip(("codebook", "pooled"), np.round(theirs, 2).tolist(), strict=True)),
        "ratio": round(sum(theirs) / sum(ours), 2),
        "compiling": round(first_calls - ours[0], 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of 32 x 32 images")
    parser.add_argument("--share", type=float, default=0.1)
    args = parser.parse_args()
    source = open_source(args.folder, labels="ignore")
    chosen = np.linspace(0, len(source) - 1, DISTINCT_IMAGES).astype(int).tolist()
    images = np.stack([hs.read_image(image) for image in source.read(chosen)[0]])
    for preset in MAPS:
        print(json.dumps(compare(preset, images, args.share)), flush=True)


if __name__ == "__main__":
    main()
