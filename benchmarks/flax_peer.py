"""The Flax contender: its losses and its step. It imports nothing from the package."""

import functools
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util

from benchmarks.case import FILL, Arrays, Case, check_peers_cover
from benchmarks.flax_cutting import Cutter
from benchmarks.flax_model import Classifier, Decoder, Encoder

Tree = dict[str, Any]


def from_uniform(log_choice: jax.Array) -> jax.Array:
    return (jnp.exp(log_choice) * (log_choice + math.log(log_choice.shape[-1]))).sum(-1).mean()


def forward(case: Case, form: str, weights: Tree, batch: Tree) -> jax.Array:
    """The loss or, in inference, the probabilities."""
    paths = {re.sub(r"\.(\d+)", r"_\1", name): weight for name, weight in weights.items()}
    parameters = traverse_util.unflatten_dict(paths, sep=".")

    def apply(module: Any, part: str, *inputs: jax.Array) -> Any:
        return module.apply({"params": parameters[part]}, *inputs)

    cutter, images = Cutter(case), (batch["image"].astype(jnp.float32) / 255, batch["aspect"])
    if case.work == "pretrain":
        cut = jax.vmap(cutter.masked)(*images, batch["mask"], batch["priority"])
        pixels, meta, targets, target_meta, valid = cut
        nodes, log_choice = apply(Encoder(case, form), "encoder", pixels, meta)
        wanted = targets.reshape(*valid.shape, -1) - FILL
        if case.task["normalise_targets"]:
            wanted = jax.nn.standardize(
                wanted, variance=wanted.var(-1, keepdims=True), epsilon=1e-4
            )
        predicted = apply(Decoder(case), "head", target_meta, valid, nodes)
        loss = jnp.square(predicted - wanted).mean(-1).mean(where=valid)
    else:
        pixels, meta, level = jax.vmap(cutter.cut)(*images)
        nodes, log_choice = apply(Encoder(case, form), "encoder", pixels, meta)
        logits = apply(Classifier(case), "head", nodes, level)
        if case.work == "infer":
            return jax.nn.softmax(logits)
        labels = jax.nn.one_hot(batch["label"], case.classes)
        smooth = optax.smooth_labels(labels, case.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, smooth).mean()
    log_mean = jax.nn.logsumexp(log_choice, 1) - math.log(log_choice.shape[1])
    loss -= case.task["divergence"] * from_uniform(log_choice)
    return loss + case.task["balance"] * from_uniform(log_mean)


def compiler_options(case: Case) -> dict[str, str]:
    """XLA's YNNPACK kernels are off where a CPU without bfloat16 units measured faster so."""
    halves = case.dtype == "bfloat16"
    if case.work == "infer":  # they are slow over wide products in bfloat16, but fast over Table 1
        off = halves and case.stem > 0 and case.model["width"] >= 512
    else:  # and slow over the gradients of both
        off = halves or not case.stem
    on_cpu = jax.default_backend() == "cpu"
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if off and on_cpu else {}


class Contender:
    def __init__(self, case: Case, form: str) -> None:
        check_peers_cover(case)
        self.case, settings = case, case.optimizer
        self.weights = {name: jax.device_put(case.weight(name)) for name in case.shapes}
        self.batch = jax.device_put(case.examples())
        jit = functools.partial(jax.jit, compiler_options=compiler_options(case))
        self.infer = jit(lambda *given: {"probabilities": forward(case, form, *given)})
        if case.work == "infer":
            return
        optimizer = optax.chain(
            optax.clip_by_global_norm(settings["clip_norm"] or math.inf),
            optax.adamw(
                settings["learning_rate"],
                settings["b1"],
                settings["b2"],
                weight_decay=settings["weight_decay"],
                mask={name: name.endswith(".kernel") for name in case.shapes},
            ),
        )

        def step(weights: Tree, moments: Any, batch: Tree) -> tuple[Tree, Any, Tree]:
            if case.work == "pretrain" and "mask" not in batch:
                key = jax.random.key(optax.tree.get(moments, "count"))
                batch = batch | jax.vmap(Cutter(case).draw)(jax.random.split(key, case.batch))
            loss, gradients = jax.value_and_grad(forward, 2)(case, form, weights, batch)
            updates, moments = optimizer.update(gradients, moments, weights)
            outputs = {"loss": loss, "gradient_norm": optax.tree.norm(gradients)}
            return optax.apply_updates(weights, updates), moments, outputs

        self.moments = jax.jit(optimizer.init)(self.weights)
        self.step = jit(step, donate_argnums=(0, 1))

    def run(self, draw: Arrays | None = None) -> None:
        if self.case.work == "infer":
            self.last = self.infer(self.weights, self.batch)
        else:
            batch = self.batch | (draw or {})
            self.weights, self.moments, self.last = self.step(self.weights, self.moments, batch)

    def outputs(self) -> Arrays:
        if self.case.work != "infer":
            jax.block_until_ready(self.weights)
        return {name: np.asarray(value) for name, value in self.last.items()}

    def state(self) -> tuple[Arrays, Arrays]:
        return jax.device_get((self.weights, optax.tree.get(self.moments, "mu")))
