"""Small evidence in 2,048-pixel images: a public ViT at 224 pixels, and as a deep quadtree.

    python benchmarks/public_megapixel.py imagenette2-160/val large-photos/ --scenes=test

`scenes` has one object of 82 to 123 pixels among clutter. `pictures` has one small photo, cropped
to 128 pixels, anywhere on a large one. Each has ten classes. A ridge classifier on the frozen
class token is scored by ten-fold cross-validation.
"""

import argparse
import pathlib
import time
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hindsight_jax as hs
from hindsight_jax.data.scene_source import open_scenes

SIDE, PICTURE, CLASSES, BATCH = 2048, 128, 10, 4
LAYOUTS = {"plain": {}, "quadtree": {"levels": 8, "splits": 63, "score": "peak"}}


def scenes(split: str, count: int) -> Iterator[Image.Image]:
    """The classes in turn, as in `pictures`."""
    source = open_scenes(f"scenes/{split}:size={SIDE},min_scale=0.04,max_scale=0.06")
    return (drawing.draw(SIDE) for drawing in source.read(range(count))[0])


def pictures(small: pathlib.Path, large: pathlib.Path, count: int) -> Iterator[Image.Image]:
    """A background too small is mirrored at its edge, since enlarging would smooth its detail."""
    backgrounds = [
        np.pad(photo, [(0, max(SIDE - side, 0)) for side in photo.shape[:2]] + [(0, 0)], "reflect")
        for photo in map(hs.read_image, sorted(large.glob("*.jpg")))
    ]
    files = [sorted(folder.iterdir()) for folder in sorted(small.iterdir()) if folder.is_dir()]
    random = np.random.default_rng(1)
    for index in range(count):
        background = backgrounds[random.integers(len(backgrounds))]
        top, left = (random.integers(side - SIDE + 1) for side in background.shape[:2])
        image = Image.fromarray(background[top : top + SIDE, left : left + SIDE])
        picture = Image.fromarray(hs.read_image(files[index % CLASSES][index // CLASSES]))
        place = tuple(random.integers(SIDE - PICTURE + 1, size=2).tolist())
        image.paste(ImageOps.fit(picture, (PICTURE, PICTURE)), place)
        yield image


def accuracy(embeddings: np.ndarray) -> float:
    classifier = make_pipeline(StandardScaler(), RidgeClassifier(alpha=0.3 * embeddings.shape[1]))
    labels = np.arange(len(embeddings)) % CLASSES
    return cross_val_score(classifier, embeddings, labels, cv=10).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=pathlib.Path, help="ten class folders of small photos")
    parser.add_argument("large", type=pathlib.Path, help="a folder of large JPEG photos")
    parser.add_argument("--scenes", default="test", choices=("train", "test"))
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--count", type=int, default=100, help="images a task, 100 or more")
    args = parser.parse_args()
    models = {name: hs.load(args.model, batch_size=BATCH, **cut) for name, cut in LAYOUTS.items()}
    for model in models.values():  # compiles it
        model.embed(np.zeros((BATCH, 8, 8, 3), np.uint8))
    tasks = {
        "scenes": scenes(args.scenes, args.count),
        "pictures": pictures(args.small, args.large, args.count),
    }
    for task, made in tasks.items():
        images = list(made)
        for name, model in models.items():
            start = time.process_time()
            embeddings = model.embed(images)
            seconds = (time.process_time() - start) / len(images)
            print(
                f"{task}, {name}: {model.spec.node_count} nodes, {accuracy(embeddings):.0%}, "
                f"{seconds:.2f} CPU seconds an image",
                flush=True,
            )


if __name__ == "__main__":
    main()
