"""Classification, with one label an image or several: fine-tuning and the linear probe."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from hindsight_jax.data.augment import label_targets, mix
from hindsight_jax.data.config import Augmentation
from hindsight_jax.models.encoder import Encoder, Graph
from hindsight_jax.models.model import Model
from hindsight_jax.models.readouts import Placed, place_nodes, pool_nodes
from hindsight_jax.tasks.scoring import ClassScorer, MultilabelScorer, Scorer
from hindsight_jax.tasks.task import (
    Batch,
    HeadFirst,
    Labels,
    Term,
    distorted_canvases,
    example_keys,
)

_STATISTICS_EXAMPLES = 512


def cross_entropy(logits: jax.Array, targets: jax.Array, multilabel: bool) -> jax.Array:
    if multilabel:
        return optax.sigmoid_binary_cross_entropy(logits, targets).sum(-1)
    return optax.softmax_cross_entropy(logits, targets)


class Classifier(nnx.Module):
    def __init__(self, width: int, labels: Labels, rngs: nnx.Rngs) -> None:
        self.class_count, self.multilabel = len(labels.classes), labels.multilabel
        self.feature_mean = nnx.Variable(jnp.zeros(width))
        self.feature_scale = nnx.Variable(jnp.ones(width))
        # With sigmoids, start at the odds of one label an image rather than half of them.
        prior = -np.log(self.class_count) if self.multilabel else 0.0
        self.logits = nnx.Linear(
            width,
            self.class_count,
            kernel_init=nnx.initializers.normal(0.01),
            bias_init=nnx.initializers.constant(prior),
            rngs=rngs,
        )

    def __call__(self, embeddings: jax.Array) -> jax.Array:
        return self.logits((embeddings - self.feature_mean[...]) / self.feature_scale[...])

    def probabilities(self, logits: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(logits) if self.multilabel else jax.nn.softmax(logits)

    def loss(self, logits: jax.Array, targets: jax.Array) -> jax.Array:
        return cross_entropy(logits, targets, self.multilabel)


class ScoredByClass:
    """For a task whose `evaluate` and `outputs` give "probabilities"."""

    def scorer(self, labels: Labels) -> Scorer:
        return (MultilabelScorer if labels.multilabel else ClassScorer)(labels.classes)

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores.get("mean_average_precision", scores["accuracy"])


def standard_scale(variance: jax.Array | np.ndarray) -> jax.Array:
    """The floor keeps a feature that hardly varies from being amplified."""
    return jnp.sqrt(variance + 0.01 * variance.mean() + 1e-8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(ScoredByClass, HeadFirst):
    def build_head(self, encoder: Encoder, labels: Labels, rngs: nnx.Rngs) -> Classifier:
        return Classifier(self.embedding_width(encoder.spec), labels, rngs)

    def remember(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, jax.Array]:
        graph, targets = self._augmented(model, batch, augment)
        # Otherwise they follow from the labels, which take far less room.
        mixed = {"targets": targets} if augment.mixup or augment.cutmix else {}
        if self.readout == "pooling":  # its maps learn with the head
            return {**place_nodes(model.encoder.spec, graph)._asdict(), **mixed}
        return {"embedding": self.embed(model, graph), **mixed}

    def calibrate(self, model: Model, batches: Iterator[Batch]) -> None:
        """A frozen encoder cannot rescale its features, so the head standardises them."""
        embeddings, valid, embed = [], [], jax.jit(_recalled)
        for batch in batches:
            embeddings.append(embed(model.head, batch))
            valid.append(batch["valid"])
            if sum(map(len, valid)) >= _STATISTICS_EXAMPLES:
                break
        features = jnp.concatenate(embeddings)[:_STATISTICS_EXAMPLES]
        where = jnp.concatenate(valid)[:_STATISTICS_EXAMPLES, None]
        model.head.feature_mean.set_value(features.mean(0, where=where))
        model.head.feature_scale.set_value(standard_scale(features.var(0, where=where)))

    def losses(self, model: Model, batch: Batch, augment: Augmentation) -> dict[str, Term]:
        head = model.head
        if "embedding" in batch or "nodes" in batch:
            plain = label_targets(batch["label"], head.class_count, augment.label_smoothing)
            loss = head.loss(head(_recalled(head, batch)), batch.get("targets", plain))
            return {"cross_entropy": Term(loss)}
        graph, targets = self._augmented(model, batch, augment)
        loss = head.loss(head(self.embed(model, graph)), targets)
        return {"cross_entropy": Term(loss), **self.choice_terms(model.encoder.spec, graph)}

    def _augmented(
        self, model: Model, batch: Batch, augment: Augmentation
    ) -> tuple[Graph, jax.Array]:
        """The graph of the distorted and mixed images, and their targets."""
        canvases, targets = mix(
            example_keys(batch, 1),
            distorted_canvases(batch, model.encoder.spec.canvas, augment),
            label_targets(batch["label"], model.head.class_count, augment.label_smoothing),
            batch["valid"],
            augment,
        )
        return self.encode(model, batch, canvases), targets

    def outputs(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        outputs, head = super().outputs(model, batch), model.head
        return outputs | {"probabilities": head.probabilities(head(outputs["embeddings"]))}

    def evaluate(self, model: Model, batch: Batch) -> dict[str, jax.Array]:
        """Without labels in the batch, this is prediction."""
        head = model.head
        logits = head(self.embed(model, self.encode(model, batch)))
        outputs = {"probabilities": head.probabilities(logits)}
        if "label" in batch:
            outputs["loss"] = head.loss(logits, label_targets(batch["label"], head.class_count, 0))
        return outputs


def _recalled(head: Any, batch: Batch) -> jax.Array:
    """The embedding, from what `remember` gave."""
    if "embedding" in batch:
        return batch["embedding"]
    return pool_nodes(head.readout, Placed(*(batch[name] for name in Placed._fields)))
