"""Small stand-ins for the files, models and arrays that the manual's reader has."""

import json
import shutil

import numpy as np
from PIL import Image

from tests.public import PATCH, write_checkpoint
from tests.support import MICRO_MODEL

_DINO_GRID = 16
SMALL_POOLING = {
    "model.codewords": 8,
    "model.sample_patches": 200,
    "model.kmeans_rounds": 1,
    "task.rank": 4,
    "task.hidden_units": 8,
}
SHORT_RUN = {"steps": 2, "batch_size": 4, "data.workers": 0, "optimizer.name": "adamw"}


def write_files(folder):
    random = np.random.default_rng(0)

    def photo(name):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(24, 32, 3), dtype=np.uint8)).save(path)

    for name in ("a.jpg", "more/b.jpg", "more/c.jpg", "scans/001.png", "scans/002.png"):
        photo(name)
    for index in range(8):
        photo(f"photos/train/{('cat', 'dog')[index % 2]}/{index}.jpg")
    for index in range(4):
        photo(f"photos/val/{('cat', 'dog')[index % 2]}/{index}.jpg")
    shutil.copytree(folder / "photos", folder / "imagenet")

    for part in ("train", "val"):
        (folder / "boxes/labels" / part).mkdir(parents=True)
        for index in range(4):
            photo(f"boxes/images/{part}/{index}.jpg")
            (folder / f"boxes/labels/{part}/{index}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (folder / "boxes/data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat]\n")

    # A folder of a model's name is taken in place of the hub's.
    dino, vit = folder / "facebook/dinov2-small", folder / "google/vit-base-patch16-224"
    write_checkpoint(vit, "vit", classes=("cat", "dog"), num_hidden_layers=1)
    write_checkpoint(dino, "dinov2", num_hidden_layers=1)
    preprocessor = json.loads((dino / "preprocessor_config.json").read_text())
    preprocessor["crop_size"] = dict.fromkeys(("height", "width"), _DINO_GRID * PATCH)
    (dino / "preprocessor_config.json").write_text(json.dumps(preprocessor))


def variables():
    """What the Python examples take as given."""
    images = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    return {
        "array": images[0],
        "pillow_image": Image.fromarray(images[1]),
        "paths": ["a.jpg", "more/b.jpg"],
        "images": images,
        "labels": ["cat", "dog"] * 4,
        "others": images[:4],
    }


def shrinking(config):
    """Overrides that make a run small, and leave what its example is about."""
    changes = dict(SHORT_RUN)
    if config.data.train == "scenes":
        changes |= {"data.train": "scenes:count=8", "data.eval": "scenes/test:count=4"}
    if hasattr(config.task, "hidden_units"):
        return changes | SMALL_POOLING
    if hasattr(config.task, "decoder_width"):
        changes |= {"task.decoder_width": 16, "task.decoder_depth": 1}
    if hasattr(config.task, "wholes"):  # these double the time to compile
        changes |= {"task.histograms": 0, "task.wholes": 0, "task.parts": 0}
    if not config.init:
        changes |= {f"model.{k}": x for k, x in MICRO_MODEL.items() if k not in config.model}
    return changes
