"""Visual question answering: the question attends to the graph, and picks from known answers."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hindsight_jax.data.annotations import Annotated, Kind
from hindsight_jax.data.answers import commonest_answers
from hindsight_jax.data.text_targets import QuestionTargets
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.models.text_heads import Answerer
from hindsight_jax.tasks.annotated import Arrays, Describe, Wishes, covers, rounded
from hindsight_jax.tasks.scoring import Scorer
from hindsight_jax.tasks.task import Batch, Labels, Term, mean_term
from hindsight_jax.tasks.text_scoring import AnswerScorer
from hindsight_jax.tasks.texts import USUAL_TOKENS, TextTask, tokenizer_of

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answering(TextTask):
    """The answers are the model's classes. `infer` gives (B, N, answers) "probabilities"."""

    reads: ClassVar[Kind] = "questions"
    truth: ClassVar[tuple[str, ...]] = ("answers", "credits", "kinds")

    texts_per_image: int = 8  # They share its graph. An image with more is several examples.
    most_answers: int = 3129  # the usual count for VQA v2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "task", "texts_per_image", "most_answers")

    def labels_of(self, source: Annotated, earlier: Labels | None) -> Labels:
        questions = [text for annotation in source.survey() for text in annotation.texts]
        answers = commonest_answers(questions)
        if len(answers) > self.most_answers:
            logger.warning(
                "Learning the commonest %d of %d answers (task.most_answers). A question with none "
                "of them teaches nothing, and counts as wrong.",
                *(self.most_answers, len(answers)),
            )
        answers, kinds = answers[: self.most_answers], sorted({q.kind for q in questions} - {""})
        if earlier and covers(earlier.classes, answers):
            answers, kinds = list(earlier.classes), earlier.tables["kinds"]
        tables = self.tokenizer_tables(source, earlier) | {"kinds": kinds}
        return Labels(tuple(answers), tables=tables)

    def targets(self, source: Annotated, labels: Labels) -> QuestionTargets:
        known = labels.classes, labels.tables["kinds"], self.texts_per_image
        return QuestionTargets(source, tokenizer_of(labels), self.max_tokens, *known)

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> Answerer:
        return Answerer(encoder, self.decoder, self.end_token(labels), len(labels.classes), rngs)

    def head_flops(self, spec: EncoderSpec, labels: Labels) -> int:
        logits = 2 * self.texts_per_image * self.decoder_width * len(labels.classes)
        return self.layer_flops(spec, self.texts_per_image * USUAL_TOKENS) + logits

    def head_losses(
        self, head: Answerer, graph: Graph, batch: Batch, smoothing: float
    ) -> dict[str, Term]:
        log_p = jax.nn.log_softmax(head(graph, batch["tokens"]))
        totals = batch["credits"].sum(-1)
        earned = batch["credits"] * jnp.take_along_axis(log_p, batch["answers"], axis=-1)
        losses = -(1 - smoothing) * earned.sum(-1) / jnp.maximum(totals, 1e-6)
        losses -= smoothing * log_p.mean(-1)
        return {"cross_entropy": mean_term(losses, totals > 0)}

    def infer(self, head: Answerer, graph: Graph, batch: Batch) -> Arrays:
        tokens = batch["tokens"]
        return {"probabilities": jax.nn.softmax(head(graph, tokens)), "asked": tokens[..., 0] >= 0}

    def scorer(self, labels: Labels) -> Scorer:
        return AnswerScorer(labels.tables["kinds"])

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores["accuracy"]

    def describer(self, labels: Labels, wishes: Wishes) -> Describe:
        require(wishes.threshold is None, "a model that answers questions takes no threshold")

        def answer(probabilities: np.ndarray) -> dict[str, Any]:
            top = [
                {"answer": labels.classes[number], "probability": rounded(probabilities[number])}
                for number in np.argsort(-probabilities, kind="stable")[: wishes.top_k]
            ]
            return top[0] | {"top": top} if wishes.top_k > 1 else top[0]

        return lambda row: [answer(each) for each in row["probabilities"][row["asked"]]]
