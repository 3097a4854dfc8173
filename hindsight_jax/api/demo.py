"""The main job in small: pretrain, restore, fine-tune, evaluate, and report."""

import logging
import os
import pathlib
import re
import shlex
import shutil
import sys
from typing import Any

import numpy as np

from hindsight_jax.api import demo_data
from hindsight_jax.api.loading import load
from hindsight_jax.api.model import LoadedModel
from hindsight_jax.api.outputs import new_file
from hindsight_jax.api.patching import patches_of, patchify
from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.scene_wholes import TWINS
from hindsight_jax.data.source import Source, Subset, digest
from hindsight_jax.data.splits import Splits, open_splits
from hindsight_jax.errors import require
from hindsight_jax.figures.pictures import shrunk
from hindsight_jax.figures.report import Guess, Report, report_page
from hindsight_jax.models.presets import preset
from hindsight_jax.storage.description import plain
from hindsight_jax.training.config import Config
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.loop import fit

logger = logging.getLogger(__name__)

# How many images each stage trains on, which sets the demo's length.
VIEWS = {"pretrain": 16_000, "finetune": 42_000}
_MOST_EPOCHS = 200
_EVALUATIONS = {"pretrain": 1, "finetune": 4}
_RECONSTRUCTIONS, _GUESSES, _SHOWN_SIDE = 8, 16, 256


def run_demo(data: str, workdir: str | os.PathLike[str], steps: int | None = None) -> pathlib.Path:
    """Returns the report's path. Other data or settings get another folder within `workdir`."""
    require("://" not in os.fspath(workdir), "the demo's --workdir must be on a local disk")
    given, unlabelled = demo_data.open_data(data)
    configs = {stage: _config(stage, steps, len(given.train), {}) for stage in VIEWS}
    spec = preset(configs["pretrain"].preset, **configs["pretrain"].model)
    name = re.sub(r"[^\w-]+", "-", pathlib.Path(data).name)[:40].strip("-") or "photos"
    key = digest(given.fingerprint, plain(configs), plain(spec))[:8]
    folder = pathlib.Path(workdir).expanduser() / f"{name}-{key}"

    source = data
    if demo_data.suits_copying(given):
        copies = folder / ".photos"  # hidden, in case `workdir` lies within the data
        source = str(copies.absolute())
        demo_data.copy_small(given, copies, max(4 * spec.canvas, 128))
    splits = open_splits(DataConfig(train=source), labelled=not unlabelled, seed=0)

    def train(stage: str, **changes: Any) -> list[dict[str, Any]]:
        config = _config(stage, steps, len(given.train), {"data.train": source, **changes})
        return fit(config, folder / stage).records

    logger.info("Pretraining, without labels")
    pretraining = train("pretrain")
    results: dict[str, Any] = {}
    if unlabelled:
        logger.warning("No classifier is trained: %s", unlabelled)
    else:
        logger.info("Fine-tuning the pretrained encoder")
        results["finetuning"] = train("finetune", init=(folder / "pretrain").resolve())
        logger.info("Evaluating the last checkpoint")
        assert splits.eval is not None
        classifier = load(folder / "finetune")
        results["scores"] = classifier.evaluate(splits.eval, on_broken=_already_named)
        results["guesses"] = _guesses(classifier, _sample(splits.eval, _GUESSES))
        logger.info("Accuracy on held-out images: %.1f%%", 100 * results["scores"]["accuracy"])

    shown = _sample(splits.eval or splits.train, _RECONSTRUCTIONS)
    (image,), _ = shown.read([0])
    kind = "built-in scenes" if data == "scenes" else f"images from {data}"
    report = Report(
        data=f"{len(splits.train):,} {kind}",
        notes=_notes(data, given, splits, unlabelled),
        photo=shrunk(image, _SHOWN_SIDE),
        grids=patches_of(image, spec),
        quadtree=patchify(image, levels=5, patch_size=8, splits=24),
        views=load(folder / "pretrain").reconstruct(shown),
        pretraining=pretraining,
        next_steps=_next_steps(folder, data, bool(unlabelled)),
        **results,
    )
    with new_file(folder / "report.html", overwrite=True) as file:
        file.write(report_page(report))
    logger.info("Open the report in a browser:")
    return folder / "report.html"


def _config(stage: str, steps: int | None, examples: int, changes: dict[str, Any]) -> Config:
    if steps is None:
        views = min(VIEWS[stage], _MOST_EPOCHS * examples)
        steps = max(views // load_config(f"{stage}:tiny").batch_size, 50)
    overrides = {
        "steps": steps,
        "log_every": max(steps // 60, 1),
        "eval_every": max(-(-steps // _EVALUATIONS[stage]), 50),
        **changes,
    }
    if stage == "pretrain":  # a normalised patch could be shown only with its true colours lent
        overrides["task.normalise_targets"] = False
    elif changes.get("data.train") == "scenes":  # drawn at the canvas's size, so a crop blurs them
        overrides |= {"augment.crop_area": 1.0, "augment.shift": 1 / 16}
    return load_config(f"{stage}:tiny", overrides)


def _already_named(index: int, error: Exception) -> None:
    """Training has warned of each broken file."""


def _sample(source: Source, count: int) -> Source:
    """Readable images, drawn at random."""
    drawn = np.random.default_rng(1).permutation(len(source))[: 2 * count]
    return Subset(source, drawn[demo_data.readable(source, drawn)][:count])


def _guesses(classifier: LoadedModel, source: Source) -> list[Guess]:
    images, labels = source.read(range(len(source)))
    assert labels is not None
    guesses = []
    for image, label, row in zip(images, labels, classifier.predict(source), strict=True):
        truth = [source.classes[i] for i in (np.flatnonzero(label) if label.ndim else [label])]
        photo, guess = shrunk(image, 128), row["label"]
        guesses.append(Guess(photo, ", ".join(truth), guess, row["probability"], guess in truth))
    return guesses


def _notes(data: str, given: Splits, used: Splits, unlabelled: str) -> list[str]:
    notes = []
    if data == "scenes":
        pairs = ", ".join(f"{first} and {second}" for first, second in TWINS)
        notes.append(
            "A scene is a whole made of simple parts, on clutter. Some classes have the same parts "
            f"and differ only in their arrangement: {pairs}."
        )
    elif not unlabelled:
        notes.append(
            "A model this small, trained from nothing, is weak on photos. The first step under "
            '"What to try next" starts from public weights, and is the way to a good classifier.'
        )
    if len(used.train) < len(given.train):
        notes.append(
            f"The demo used {len(used.train):,} of the {len(given.train):,} training images: it "
            "leaves out unreadable files, and takes a sample of a large set to stay short."
        )
    if unlabelled:
        notes.append(f"No classifier was trained. {unlabelled}")
    if used.eval is None:
        notes.append("There were too few images to hold any out: those below were trained on.")
    return notes


def _next_steps(folder: pathlib.Path, data: str, unlabelled: bool) -> dict[str, list[str]]:
    """Commands, by what they are for."""
    run = shlex.quote(str(folder / ("pretrain" if unlabelled else "finetune")))
    photos = "photos/" if data == "scenes" or unlabelled else shlex.quote(data)
    activate = pathlib.Path(sys.prefix, "bin", "activate")
    needed = activate.exists() and not shutil.which("hindsight")  # as after `make demo`
    return {
        "Train a good classifier from public weights, on photos in one folder for each class": [
            *([f"source {shlex.quote(str(activate))}"] if needed else []),
            "hindsight train --config=probe:tiny --workdir=runs/mine \\\n"
            f"    --config.init=facebook/dinov2-small --config.data.train={photos}",
        ],
        "Use this demo's model": [
            *([] if unlabelled else [f"hindsight predict {run} photo.jpg"]),
            f"hindsight show {run} photo.jpg --out=inside.html",
            f"hindsight embed {run} {photos} --out=embeddings.npz",
            f"hindsight export {run} exported/",
        ],
        "Pretrain for longer": [
            "hindsight train --config=pretrain:tiny --workdir=runs/pre "
            f"--config.data.train={shlex.quote(data)}"
        ],
    }
