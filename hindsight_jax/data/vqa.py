"""VQA v2's pair of JSON files: the questions, and the annotations that answer them."""

import sys

from hindsight_jax.data import listing, paths
from hindsight_jax.data.annotations import AnnotatedFiles, Annotation, Text
from hindsight_jax.data.entries import Entry, clean_text, read_json
from hindsight_jax.data.image_finder import ImageFinder
from hindsight_jax.errors import require


def open_questions(file: Entry, images: str, labelled: bool) -> AnnotatedFiles:
    """`file` is either of the two, or one that holds both."""
    asked = file if "questions" in file else _partner(file, "annotations", "questions")
    questions = asked.by_id("questions", "question_id")
    if not questions:
        raise asked.error("it has no questions")
    answers: dict[str, Entry] = {}
    if labelled:
        given = file if "annotations" in file else _partner(file, "questions", "annotations")
        answers = given.by_id("annotations", "question_id")
    texts: dict[str, list[Text]] = {}
    for number, entry in questions.items():
        text = Text(entry.where, entry.text("question"), id=entry["question_id"])
        if labelled:
            answer = answers[entry.reference("question_id", answers, "annotations")]
            if "image_id" in answer and answer.id("image_id") != entry.id("image_id"):
                raise answer.error(f"the question {number} is about another image")
            kind = answer.text("answer_type") if "answer_type" in answer else ""
            text = text._replace(answers=answers_in(answer["answers"], answer.where), kind=kind)
        texts.setdefault(entry.id("image_id"), []).append(text)

    split = str(asked.fields.get("data_subtype", "")).replace("-dev", "")
    finder = ImageFinder(asked.where, images, *filter(None, [split]))
    files = [finder.find(own[0].where, *_file_names(image, split)) for image, own in texts.items()]
    return AnnotatedFiles(files, [Annotation(t[0].where, texts=tuple(t)) for t in texts.values()])


def answers_in(given: object, where: str) -> tuple[str, ...]:
    """From one answer, a list of them, or VQA's list of objects."""
    items = given if isinstance(given, list) else [given]
    require(items, f"{where}: there is no answer.")
    values = (Entry(item, where)["answer"] if isinstance(item, dict) else item for item in items)
    return tuple(sys.intern(clean_text(value, where, "answer")) for value in values)


def _partner(file: Entry, own: str, other: str) -> Entry:
    """The file beside it whose name differs in that word, and perhaps in "OpenEnded_"."""
    folder = paths.parent(file.where)

    def plain(name: str) -> str:
        return name.lower().replace("openended_", "")

    wanted = plain(paths.stem(file.where)).replace(own, other) + ".json"
    for path in (paths.join(folder, name) for name in listing.files_in(folder)):
        if plain(path).endswith("/" + wanted) or plain(path) == wanted:
            return Entry(read_json(path), path)
    raise file.error(f"it has no {other!r}, and there is no {wanted} beside it")


def _file_names(image: str, split: str) -> list[str]:
    padded = image.zfill(12)
    return [
        *(f"COCO_{split}_{padded}.jpg", f"{padded}.jpg", f"abstract_v002_{split}_{padded}.png"),
        *(f"{image}.jpg", f"{image}.png"),
    ]
