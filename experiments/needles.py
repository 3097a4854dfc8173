"""Megapixel scenes: one small whole to name, among jumbles of parts that are just as detailed."""

import functools
import random
from collections.abc import Sequence

import jax
import numpy as np

from hindsight_jax.data.images import Frame, ImageLike
from hindsight_jax.data.scene_drawing import draw_scene
from hindsight_jax.data.scenes import CLASSES, Scene, SceneOptions, Whole, make_scene
from hindsight_jax.data.source import Arrays, Source, digest
from hindsight_jax.patches.cutting import PATCH_FIELDS, cut
from hindsight_jax.patches.layout import Layout
from hindsight_jax.patches.pyramid import halve

SIDE, OBJECT, JUMBLES = 1024, 64, 3
_OPTIONS = SceneOptions(min_scale=OBJECT / SIDE, max_scale=OBJECT / SIDE)


def needle_scene(seed: int) -> Scene:
    """Its first object is the whole, of the class `seed` modulo ten."""
    scene, rng = make_scene(seed, CLASSES[seed % len(CLASSES)], _OPTIONS), random.Random(seed + 0.5)
    objects = list(scene.objects)
    while len(objects) <= JUMBLES:
        (other,) = make_scene(rng.getrandbits(62), None, _OPTIONS).objects
        apart = (np.abs(np.subtract(other.box, each.box)).max() for each in objects)
        if min(apart) > 1.5 * OBJECT / SIDE:
            objects.append(_jumbled(other, rng))
    return scene._replace(objects=tuple(objects))


def _jumbled(whole: Whole, rng: random.Random) -> Whole:
    """Each part goes anywhere that keeps its centre in the whole's box."""
    parts = []
    for part in whole.parts:
        centre = [rng.uniform(*whole.box[axis::2]) for axis in (0, 1)]
        half = np.subtract(part.box[2:], part.box[:2]) / 2
        parts.append(part._replace(box=(*(centre - half), *(centre + half))))
    return whole._replace(parts=tuple(parts))


@functools.partial(jax.jit, static_argnums=0)
def _cut_all(layouts: tuple[Layout, ...], image: jax.Array) -> list[dict[str, jax.Array]]:
    results = []
    for layout in layouts:
        canvas = image / 255
        while len(canvas) > layout.canvas:
            canvas = halve(canvas)
        patches = vars(cut(layout, canvas))
        results.append(patches | {"pixels": (255 * patches["pixels"]).round().astype("uint8")})
    return results


@functools.cache
def _patches(seeds: range, layouts: tuple[Layout, ...]) -> dict[Layout, Arrays]:
    """Drawing and cutting cost several training steps' worth, so all runs share one pass."""
    images = (np.asarray(draw_scene(needle_scene(seed), SIDE)) for seed in seeds)
    rows = [jax.device_get(_cut_all(layouts, image)) for image in images]
    stacked = jax.tree.map(lambda *values: np.stack(values), *rows)
    return dict(zip(layouts, stacked, strict=True))


class Needles(Source):
    """Its batches hold patches, already cut by one of `layouts`, and a blank pixel as the image."""

    classes = CLASSES

    def __init__(self, seeds: range, layout: Layout, layouts: tuple[Layout, ...]) -> None:
        self.seeds, self._layout, self._layouts = seeds, layout, layouts

    @property
    def patches(self) -> Arrays:
        return _patches(self.seeds, self._layouts)[self._layout]

    def __len__(self) -> int:
        return len(self.seeds)

    def name(self, index: int) -> str:
        return f"needles/{self.seeds[index]}"

    def labels(self) -> np.ndarray:
        return np.array(self.seeds, np.int32) % len(CLASSES)

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray]:
        return [np.zeros((1, 1, 3), np.uint8)] * len(indices), self.labels()[list(indices)]

    def targets(
        self, indices: Sequence[int], frames: Sequence[Frame | None]
    ) -> tuple[Arrays, dict[int, str]]:
        return {f"patch_{name}": self.patches[name][list(indices)] for name in PATCH_FIELDS}, {}

    def fingerprint(self) -> str:
        return digest(SIDE, OBJECT, JUMBLES, self.seeds, self._layout)
