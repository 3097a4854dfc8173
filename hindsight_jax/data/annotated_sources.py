"""Opens whatever a user names as boxes, scene graphs, captions or questions."""

import re

import numpy as np

from hindsight_jax.data import coco, genome, grouping, listing, paths, text_tables, vqa, yolo
from hindsight_jax.data.annotations import Annotated, AnnotatedFiles, Kind
from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.entries import Entry, entries_in, read_json
from hindsight_jax.data.folders import find_parts
from hindsight_jax.data.scene_annotations import AnnotatedScenes
from hindsight_jax.data.scene_source import test_spec
from hindsight_jax.data.sources import is_scenes
from hindsight_jax.data.splits import Splits, check_apart
from hindsight_jax.errors import UserError, require

_FORMATS = {
    "boxes": "a COCO JSON file, a YOLO folder or its YAML file",
    "graphs": "Visual Genome's scene_graphs.json or relationships.json",
    "captions": "a COCO JSON file of captions, or CSV or JSON Lines with an image and a caption",
    "questions": "VQA v2's JSON, or CSV or JSON Lines with an image, a question and an answer",
}
# Among a folder's files, these go first, in this order.
_USUAL_NAMES = {
    "boxes": ("instances", "coco"),
    "graphs": ("scene_graph", "relationships"),
    "captions": ("caption", "metadata"),
    "questions": ("question", "metadata"),
}


def open_annotated(spec: str, kind: Kind, images: str = "", labelled: bool = True) -> Annotated:
    """One split. `images` is their folder, if they are not beside the annotations.

    Unless `labelled`, a file needs to have only the images, and any questions.
    """
    spec, images = paths.expand(spec), paths.expand(images)
    if is_scenes(spec):
        return AnnotatedScenes(spec, kind)
    path, split = spec, ""
    if paths.is_folder(spec):
        files = _files_in(spec, kind)
        require(len(files) < 2, f"Which of {', '.join(files[:6])} is meant? Give that file.")
        if not files and kind == "boxes":
            return yolo.open_folder(spec)
        require(files, f"{spec} has no {kind}. They come from {_FORMATS[kind]}.")
        path = files[0]
    elif not paths.exists(spec):
        path, _, split = spec.rstrip("/").rpartition("/")
        exists = _has_splits(path, kind) and paths.exists(path)
        require(exists, f"There is no file or folder {spec!r}. Give {_FORMATS[kind]}, or scenes.")

    name, texts = path.lower(), kind in ("captions", "questions")
    if kind == "boxes" and name.endswith(yolo.SUFFIXES):
        return yolo.open_split(path, split or "train")
    if texts and name.endswith(text_tables.SUFFIXES):
        rows = text_tables.read_rows(path)
        return text_tables.open_rows(path, rows, kind, images, split.lower(), labelled)
    require(name.endswith(".json"), f"Can't read {kind} from {path}. Give {_FORMATS[kind]}.")
    content = read_json(path)
    if kind == "graphs":
        return genome.open_graphs(path, content, images)
    if texts and isinstance(content, list):
        return text_tables.open_rows(path, entries_in(content, path), kind, images, "", labelled)
    if kind == "questions":
        return vqa.open_questions(Entry(content, path), images, labelled)
    if not labelled:
        return coco.open_images(Entry(content, path), images)
    return (coco.open_captions if texts else coco.open_boxes)(Entry(content, path), images)


def annotated_parts(spec: str, kind: Kind) -> tuple[str, str]:
    """The training data in `spec`, and the evaluation data that comes with it, or ""."""
    spec = paths.expand(spec)
    if is_scenes(spec):
        return spec, test_spec(spec)
    places: dict[str, str] = {}
    if paths.is_folder(spec):
        files = _files_in(spec, kind)
        if len(files) == 1:
            return annotated_parts(files[0], kind)
        places = {paths.stem(path): path for path in files}
        for folder in (spec, paths.join(spec, "images")):
            if not places and paths.is_folder(folder):
                names = find_parts(listing.subfolders(folder)).values()
                places = {name: paths.join(folder, name) for name in names}
    elif _has_splits(spec, kind) and paths.exists(spec):
        reader = yolo if kind == "boxes" else text_tables
        places = {name: f"{spec}/{name}" for name in reader.split_names(spec)}
    train, evaluation, *_ = *(places[name] for name in find_parts(list(places)).values()), "", ""
    return train or spec, evaluation


def open_annotated_splits(config: DataConfig, kind: Kind, seed: int) -> Splits:
    """Data that comes with nothing to evaluate on gives up some images, with all their labels."""
    train_spec, eval_spec = annotated_parts(config.train, kind)
    if config.eval:
        eval_spec = annotated_parts(config.eval, kind)[1] or config.eval
        check_apart(train_spec, eval_spec)
    train = open_annotated(train_spec, kind, config.images)
    if eval_spec:
        return Splits(train, open_annotated(eval_spec, kind, config.images), train_spec, eval_spec)
    if config.holdout == 0:
        return Splits(train, None, train_spec, "")
    if isinstance(train, AnnotatedFiles):
        held = grouping.hold_out(np.zeros(len(train), int), train.groups(), config.holdout, seed)
        if held.any():
            return Splits(train.select(~held), train.select(held), train_spec, "")
    raise UserError(
        f"No images of {train_spec} can be held out. Set data.eval, or set data.holdout=0 to train "
        "without evaluating."
    )


def names_annotations(spec: str, kind: Kind) -> bool:
    """Whether it is an annotation file or a split of one, rather than images."""
    places = spec, spec.rpartition("/")[0]
    return spec.lower().endswith(".json") or any(_has_splits(place, kind) for place in places)


def _has_splits(path: str, kind: Kind) -> bool:
    suffixes = {"boxes": yolo.SUFFIXES, "graphs": ()}.get(kind, text_tables.SUFFIXES)
    return path.lower().endswith(suffixes) and not paths.is_folder(path)


def _files_in(folder: str, kind: Kind) -> list[str]:
    """The files in a folder, or in its `annotations`, that look like annotations of this kind."""
    if kind == "boxes" and (settings := yolo.settings_in(folder)):
        return [settings]
    suffixes = (".json", *(text_tables.SUFFIXES if kind in ("captions", "questions") else ()))
    places = filter(paths.is_folder, (folder, paths.join(folder, "annotations")))
    files = [
        paths.join(place, name)
        for place in places
        for name in listing.files_in(place)
        # Label Studio writes notes.json beside YOLO labels.
        if name.lower().endswith(suffixes) and not re.match(r"(?i)readme|licen[cs]e|notes\.", name)
    ]
    for word in _USUAL_NAMES[kind]:
        if usual := [path for path in files if word in paths.stem(path).lower()]:
            return usual
    return files
