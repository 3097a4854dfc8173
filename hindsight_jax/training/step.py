"""One optimiser step over the mesh."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from hindsight_jax.models.model import Model, Skeleton, Weights
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.tasks.task import Batch, Phase, Term
from hindsight_jax.training import cpu, sharding
from hindsight_jax.training.config import Config
from hindsight_jax.training.job import is_public
from hindsight_jax.training.optimizer import build_optimizer
from hindsight_jax.training.state import State

Metrics = dict[str, jax.Array]
Sums = tuple[Weights, Metrics]  # gradients and metrics, of a batch or of some of its examples


class Controls(NamedTuple):
    """What the host decides at each step."""

    learning_rate: jax.typing.ArrayLike
    average_decay: jax.typing.ArrayLike
    # A flag from each device. The step returns their `any`, so all hosts stop at the same step.
    stop: jax.typing.ArrayLike


class TrainStep:
    """The step of one phase. On an abstract mesh it can be lowered, but not run."""

    def __init__(
        self, config: Config, skeleton: Skeleton[Model], mesh: sharding.AnyMesh, phase: Phase
    ) -> None:
        self._config, self._skeleton, self._mesh = config, skeleton, mesh
        self._remembers = phase.remembers
        self._trained = [name for name in skeleton.parameters if name.startswith(phase.trains)]
        settings = dataclasses.replace(config.optimizer, **phase.optimizer)
        if not config.init:  # slower early layers suit only weights that have already learned
            settings = dataclasses.replace(settings, layer_decay=1.0)
        self.settings = settings
        spec = skeleton(skeleton.shapes).encoder.spec
        depth = spec.depth if isinstance(spec, EncoderSpec) else 0
        gradient_bytes = 4 * sum(skeleton.shapes[name].size for name in self._trained)
        heavy = phase.passes > 1
        self._parts = cpu.training_parts(config, spec, mesh, gradient_bytes) if heavy else 1
        self._optimizer = build_optimizer(settings, self._trained, depth, is_public(config, spec))
        self._paces = {
            name: rate / (settings.learning_rate or 1)
            for name in self._trained
            for prefix, rate in phase.rates.items()
            if name.startswith(prefix)
        }

        self.abstract_state: State = sharding.with_shardings(
            mesh, jax.eval_shape(self._start, skeleton.shapes, {})
        )
        state, everywhere = sharding.shardings_of(self.abstract_state), sharding.replicated(mesh)
        self._gradient_shardings = {name: state.weights[name] for name in self._trained}
        sums = self._gradient_shardings, everywhere
        # From the weights, and their average if there is one yet, to the phase's first state.
        self.start = jax.jit(self._start, out_shardings=state)
        jit = functools.partial(jax.jit, compiler_options=cpu.training_options(config, mesh))
        self.whole = jit(self._whole, donate_argnums=0, out_shardings=(state, everywhere))
        self.totals = jax.jit(self._totals, out_shardings=everywhere)
        self.zero_sums = jax.jit(self._zero_sums, out_shardings=sums)
        self.add = jit(self._add, donate_argnums=0, out_shardings=sums)
        self.update = jax.jit(self._update, donate_argnums=0, out_shardings=(state, everywhere))
        self._after_compiling = functools.cache(cpu.release_freed_memory)  # so it runs once

    def __call__(
        self, state: State, batches: Sequence[Batch], controls: Controls
    ) -> tuple[State, Metrics]:
        if len(batches) == self._parts == 1:
            result = self.whole(state, batches[0], controls)
            self._after_compiling()
            return result
        # The host loops over micro-batches: on a CPU, convolutions inside a scan are far slower.
        totals = None
        for batch in batches:
            totals = self.totals(totals, state.weights, batch)

        def add_up(part: int) -> Sums:
            sums = self.zero_sums(state.weights, totals) if len(batches) > 1 else None
            for batch in batches:
                sums = self.add(sums, state.weights, batch, part, totals)
                self._after_compiling()
            return cast(Sums, sums)

        return self.update(state, cpu.side_by_side(add_up, range(self._parts)), controls)

    def _start(self, weights: Weights, average: Weights) -> State:
        if self._config.optimizer.average and not average:
            average = jax.tree.map(jnp.copy, weights)
        return State(weights, average, self._optimizer.init(self._trainable(weights)))

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self._trained}

    def _terms(self, weights: Weights, batch: Batch) -> dict[str, Term]:
        """The task's terms, with full-shaped weights that are zero for invalid examples."""
        model = self._skeleton(sharding.gather_weights(self._mesh, weights))
        task, augment = self._config.task, self._config.augment
        if self._remembers and "image" in batch:
            batch = {**batch, **jax.lax.stop_gradient(task.remember(model, batch, augment))}
        terms = task.losses(model, batch, augment)
        for name, (value, weight, scale) in terms.items():
            valid = jnp.expand_dims(batch["valid"], tuple(range(1, value.ndim)))
            weight = jnp.broadcast_to(weight * valid, value.shape).astype(jnp.float32)
            terms[name] = Term(jnp.where(valid, value, 0), weight, scale)
        return terms

    def _totals(self, totals: Metrics | None, weights: Weights, batch: Batch) -> Metrics:
        # Nothing here reads a term's value, so the compiler drops the model.
        terms = self._terms(weights, batch)
        return {n: jnp.sum(t.weight, 0) + (totals[n] if totals else 0) for n, t in terms.items()}

    def _zero_sums(self, weights: Weights, totals: Metrics) -> Sums:
        metrics = {"loss": jnp.zeros(()), **totals}
        return jax.tree.map(jnp.zeros_like, (self._trainable(weights), metrics))

    def _sums(self, weights: Weights, batch: Batch, totals: Mapping[str, jax.Array] | None) -> Sums:
        def objective(trained: Weights) -> tuple[jax.Array, Metrics]:
            loss, means = jnp.zeros(()), {}
            for name, term in self._terms({**weights, **trained}, batch).items():
                total = totals[name] if totals else jnp.sum(term.weight, 0)
                means[name] = jnp.sum(term.value * term.weight, 0) / jnp.where(total, total, 1)
                if term.scale:
                    loss += term.scale * means[name].sum()
            return loss, {**means, "loss": loss}

        gradients, metrics = jax.grad(objective, has_aux=True)(self._trainable(weights))
        return jax.lax.with_sharding_constraint(gradients, self._gradient_shardings), metrics

    def _add(
        self, sums: Sums | None, weights: Weights, batch: Batch, part: jax.Array, totals: Metrics
    ) -> Sums:
        new = self._sums(weights, cpu.part_of(batch, part, self._parts), totals)
        return new if sums is None else optax.tree.add(sums, new)

    def _update(self, state: State, sums: list[Sums], controls: Controls) -> tuple[State, Metrics]:
        gradients, metrics = functools.reduce(optax.tree.add, sums)
        before = self._trainable(state.weights)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, before)
        updates |= {name: pace * updates[name] for name, pace in self._paces.items()}
        after = optax.tree.add_scale(before, controls.learning_rate, updates)
        average = state.average
        if average:
            share = 1 - jnp.asarray(controls.average_decay)
            average = average | optax.incremental_update(after, self._trainable(average), share)
        return State(state.weights | after, average, optimizer), {
            **metrics,
            "gradient_norm": optax.tree.norm(gradients),
            "weight_norm": optax.tree.norm(after),
            "stop": jnp.any(controls.stop),
        }

    def _whole(self, state: State, batch: Batch, controls: Controls) -> tuple[State, Metrics]:
        return self._update(state, [self._sums(state.weights, batch, None)], controls)
