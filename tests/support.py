"""The small model, data and runs that the tests share."""

import jax
import numpy as np
from PIL import Image

from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.loop import fit
from hindsight_jax.training.sharding import build_mesh

MICRO_MODEL = {
    "levels": 3,
    "patch_size": 4,
    "channels": 2,
    "aggregator_width": 8,
    "width": 16,
    "depth": 1,
    "heads": 2,
    "ffn_width": 32,
}
COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}


def write_photos(folder):
    """20 noisy pictures in train/ and 37 in val/, of many sizes, in a folder for each colour."""
    random = np.random.default_rng(0)
    for split, count in (("train", 20), ("val", 37)):
        for index in range(count):
            name = list(COLOURS)[index % 3]
            pixels = random.normal(COLOURS[name], 40, (*random.integers(16, 40, 2), 3))
            path = folder / split / name / f"{index:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return folder


def micro_overrides(name, photos, **changes):
    """Overrides of `name`:tiny. In a keyword, two underscores stand for a dot."""
    overrides = {f"model.{field}": value for field, value in MICRO_MODEL.items()}
    if name == "pretrain":
        # The added losses double the time to compile, so only their own tests ask for them.
        overrides |= {"task.decoder_width": 16, "task.decoder_heads": 2}
        overrides |= {"task.histograms": 0, "task.wholes": 0, "task.parts": 0}
    overrides |= {
        "data.train": photos / "train",
        "data.eval": photos / "val",
        "data.workers": 0,
        "steps": 8,
        "batch_size": 8,
        "log_every": 1,
        "eval_every": 0,
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 1e-2,
    }
    return overrides | {key.replace("__", "."): value for key, value in changes.items()}


def micro_arguments(name, photos, **changes):
    """The same, as arguments of `hindsight train`."""
    overrides = micro_overrides(name, photos, **changes)
    return [f"--config={name}:tiny", *(f"--config.{k}={v}" for k, v in overrides.items())]


def micro_config(name, photos, **changes):
    return load_config(f"{name}:tiny", micro_overrides(name, photos, **changes))


def train(name, photos, workdir=None, devices=1, **changes):
    config = micro_config(name, photos, **changes)
    return fit(config, workdir, build_mesh(config.mesh, jax.devices()[:devices]))


def losses(records):
    return [record["loss"] for record in records]
