"""A new run's first weights, made or restored straight into their shardings."""

import logging

import jax
import numpy as np

from hindsight_jax.models.encoder import is_addition
from hindsight_jax.models.model import Weights, weights_of
from hindsight_jax.storage.description import NO_TASK
from hindsight_jax.storage.stored import Wanted
from hindsight_jax.training import sharding
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.job import Job, is_public
from hindsight_jax.training.teaching import teacher_weights

logger = logging.getLogger(__name__)


def initial_weights(feed: Feed) -> Weights:
    job = feed.job
    wanted = sharding.with_shardings(job.mesh, job.skeleton.shapes)
    restored = _restored(job, wanted) if job.init else {}
    restored |= teacher_weights(job.config.task, wanted)
    if len(restored) == len(wanted):
        return restored

    def initialise(seed: jax.Array) -> Weights:
        weights = job.skeleton.initialise(jax.random.key(seed))
        return {name: weight for name, weight in weights.items() if name not in restored}

    shardings = sharding.shardings_of(wanted)
    fresh = {name: place for name, place in shardings.items() if name not in restored}
    # This runs once. For a small model, optimising it would take longer than it saves.
    small = sum(wanted[name].size for name in fresh) < 5_000_000
    options = {"xla_backend_optimization_level": 0} if small else None
    draw = jax.jit(initialise, out_shardings=fresh, compiler_options=options)
    weights = restored | draw(np.uint32(job.config.seed))
    if any(name.startswith("head.") for name in restored):
        return weights
    model, task = job.skeleton(weights), job.config.task
    task.prepare(model, feed.plain())
    if (first := task.phases(job.steps)[0]).remembers:
        task.calibrate(model, feed.remembered(first, jax.device_put(weights_of(model), shardings)))
    return jax.device_put(weights_of(model), shardings)


def _restored(job: Job, wanted: Wanted) -> Weights:
    assert job.init
    stored = job.init.description.encoder
    if is_public(job.config, job.spec) and job.spec.additions and not stored["additions"]:
        wanted = {name: shape for name, shape in wanted.items() if not is_addition(name)}
        logger.info("added extractors, the area encoding and graph queries, at zero effect")
    if (reason := _why_new_head(job, wanted)) is None:
        logger.info("restored the encoder and the head")
        return job.init.restore(wanted, "encoder", "head")
    logger.info("restored the encoder, and made a new head: %s", reason)
    return job.init.restore(wanted, "encoder")


def _why_new_head(job: Job, wanted: Wanted) -> str | None:
    assert job.init
    old, new = job.init.description, job.description(0)
    if old.task["kind"] == NO_TASK:
        return "none is stored"
    if old.task["kind"] != new.task["kind"]:
        return f"the stored one is for the task {old.task['kind']}"
    if (old.classes, old.multilabel) != (new.classes, new.multilabel):
        return (
            f"the stored one is for {len(old.classes)} other classes, not these {len(new.classes)}"
        )
    if old.tables != new.tables:
        return f"the stored one has another {' or '.join(new.tables) or 'vocabulary'}"
    if new.classes and old.task.get("readout") != new.task.get("readout"):
        return f"the stored one reads out by {old.task['readout']}"
    return "the stored one has another shape" if job.init.differences(wanted, "head") else None
