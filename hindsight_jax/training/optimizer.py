"""Optax transformations and their schedule."""

import re
from collections.abc import Iterable

import numpy as np
import optax

from hindsight_jax.models.encoder import is_addition
from hindsight_jax.training.config import OptimizerConfig

_LINEAR_DECAY = 0.75  # the last share of the steps after the warm-up; the peak holds until then


def build_optimizer(
    config: OptimizerConfig, names: Iterable[str], depth: int, public: bool = False
) -> optax.GradientTransformation:
    """At a rate of 1. The step takes the rate as an argument, so no schedule is compiled in.

    `public` says that the encoder holds public ViT weights, which take a rate of their own.
    """
    names = list(names)
    # By name, not by rank: the stacked extractors' biases are matrices.
    decayed = {name: name.endswith(".kernel") for name in names}
    if config.name == "muon":
        # Muon would also stir the directions of a public kernel that the gradient barely touches.
        kept = ("encoder.",) if public else ()
        rule = _muon(config, {name: decayed[name] and not name.startswith(kept) for name in names})
    elif config.name == "sgd":
        decay = optax.add_decayed_weights(config.weight_decay, decayed)
        rule = optax.chain(decay, optax.sgd(1.0, momentum=config.b1 or None))
    else:
        build = {"adamw": optax.adamw, "lamb": optax.lamb}[config.name]
        rule = build(
            1.0, b1=config.b1, b2=config.b2, weight_decay=config.weight_decay, mask=decayed
        )
    scales = {name: _share_of_rate(config, name, depth, public) for name in names}
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm or np.inf),
        rule,
        optax.stateless(lambda updates, _: {n: scales[n] * u for n, u in updates.items()}),
    )


def _muon(config: OptimizerConfig, kernels: dict[str, bool]) -> optax.GradientTransformation:
    """Orthogonalised updates for the kernels, sized like AdamW's, and Adam for the rest."""

    def axes(name: str) -> optax.contrib.MuonDimensionNumbers | None:
        if not kernels[name] or name == "head.logits.kernel":
            return None
        # Each of the stacked extractors is a matrix of its own.
        inputs = (1, 2, 3) if ".convolutions." in name else -2
        return optax.contrib.MuonDimensionNumbers(inputs, -1)

    return optax.contrib.muon(
        1.0,
        beta=config.b1,
        weight_decay=config.weight_decay,
        adam_b1=config.b1,
        adam_b2=config.b2,
        muon_weight_dimension_numbers=lambda weights: {name: axes(name) for name in weights},
        consistent_rms=0.2,
    )


def _share_of_rate(config: OptimizerConfig, name: str, depth: int, public: bool) -> float:
    decay = config.layer_decay ** _layers_above(name, depth)
    if not (public and name.startswith("encoder.") and config.learning_rate):
        return decay
    if is_addition(name):
        return min(1, config.additions_rate / config.learning_rate)
    return min(1, config.public_rate / config.learning_rate) * decay


def _layers_above(name: str, depth: int) -> int:
    if layer := re.match(r"encoder\.layers\.(\d+)\.", name):
        return depth - int(layer[1])
    return 0 if name.startswith(("head.", "encoder.final_norm.")) else depth + 1


def learning_rates(config: OptimizerConfig, batch_size: int, steps: int) -> np.ndarray:
    """One for each step: a linear warm-up, then the schedule. Neither end wastes a step at zero."""
    power = {"none": 0, "sqrt": 0.5, "linear": 1}[config.scaling]
    peak = config.learning_rate * (batch_size / config.reference_batch) ** power
    warmup = max(1, round(config.warmup * steps))
    step = np.arange(1, steps + 1)
    done = (step - warmup) / (steps + 1 - warmup)
    later = {
        "cosine": (1 + np.cos(np.pi * done)) / 2,
        "linear": np.minimum(1, (1 - done) / _LINEAR_DECAY),
        "constant": np.ones(steps),
    }[config.schedule]
    return (peak * np.where(step < warmup, step / warmup, later)).astype(np.float32)


def average_decay(config: OptimizerConfig, step: int) -> float:
    """Lower at first, so that a short run's average is not mostly its initial weights."""
    return min(config.average, step / (step + 9))
