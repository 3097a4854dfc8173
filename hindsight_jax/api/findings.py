"""Boxes, scene graphs, captions and answers from a loaded model."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hindsight_jax.api.batching import Runner
from hindsight_jax.api.inputs import Images, as_source, is_path, path_of
from hindsight_jax.data.annotated_sources import annotated_parts, names_annotations, open_annotated
from hindsight_jax.data.annotations import Annotated, Annotation, Text, WrongImages
from hindsight_jax.data.entries import clean_text
from hindsight_jax.data.listing import IMAGE_SUFFIXES
from hindsight_jax.data.paths import expand, is_folder
from hindsight_jax.data.pipeline import OnBroken
from hindsight_jax.data.source import Chain, Derived, Source
from hindsight_jax.data.sources import is_scenes, open_files
from hindsight_jax.data.text_targets import QuestionTargets
from hindsight_jax.errors import require
from hindsight_jax.tasks.annotated import AnnotatedTask, Wishes
from hindsight_jax.tasks.scoring import each_row
from hindsight_jax.tasks.task import Labels

Questions = str | Sequence[str] | None

_TOKEN_BUCKET = 16  # so that questions of many lengths share one compiled program
_ASK = "give a question, or one file of questions in place of the images"


class Finder:
    """The part of a loaded model that only these tasks have."""

    def __init__(self, task: AnnotatedTask, labels: Labels, run: Runner) -> None:
        self.task, self._labels, self._run = task, labels, run
        # A task's function is compiled once for each identity that it has.
        self._by_beams = {getattr(task, "beams", None): task}

    def with_beams(self, beams: int | None) -> AnnotatedTask:
        if beams is None:
            return self.task
        require(self.task.reads == "captions", "only a captioner searches with beams")
        if beams not in self._by_beams:
            self._by_beams[beams] = dataclasses.replace(self.task, beams=beams)  # type: ignore[call-arg]
        return self._by_beams[beams]

    def test_part(self, name: str) -> str:
        return annotated_parts(name, self.task.reads)[1]

    def open_labelled(self, data: str | Source, images: str, wrong: bool, tfds_dir: str) -> Source:
        kind = self.task.reads
        if isinstance(data, str):
            data = open_annotated(data, kind, images)
        require(isinstance(data, Annotated), f"this model is scored on data with {kind}")
        assert isinstance(data, Annotated)
        if wrong:
            require(kind in ("captions", "questions"), "wrong images test captions and questions")
            data = WrongImages(data)
        return self.task.targets(data, self._labels)

    def open_inputs(
        self, names: Sequence[str], question: Questions, images: str = "", tfds_dir: str = ""
    ) -> Source:
        """Named images or, where no question is given, a file of questions."""
        kind = self.task.reads
        if kind == "questions" and not question:
            name = expand(names[0])
            require(len(names) == 1 and not name.lower().endswith(IMAGE_SUFFIXES), _ASK)
            require(not is_folder(name), _ASK)
            return open_annotated(name, kind, images, labelled=False)

        def part(name: str) -> Source:
            if is_scenes(name) or names_annotations(name, kind):
                return open_annotated(name, kind, images, labelled=False)
            return open_files([name], tfds_dir=tfds_dir)

        return Chain([part(name) for name in names])

    def predictions(
        self,
        images: Images,
        wishes: Wishes,
        question: Questions,
        beams: int | None,
        on_broken: OnBroken | None = None,
        progress: bool = False,
    ) -> Iterator[list[dict[str, Any]]]:
        """`predict`'s rows, a batch at a time."""
        task, asks = self.with_beams(beams), self.task.reads == "questions"
        require(asks or not question, "only a model trained with vqa answers questions")
        require(0 <= (wishes.threshold or 0) <= 1, "the threshold must be from 0 to 1")
        describe = task.describer(self._labels, wishes)
        given = (
            self.open_inputs([os.fspath(images)], question)
            if is_path(images)
            else as_source(images)
        )
        source = self._questions(given, question) if asks else given
        for rows in self._run(task.evaluate, source, on_broken=on_broken, progress=progress):
            found = []
            for row in each_row(rows):
                index = int(row["index"])
                if isinstance(source, QuestionTargets):
                    about = [
                        {"path": path_of(given, source.origin(index)), "question": text.text}
                        | ({} if text.id is None else {"question_id": text.id})
                        for text in source.questions(index)
                    ]
                else:
                    about = [{"path": path_of(given, index)}]
                found += [each | told for each, told in zip(about, describe(row), strict=True)]
            yield found

    def _questions(self, source: Source, question: Questions) -> Source:
        if question:
            source = _Asked(source, [question] if isinstance(question, str) else question)
        require(isinstance(source, Annotated), _ASK)
        targets = self.task.with_targets(source, self._labels)
        assert isinstance(targets, QuestionTargets)
        targets.length += -targets.length % _TOKEN_BUCKET
        return targets


class _Asked(Derived, Annotated):
    """The same questions of each image."""

    def __init__(self, source: Source, questions: Sequence[str]) -> None:
        super().__init__(source)
        where = "the question given"
        texts = tuple(Text(where, clean_text(each, where, "question")) for each in questions)
        self._annotation = Annotation(where, texts=texts)

    def annotation(self, index: int) -> Annotation:
        return self._annotation

    def survey(self) -> Iterable[Annotation]:
        return [self._annotation]
