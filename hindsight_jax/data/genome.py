"""Visual Genome's scene_graphs.json and relationships.json."""

import sys
from typing import Any

from hindsight_jax.data import paths
from hindsight_jax.data.annotations import AnnotatedFiles, Annotation, Thing
from hindsight_jax.data.entries import (
    Entry,
    clean_text,
    entries_in,
    folded,
    read_json,
    report_left_out,
)
from hindsight_jax.data.image_finder import ImageFinder
from hindsight_jax.data.scenes import Relation
from hindsight_jax.errors import require

_FOLDERS = ("VG_100K", "VG_100K_2")


def open_graphs(path: str, content: Any, images: str) -> AnnotatedFiles:
    finder, sizes = ImageFinder(path, images, *_FOLDERS), _sizes(path)
    files, annotations, faulty = [], [], list[str]()
    for entry in entries_in([content] if isinstance(content, dict) else content, path):
        number = entry.id("image_id")
        names = [f"{number}{suffix}" for suffix in (".jpg", ".png", ".jpeg")]
        files.append(
            finder.find(
                entry.where, *([str(entry["file_name"])] if "file_name" in entry else names)
            )
        )
        annotations.append(_graph(entry, entry.size() or sizes.get(number), faulty))
    require(annotations, f"{path} lists no images.")
    report_left_out("objects and relationships with a blank name or a box of no size", faulty)
    return AnnotatedFiles(files, annotations)


def _sizes(path: str) -> dict[str, tuple[float, float] | None]:
    """The sizes that the boxes were drawn on, so that images may have been shrunk since."""
    table = paths.join(paths.parent(path), "image_data.json")
    entries = entries_in(read_json(table), table) if paths.exists(table) else ()
    return {
        entry.id("image_id" if "image_id" in entry else "id"): entry.size() for entry in entries
    }


def _graph(image: Entry, size: tuple[float, float] | None, faulty: list[str]) -> Annotation:
    things: list[Thing] = []
    places: dict[str, int | None] = {}

    def place(entry: Entry) -> int | None:
        if (number := entry.id("object_id")) not in places:
            if thing := _thing(entry):
                things.append(thing)
            else:
                faulty.append(entry.where)
            places[number] = len(things) - 1 if thing else None
        return places[number]

    def end(entry: Entry, role: str) -> int | None:
        if role in entry:
            return place(Entry(entry[role], f"{entry.where}, {role}"))
        return places[entry.reference(f"{role}_id", places, "image's objects")]

    for entry in image.entries("objects") if "objects" in image else ():
        place(entry)
    relations = []
    for entry in image.entries("relationships"):
        subject, target = end(entry, "subject"), end(entry, "object")
        if not (predicate := _name(entry["predicate"], entry, "predicate")):
            faulty.append(entry.where)
        elif subject is not None and target is not None and subject != target:
            relations.append(Relation(subject, predicate, target))
    return Annotation(image.where, tuple(things), size, tuple(dict.fromkeys(relations)))


def _thing(entry: Entry) -> Thing | None:
    names = entry["name" if "name" in entry else "names"]
    name = _name((names or [""])[0] if isinstance(names, list) else names, entry, "name")
    x, y, width, height = map(entry.number, "xywh")
    if min(width, height) < 0:
        raise entry.error("the width or height is negative")
    return Thing(name, (x, y, x + width, y + height)) if name and width * height else None


def _name(value: Any, entry: Entry, what: str) -> str:
    """The data set has "ON" beside "on", and some blanks."""
    if isinstance(value, str) and not value.strip():
        return ""
    return sys.intern(folded(clean_text(value, entry.where, what)).rstrip("."))
