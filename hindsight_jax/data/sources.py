"""Opens whatever a user names as data."""

import logging
import re
from collections.abc import Sequence

from hindsight_jax.data import folders, listing, paths, scene_source, tables
from hindsight_jax.data.source import Chain, LabelUse, Relabelled, Source
from hindsight_jax.data.table_rows import TABLE_SUFFIXES
from hindsight_jax.errors import UserError

logger = logging.getLogger(__name__)


def open_source(
    spec: str,
    *,
    labels: LabelUse,
    classes: Sequence[str] | None = None,
    multilabel: bool = False,
    tfds_dir: str = "",
) -> Source:
    """Opens a folder, an image, a CSV, a packed folder, `tfds:NAME/SPLIT` or `scenes`.

    With `classes`, labels are matched to them by name, and an unknown class is an error. With
    `multilabel`, labels are multi-hot even if every image has just one.
    """
    source = _open(paths.expand(spec), labels, multilabel, tfds_dir)
    if source.classes and (classes is not None or multilabel):
        return Relabelled(source, classes or source.classes, multilabel or source.multilabel)
    return source


def open_files(paths: Sequence[str], *, tfds_dir: str = "") -> Source:
    """Files, folders and other sources in the order given, without labels."""
    if not paths:
        raise UserError("No images were given.")
    return Chain([open_source(path, labels="ignore", tfds_dir=tfds_dir) for path in paths])


def parts_of(spec: str) -> tuple[str, str]:
    """The training data in `spec`, and the evaluation data that comes with it, or ""."""
    if is_scenes(spec):
        return spec, scene_source.test_spec(spec)
    train, evaluation, *_ = *parts_in(spec).values(), "", ""
    return train or spec, evaluation


def parts_in(spec: str) -> dict[str, str]:
    """The splits in `spec` by name, if it has any: for training first, then by preference."""
    names = _part_names(spec)
    parts = folders.find_parts(names)
    if parts and (others := [name for name in names if name not in parts.values()]):
        logger.warning("Left out what is no split of %s: %s.", spec, ", ".join(others))
    return {split: paths.join(spec, name) for split, name in parts.items()}


def _part_names(spec: str) -> list[str]:
    """The names for which `spec/NAME` is a source too."""
    spec = paths.expand(spec)
    if _is_prepared(spec):
        from hindsight_jax.data import records  # TFDS takes a second to import.

        return records.split_names(spec)
    if paths.is_folder(spec):
        return listing.subfolders(spec)
    return tables.split_names(spec) if _is_table(spec) else []


def _is_table(spec: str) -> bool:
    named = spec.lower().endswith(TABLE_SUFFIXES)
    return named and paths.exists(spec) and not paths.is_folder(spec)


def is_scenes(spec: str) -> bool:
    if not re.fullmatch(r"scenes(/(train|test))?(:.*)?", spec):
        return False
    if paths.exists(spec):
        raise UserError(
            f"{spec!r} names both the built-in scenes and a folder here. Write ./{spec} for the "
            f"folder, or {spec}: for the built-in scenes."
        )
    return True


def _is_prepared(folder: str) -> bool:
    files = (paths.join(folder, name) for name in ("dataset_info.json", "features.json"))
    return bool(folder) and all(map(paths.exists, files))


def _open(spec: str, labels: LabelUse, multilabel: bool, tfds_dir: str) -> Source:
    if is_scenes(spec):
        return scene_source.open_scenes(spec, labelled=labels != "ignore")
    parent, _, last = spec.rstrip("/").rpartition("/")
    if spec.startswith("tfds:"):
        from hindsight_jax.data import records

        return records.open_tfds(spec, labels, paths.expand(tfds_dir))
    exists = paths.exists(spec)
    if _is_prepared(spec if exists else parent):
        from hindsight_jax.data import records

        return records.open_prepared(*((spec, "") if exists else (parent, last)), labels)
    if _is_table(parent):
        return tables.open_table(parent, labels, multilabel, last.lower())
    if not exists:
        raise UserError(
            f"There is no file or folder {spec!r}. Data is a folder, a CSV, a packed folder, "
            "tfds:NAME/SPLIT or scenes."
        )
    if paths.is_folder(spec):
        return folders.open_folder(spec, labels)
    if _is_table(spec):
        return tables.open_table(spec, labels, multilabel)
    if spec.lower().endswith(paths.WORKBOOKS):
        raise UserError(f'{spec} is a workbook. Save it as "CSV UTF-8".')
    if labels == "required":
        raise UserError(f"{spec} has no labels. Give a folder of class folders, or a CSV.")
    return folders.Files("", listing.Names([spec]))
