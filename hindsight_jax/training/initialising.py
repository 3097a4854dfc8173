"""A new run's first weights, made or restored straight into their shardings."""

import logging

import jax
import numpy as np

from hindsight_jax.models.model import Weights, weights_of
from hindsight_jax.storage.stored import Wanted
from hindsight_jax.training import sharding
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.job import Job

logger = logging.getLogger(__name__)


def initial_weights(feed: Feed) -> Weights:
    job = feed.job
    wanted = sharding.with_shardings(job.mesh, job.skeleton.shapes)
    restored: Weights = {}
    if job.init:
        if (reason := _why_new_head(job, wanted)) is None:
            logger.info("restored the encoder and the head")
            return job.init.restore(wanted, "encoder", "head")
        restored = job.init.restore(wanted, "encoder")
        logger.info("restored the encoder, and made a new head: %s", reason)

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
    model, task = job.skeleton(weights), job.config.task
    task.prepare(model, feed.plain())
    if (first := task.phases(job.steps)[0]).remembers:
        task.calibrate(model, feed.remembered(first, jax.device_put(weights_of(model), shardings)))
    return jax.device_put(weights_of(model), shardings)


def _why_new_head(job: Job, wanted: Wanted) -> str | None:
    assert job.init
    old, new = job.init.description, job.description(0)
    if old.task["kind"] != new.task["kind"]:
        return f"the stored one is for the task {old.task['kind']}"
    if (old.classes, old.multilabel) != (new.classes, new.multilabel):
        return (
            f"the stored one is for {len(old.classes)} other classes, not these {len(new.classes)}"
        )
    if old.tables != new.tables:
        return f"the stored one has another {' or '.join(new.tables) or 'vocabulary'}"
    if new.classes and old.task["readout"] != new.task["readout"]:
        return f"the stored one reads out by {old.task['readout']}"
    return "the stored one has another shape" if job.init.differences(wanted, "head") else None
