import jax
import numpy as np
import pytest
from scipy import special

from hindsight_jax.data.config import Augmentation
from hindsight_jax.models.presets import preset
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.tasks.task import Labels
from tests import reference
from tests.support import MICRO_MODEL


@pytest.mark.parametrize("multilabel", [False, True])
def test_loss_probabilities_and_shares_equal_plain_readings(multilabel):
    task, spec = Classification(readout="root"), preset("tiny", **MICRO_MODEL)
    skeleton = task.skeleton(spec, Labels(("a", "b", "c"), multilabel))
    weights = reference.random_weights(skeleton)
    hot = np.array([[1, 0, multilabel], [0, 1, 0]], np.float32)
    batch = {
        "image": np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8),
        "aspect": np.ones(2, np.float32),
        "seed": np.zeros((2, 2), np.uint32),
        "valid": np.ones(2, bool),
        "label": hot if multilabel else hot.argmax(1),
    }

    def run(weights):
        model = skeleton(weights)
        terms = task.losses(model, batch, Augmentation(label_smoothing=0.3))
        return task.encode(model, batch), terms, task.evaluate(model, batch)

    graph, terms, outputs = jax.device_get(jax.jit(run)(weights))
    features = (graph.nodes[:, 0] - weights["head.feature_mean"]) / weights["head.feature_scale"]
    logits = features @ weights["head.logits.kernel"] + weights["head.logits.bias"]
    if multilabel:
        chances, targets = special.expit(logits), 0.7 * hot + 0.15
        losses = -targets * np.log(chances) - (1 - targets) * np.log(1 - chances)
    else:
        chances = special.softmax(logits, 1)
        losses = -(0.7 * hot + 0.1) * np.log(chances)
    np.testing.assert_allclose(outputs["probabilities"], chances, atol=1e-5)
    np.testing.assert_allclose(terms["cross_entropy"].value, losses.sum(1), rtol=1e-4)
    shares = [part.mean(1) for part in np.split(np.exp(graph.log_choice), [1, 5], axis=1)]
    np.testing.assert_allclose(terms["extractor_shares"].value, np.stack(shares, 1), atol=1e-6)
