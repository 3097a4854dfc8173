"""A run's training and evaluation data."""

import dataclasses
import functools
import os

import numpy as np

from hindsight_jax.data import grouping, paths
from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.source import LabelUse, Relabelled, Source, Subset, digest
from hindsight_jax.data.sources import open_source, parts_of
from hindsight_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Splits:
    train: Source
    eval: Source | None
    train_spec: str
    eval_spec: str  # Empty when `eval` is held out of the training data, or absent.

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def multilabel(self) -> bool:
        return self.train.multilabel

    @functools.cached_property
    def fingerprint(self) -> str:
        """Covers the files, their labels and the hold-out."""
        return digest(self.train.fingerprint(), self.eval and self.eval.fingerprint())

    def input_size(self, canvas: int) -> int:
        """The side that the host sends: the canvas, halved while it stays at or above the data."""
        longest, size = self.train.longest_side(), canvas
        while longest is not None and size % 2 == 0 and size // 2 >= longest:
            size //= 2
        return size

    def describe(self) -> str:
        classes = f" in {len(self.classes):,} classes" if self.classes else ""
        several = " (several labels an image)" if self.multilabel else ""
        train = f"Training on {len(self.train):,} images{classes}{several} from {self.train_spec}"
        if self.eval is None:
            return f"{train}; no evaluation data."
        origin = f"from {self.eval_spec}" if self.eval_spec else "held out of the training data"
        return f"{train}; evaluating on {len(self.eval):,} {origin}."


def open_splits(config: DataConfig, *, labelled: bool, seed: int) -> Splits:
    """Opens the data. Labelled data that comes with nothing to evaluate on gives up a part."""
    open_part = functools.partial(open_source, tfds_dir=config.tfds_dir)
    train_spec, eval_spec = parts_of(config.train)
    if config.eval:
        eval_spec = parts_of(config.eval)[1] or config.eval
        check_apart(train_spec, eval_spec)
    if not labelled:
        train = open_part(train_spec, labels="ignore")
        evaluation = open_part(eval_spec, labels="optional") if eval_spec else None
        return Splits(train, evaluation, train_spec, eval_spec)

    train = open_part(train_spec, labels="required")
    if len(train.classes) < 2 and not train.multilabel:
        raise UserError(
            f"{train_spec} has only the class {train.classes[0]!r}, and a classifier needs two. "
            "Give the folder that holds one folder for each class."
        )
    evaluation = None
    if eval_spec:
        # A data set's own test part often comes without labels.
        labels: LabelUse = "required" if config.eval else "all_or_none"
        evaluation = open_part(eval_spec, labels=labels, multilabel=train.multilabel)
    if evaluation is not None and evaluation.classes:
        multilabel = train.multilabel or evaluation.multilabel
        train, evaluation = (
            Relabelled(part, train.classes, multilabel) for part in (train, evaluation)
        )
        return Splits(train, evaluation, train_spec, eval_spec)
    if config.holdout == 0:
        return Splits(train, None, train_spec, "")
    held = grouping.hold_out(train.labels(), train.groups(), config.holdout, seed)
    if not held.any():
        raise UserError(
            f"No class of {train_spec} has enough distinct images or groups to hold some out. "
            "Set data.eval, or set data.holdout=0 to train without evaluating."
        )
    kept, evaluation = Subset(train, np.flatnonzero(~held)), Subset(train, np.flatnonzero(held))
    return Splits(kept, evaluation, train_spec, "")


def check_apart(train_spec: str, eval_spec: str) -> None:
    outer, inner = (
        spec.rstrip("/") if paths.is_remote(spec) else os.path.realpath(paths.expand(spec))
        for spec in (train_spec, eval_spec)
    )
    if inner.startswith(outer + "/") and paths.is_folder(inner):
        raise UserError(
            f"data.eval ({eval_spec}) lies inside data.train ({train_spec}), so its images would "
            "be trained on. Move it out, or give a folder beside it as data.train."
        )
