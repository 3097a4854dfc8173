"""YOLO data sets: a text file of boxes for each image, and perhaps a YAML file of names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from hindsight_jax.data import listing, paths
from hindsight_jax.data.annotations import AnnotatedFiles, Annotation, Thing
from hindsight_jax.data.entries import clean_text, read_lines, read_text, report_left_out, to_number
from hindsight_jax.errors import UserError, require

SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names")
_SPLITS = ("train", "val", "test")
_MOST_OVERSHOOT = 0.1  # Tools round, and let a box hang a little over the edge.


class _Scheme(NamedTuple):
    names: dict[int, str]  # Empty if no file names the classes.
    origin: str = ""
    keypoints: bool = False


def settings_in(folder: str) -> str:
    """The folder's YAML file of class names, or ""."""
    found = [
        paths.join(folder, name)
        for name in listing.files_in(folder)
        if name.lower().endswith(SUFFIXES)
        and re.search(r"(?m)^\W?names\W?\s*:", read_text(paths.join(folder, name)))
    ]
    require(len(found) < 2, f"{' and '.join(found)} each describe a data set. Give one of them.")
    return found[0] if found else ""


def split_names(path: str) -> list[str]:
    settings = _settings(path)
    return [split for split in _SPLITS if settings.get(split)]


def open_split(path: str, split: str) -> AnnotatedFiles:
    settings = _settings(path)
    require(settings.get(split), f"{path} has no entry {split!r} that says where the images are.")
    places = settings[split] if isinstance(settings[split], list) else [settings[split]]
    images = [image for place in places for image in _images(_resolve(path, settings, str(place)))]
    return _open(f"{path}/{split}", images, _scheme(path))


def open_folder(folder: str) -> AnnotatedFiles:
    inner = paths.join(folder, "images")
    images = list(_images(inner if paths.is_folder(inner) else folder))
    return _open(folder, images, _scheme_near(folder, images))


def _settings(path: str) -> dict:
    try:  # This loader leaves classes such as "no" and "007" as text.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    require(isinstance(settings, dict), f"{path} needs the entries train, val and names.")
    return settings


def _resolve(path: str, settings: dict, place: str) -> str:
    here, place = paths.parent(path), place.replace("\\", "/")
    # `path` is often another machine's, and Roboflow begins each place with a needless "../".
    root = paths.join(here, paths.expand(str(settings.get("path", "")))).removesuffix("/.")
    candidates = [
        paths.join(base, name)
        for name in (place, place.removeprefix("../"))
        for base in (root, here)
    ]
    found = next(filter(paths.exists, candidates), None)
    if found is None:
        raise UserError(f"{path} names {place!r}, and there is no {candidates[0]}.")
    return found


def _images(place: str) -> Iterator[str]:
    """Those in a folder, or those that a text file lists."""
    if paths.is_folder(place):
        yield from (paths.join(place, name) for name in listing.list_images(place, (".txt",)))
        return
    for number, line in read_lines(place):
        image = paths.join(paths.parent(place), paths.portable(line))
        require(paths.exists(image), f"{place}, line {number}: there is no file {image}.")
        yield image


def _scheme(path: str) -> _Scheme:
    if not path.lower().endswith(SUFFIXES):
        return _Scheme(
            {line - 1: clean_text(n, path, "name") for line, n in read_lines(path)}, path
        )
    settings = _settings(path)
    given = settings.get("names", [])
    given = given if isinstance(given, dict) else dict(enumerate(given)) if given else {}
    require(
        not isinstance(settings.get("names"), str) and all(str(n).isdecimal() for n in given),
        f"{path}: names must be a list, or map class numbers to names.",
    )
    names = {int(n): clean_text(name, f"{path}, names[{n}]", "name") for n, name in given.items()}
    return _Scheme(dict(sorted(names.items())), path, "kpt_shape" in settings)


def _scheme_near(folder: str, images: list[str]) -> _Scheme:
    above = paths.parent(folder)
    beside_labels = [paths.parent(_label_path(image)) for image in images[:1]]
    for place in (*beside_labels, folder, above, paths.parent(above)):
        lists = filter(paths.exists, (paths.join(place, name) for name in _NAME_LISTS))
        if paths.is_folder(place or ".") and (found := settings_in(place) or next(lists, "")):
            return _scheme(found)
    return _Scheme({})


def _label_path(image: str) -> str:
    """In the `labels` folder that mirrors `images`, if there is one, or beside the image."""
    beside = image.rpartition(".")[0] + ".txt"
    before, found, after = ("/" + beside).rpartition("/images/")
    mirrored = f"{before}/labels/{after}"[1:]
    return mirrored if found and not paths.exists(beside) else beside


def _open(spec: str, images: list[str], scheme: _Scheme) -> AnnotatedFiles:
    require(images, f"There are no images in {spec}.")
    annotations, flat, labelled = [], list[str](), 0
    for image in images:
        if paths.exists(path := _label_path(image)):
            annotations.append(Annotation(path, tuple(_things(path, scheme, flat))))
            labelled += 1
        else:  # YOLO's way to say that an image has no objects.
            annotations.append(Annotation(image))
    require(
        labelled,
        f"{spec} has no boxes: there is no {_label_path(images[0])}, nor its like for another "
        "image. Boxes come from a COCO JSON file, or from a YOLO folder or its YAML file.",
    )
    report_left_out("boxes without width or height", flat)
    seen = {thing.name for each in annotations for thing in each.things}
    classes = list(dict.fromkeys(scheme.names.values())) or sorted(seen, key=int)
    return AnnotatedFiles([(i, paths.file_size(i)) for i in images], annotations, classes)


def _things(path: str, scheme: _Scheme, flat: list[str]) -> Iterator[Thing]:
    # An exact repeat is one object.
    for line, number in {line: number for number, line in read_lines(path)}.items():
        where = f"{path}, line {number}"
        label, *values = (to_number(cell, where, "each value") for cell in line.split())
        values = values[:4] if scheme.keypoints else values
        require(
            len(values) >= 4 and len(values) % 2 == 0,
            f"{where}: {1 + len(values)} numbers. A line is a class and then the centre's x and y, "
            "the width and the height, or an outline's points.",
        )
        require(
            all(-_MOST_OVERSHOOT <= value <= 1 + _MOST_OVERSHOOT for value in values),
            f"{where}: the numbers after the class must be fractions of the image, from 0 to 1.",
        )
        require(label >= 0 and label.is_integer(), f"{where}: {label:g} is no class number.")
        require(
            not scheme.names or label in scheme.names,
            f"{where}: {scheme.origin} has no name for the class {label:g}.",
        )
        if len(values) == 4:
            x, y, width, height = values
            require(min(width, height) >= 0, f"{where}: the width or height is negative.")
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        if box[0] < box[2] and box[1] < box[3]:
            yield Thing(scheme.names.get(int(label), str(int(label))), box)
        else:
            flat.append(where)
