"""The built-in scenes as a source: `scenes[/train|/test][:count=N,size=N,seed=N,...]`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from hindsight_jax.data import scenes, seeds
from hindsight_jax.data.images import Drawing, ImageLike
from hindsight_jax.data.scene_drawing import draw_scene
from hindsight_jax.data.source import Source, digest
from hindsight_jax.errors import UserError

_VERSION = 1  # Raise it when the pictures change, so that runs notice.
_COUNTS = {"train": 50_000, "test": 2_000}
_MAX_COUNT, _MAX_SIZE = 2**31 - 1, 8192


@dataclasses.dataclass(frozen=True)
class _ScenePicture(Drawing):
    seed: int
    name: str
    options: scenes.SceneOptions
    size: int

    def draw(self, side: int) -> Image.Image:
        return draw_scene(scenes.make_scene(self.seed, self.name, self.options), self.size or side)


class Scenes(Source):
    """Generated pictures, the classes in turn. With `size` 0, drawn at the size asked for."""

    def __init__(
        self,
        split: str,
        count: int,
        size: int = 0,
        seed: int = 0,
        options: scenes.SceneOptions | None = None,
        labelled: bool = True,
    ) -> None:
        if not (1 <= count <= _MAX_COUNT and 0 <= size <= _MAX_SIZE):
            raise UserError(
                f"Scenes need a count from 1 to {_MAX_COUNT:,} and a size up to {_MAX_SIZE}."
            )
        self._split, self._count, self._size, self._seed = split, count, size, seed
        self.options = options or scenes.SceneOptions()
        self._bare = dataclasses.replace(self.options, clutter=0, occluders=0)
        self.classes = scenes.CLASSES if labelled else ()

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        return f"scenes/{self._split}/{index}"

    def scene(self, index: int, bare: bool = False) -> scenes.Scene:
        """The objects, parts, boxes and relations of an example. `bare` skips the loose shapes."""
        (picture,) = self._pictures([index])
        return scenes.make_scene(picture.seed, picture.name, self._bare if bare else self.options)

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray | None]:
        labels = np.array(indices, np.int32) % len(scenes.CLASSES) if self.classes else None
        return list(self._pictures(indices)), labels

    def labels(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.int32) % len(scenes.CLASSES)

    def fingerprint(self) -> str:
        identity = self._split, self._count, self._size, self._seed, self.options, self.classes
        return digest(_VERSION, identity)

    def longest_side(self) -> int | None:
        return self._size or None

    def _pictures(self, indices: Sequence[int]) -> list[_ScenePicture]:
        positions = 2 * np.array(indices, np.int64) + (self._split == "test")
        hashes = seeds.hashes(self._seed, positions, seeds.SCENE).tolist()
        names = [scenes.CLASSES[index % len(scenes.CLASSES)] for index in indices]
        return [
            _ScenePicture(seed, name, self.options, self._size)
            for seed, name in zip(hashes, names, strict=True)
        ]


def open_scenes(
    spec: str, *, labelled: bool = True, defaults: Mapping[str, Any] | None = None
) -> Scenes:
    split, settings = _parse(spec)
    settings = {**(defaults or {}), **settings}
    own = {name: settings.pop(name) for name in ("count", "size", "seed") if name in settings}
    own.setdefault("count", _COUNTS[split])
    return Scenes(split, **own, options=scenes.SceneOptions(**settings), labelled=labelled)


def test_spec(spec: str) -> str:
    """The test scenes that go with training scenes, and no more of them; "" for test scenes."""
    split, settings = _parse(spec)
    if split == "test":
        return ""
    if settings.get("count", 0) >= _COUNTS["test"]:
        del settings["count"]
    written = ",".join(f"{name}={value}" for name, value in settings.items())
    return "scenes/test" + (f":{written}" if ":" in spec else "")


def _parse(spec: str) -> tuple[str, dict[str, Any]]:
    head, _, tail = spec.partition(":")
    kinds: dict[str, type] = {"count": int, "size": int, "seed": int}
    kinds |= {field.name: type(field.default) for field in dataclasses.fields(scenes.SceneOptions)}
    settings = {}
    for setting in filter(None, tail.split(",")):
        name, _, value = map(str.strip, setting.partition("="))
        try:
            settings[name] = kinds[name](value)
        except (KeyError, ValueError):
            raise UserError(
                f"Can't understand {setting!r} in {spec!r}. Write settings as in "
                f"scenes:count=5000,size=64; they are {', '.join(kinds)}."
            ) from None
    return head.partition("/")[2] or "train", settings
