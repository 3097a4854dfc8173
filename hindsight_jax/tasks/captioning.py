"""Captions: a text decoder over the graph."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hindsight_jax.data.annotations import Annotated, Kind
from hindsight_jax.data.text_targets import CaptionTargets
from hindsight_jax.errors import require, require_at_least
from hindsight_jax.models.detectors import take
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.models.text_heads import Captioner
from hindsight_jax.tasks.annotated import Arrays, Describe, Wishes
from hindsight_jax.tasks.scoring import Scorer
from hindsight_jax.tasks.task import Batch, Labels, Term, example_keys, mean_term
from hindsight_jax.tasks.text_scoring import CaptionScorer
from hindsight_jax.tasks.texts import USUAL_TOKENS, TextTask, tokenizer_of

MOST_BEAMS = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Captioning(TextTask):
    """`infer` gives the beams, best first: "tokens", "log_probabilities" and "finished"."""

    reads: ClassVar[Kind] = "captions"
    truth: ClassVar[tuple[str, ...]] = ("references",)

    texts_per_image: int = 5  # drawn anew at each step; they share the image's graph
    beams: int = 3  # 1 is greedy

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "task", "texts_per_image")
        require(1 <= self.beams <= MOST_BEAMS, f"beams must be from 1 to {MOST_BEAMS}")

    def labels_of(self, source: Annotated, earlier: Labels | None) -> Labels:
        return Labels(tables=self.tokenizer_tables(source, earlier))

    def targets(self, source: Annotated, labels: Labels) -> CaptionTargets:
        return CaptionTargets(source, tokenizer_of(labels), self.max_tokens)

    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> Captioner:
        end = self.end_token(labels)
        return Captioner(encoder, self.decoder, end, end + 1, rngs)

    def head_flops(self, spec: EncoderSpec, labels: Labels) -> int:
        rows = self.texts_per_image * USUAL_TOKENS
        return self.layer_flops(spec, rows) + 2 * rows * self.decoder_width * self.end_token(labels)

    def head_losses(
        self, head: Captioner, graph: Graph, batch: Batch, smoothing: float
    ) -> dict[str, Term]:
        tokens = batch["tokens"]
        if (count := tokens.shape[1]) > self.texts_per_image:
            lots = jax.vmap(lambda key: jax.random.uniform(key, (count,)))(example_keys(batch, 1))
            order = jnp.argsort(lots + (tokens[..., 0] < 0), axis=1)
            tokens = take(tokens, order[:, : self.texts_per_image])
        log_p, real = jax.nn.log_softmax(head(graph, tokens)), tokens >= 0
        right = jnp.take_along_axis(log_p, tokens[..., None], axis=-1)[..., 0]
        losses = -(1 - smoothing) * right - (smoothing * log_p.mean(-1) if smoothing else 0)
        return {"cross_entropy": mean_term(losses, real)}

    def infer(self, head: Captioner, graph: Graph, batch: Batch) -> Arrays:
        tokens, log_probabilities, finished = head.write(graph, self.beams, self.max_tokens + 1)
        return {"tokens": tokens, "log_probabilities": log_probabilities, "finished": finished}

    def scorer(self, labels: Labels) -> Scorer:
        return CaptionScorer(tokenizer_of(labels))

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores["cider"]

    def describer(self, labels: Labels, wishes: Wishes) -> Describe:
        require(wishes.threshold is None, "a captioner takes no threshold")
        require(wishes.top_k <= self.beams, f"top-k can't be above the beams, {self.beams}")
        tokenizer = tokenizer_of(labels)

        def describe(row: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
            top = [
                {
                    "caption": tokenizer.decode(row["tokens"][beam].tolist()),
                    "probability": float(f"{np.exp(float(row['log_probabilities'][beam])):.4g}"),
                    "finished": bool(row["finished"][beam]),
                }
                for beam in range(wishes.top_k)
            ]
            return [top[0] | {"top": top} if wishes.top_k > 1 else top[0]]

        return describe
