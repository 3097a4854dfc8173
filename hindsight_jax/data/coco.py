"""COCO's JSON files of boxes and of captions."""

from hindsight_jax.data.annotations import AnnotatedFiles, Annotation, Text, Thing
from hindsight_jax.data.entries import TICKS, Entry, report_left_out, to_number
from hindsight_jax.data.image_finder import ImageFinder

_ENOUGH_TO_JUDGE = 5  # Boxes, before their convention is doubted.


def open_boxes(file: Entry, images: str) -> AnnotatedFiles:
    pictures = _pictures(file)
    names = {number: entry.text("name") for number, entry in file.by_id("categories").items()}
    sizes = {number: entry.size() for number, entry in pictures.items()}
    things: dict[str, list[Thing]] = {number: [] for number in pictures}
    flat = []
    for entry in file.entries("annotations"):
        image = entry.reference("image_id", pictures, "images")
        name = names[entry.reference("category_id", names, "categories")]
        if thing := _thing(entry, name, sizes[image]):
            things[image].append(thing)
        else:
            flat.append(entry.where)
    report_left_out("boxes without width or height", flat)
    annotations = [
        Annotation(entry.where, tuple(things[number]), sizes[number])
        for number, entry in pictures.items()
    ]
    _check_convention(file, annotations)
    files = _files(file, list(pictures.values()), images)
    return AnnotatedFiles(files, annotations, list(dict.fromkeys(names.values())))


def open_captions(file: Entry, images: str) -> AnnotatedFiles:
    pictures = _pictures(file)
    texts: dict[str, list[Text]] = {number: [] for number in pictures}
    for entry in file.entries("annotations"):
        image = entry.reference("image_id", pictures, "images")
        texts[image].append(Text(entry.where, entry.text("caption")))
    kept = [number for number in pictures if texts[number]]
    if not kept:
        raise file.error("it has no captions")
    report_left_out("images without a caption", [pictures[n].where for n in texts if not texts[n]])
    annotations = [
        Annotation(pictures[number].where, texts=tuple(texts[number])) for number in kept
    ]
    return AnnotatedFiles(_files(file, [pictures[number] for number in kept], images), annotations)


def open_images(file: Entry, images: str) -> AnnotatedFiles:
    pictures = list(_pictures(file).values())
    return AnnotatedFiles(_files(file, pictures, images), [Annotation(p.where) for p in pictures])


def _pictures(file: Entry) -> dict[str, Entry]:
    if not (pictures := file.by_id("images")):
        raise file.error("it lists no images")
    return pictures


def _files(file: Entry, pictures: list[Entry], images: str) -> list[tuple[str, int]]:
    finder = ImageFinder(file.where, images)
    return [finder.find(entry.where, str(entry["file_name"])) for entry in pictures]


def _thing(entry: Entry, name: str, size: tuple[float, float] | None) -> Thing | None:
    given = entry["bbox"]
    if not isinstance(given, list) or len(given) != 4:
        raise entry.error("the bbox must be [left, top, width, height]")
    x, y, width, height = (to_number(value, entry.where, "each of the bbox") for value in given)
    if min(width, height) < 0:
        raise entry.error(f"the bbox {given} has a negative width or height")
    if not width * height:
        return None
    if size and (x >= size[0] or y >= size[1] or x + width <= 0 or y + height <= 0):
        raise entry.error(f"the bbox {given} lies outside its image of {size[0]:g} x {size[1]:g}")
    crowd = TICKS.get(str(entry.fields.get("iscrowd") or 0).lower())
    if crowd is None:
        raise entry.error("iscrowd must be 0 or 1")
    filled = entry.number("area") / (width * height) if entry.fields.get("area") else 1.0
    return Thing(name, (x, y, x + width, y + height), crowd, filled)


def _check_convention(file: Entry, annotations: list[Annotation]) -> None:
    """Corners or fractions in a bbox would train without an error, and learn nothing."""
    boxes = [(thing.box, each.size) for each in annotations for thing in each.things]
    wanted = "COCO's are [left, top, width, height] in pixels"
    if boxes and all(max(x, y, right - x, bottom - y) <= 1 for (x, y, right, bottom), _ in boxes):
        raise file.error(f"every bbox is in fractions of its image. {wanted}")
    overshoots = 0
    for (x, y, right, bottom), size in boxes:
        if not (size and x < right - x <= size[0] + 1 and y < bottom - y <= size[1] + 1):
            return
        overshoots += right > size[0] + 1 or bottom > size[1] + 1
    if len(boxes) >= _ENOUGH_TO_JUDGE and 4 * overshoots >= len(boxes):
        raise file.error(f"every bbox looks like [left, top, right, bottom]. {wanted}")
