"""`fit`: the one loop, for every task, on one CPU or on a pod."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from hindsight_jax.data.splits import Splits
from hindsight_jax.errors import Stopped
from hindsight_jax.models.model import Model, weights_of
from hindsight_jax.storage.checkpoints import Meta
from hindsight_jax.storage.description import Description
from hindsight_jax.storage.files import run_path
from hindsight_jax.storage.metrics import Record
from hindsight_jax.tasks.task import Phase
from hindsight_jax.training import hosts, sharding
from hindsight_jax.training.config import Config
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import Job, is_public, resolve_job
from hindsight_jax.training.journal import Journal
from hindsight_jax.training.optimizer import average_decay, learning_rates
from hindsight_jax.training.profiling import ProfilerWindow
from hindsight_jax.training.progress import Progress
from hindsight_jax.training.resuming import check_resumable
from hindsight_jax.training.review import Review
from hindsight_jax.training.state import State, from_named_arrays, named_arrays
from hindsight_jax.training.step import Controls, Metrics, TrainStep
from hindsight_jax.training.stopping import StopRequest
from hindsight_jax.training.teaching import teacher_weights, without_teacher

logger = logging.getLogger(__name__)


class Trained(NamedTuple):
    model: Model
    description: Description
    records: list[Record]  # as in metrics.jsonl


def fit(
    config: Config,
    workdir: str | os.PathLike[str] | None = None,
    mesh: Mesh | None = None,
    *,
    splits: Splits | None = None,
    progress: bool = True,
) -> Trained:
    """Train to the end. With a `workdir`, save there, and go on from what is already there.

    `splits` is data that is already open, in place of `config.data`'s.
    """
    mesh = mesh or sharding.build_mesh(config.mesh)
    with Journal(config, run_path(workdir) if workdir else None) as journal:
        resumed = journal.claim().resumed
        description = resumed.meta.description if resumed else None
        job = hosts.together(lambda: resolve_job(config, description, mesh, splits, progress))
        hosts.require_same(
            job.splits.fingerprint, f"the hosts do not see the same files in {config.data.train}"
        )
        hosts.require_same(job.settings | {"data": None}, "the hosts were given different configs")
        hosts.require_same(job.labels, "the hosts made different vocabularies of the same data")
        if resumed:
            hosts.together(lambda: check_resumable(job, resumed.meta, journal.rewinding))
        state = _Loop(job, journal).run()
        model = job.skeleton(state.weights_for_use)
        if journal.run:
            journal.leave(job.config.task.files(model))
    return Trained(model, job.description(job.steps), journal.records)


class _Loop:
    """Training runs in stretches. Each ends with a save, then an evaluation."""

    state: State

    def __init__(self, job: Job, journal: Journal) -> None:
        self.job, self.config, self.journal = job, job.config, journal
        self.step, self.position = 0, 0
        if journal.resumed:
            self.step = journal.resumed.meta.description.step
            self.position = journal.resumed.meta.position
            if journal.rewinding:
                self.position += self.config.rewind.skip * self.config.batch_size
        self.review, self.feed = Review(job, journal), Feed(job)
        each_device = sharding.one_each(job.mesh)
        self.stop_flags = [
            jax.make_array_from_process_local_data(
                each_device, np.full(len(job.mesh.local_devices), flag), (job.mesh.size,)
            )
            for flag in (False, True)
        ]

    def run(self) -> State:
        job, config = self.job, self.config
        phases = config.task.phases(job.steps)
        ends = itertools.accumulate(phase.steps for phase in phases)
        # A checkpoint at a phase's last step holds that phase's optimiser.
        left = [(phase, end) for phase, end in zip(phases, ends, strict=True) if end >= self.step]
        for index, (phase, end) in enumerate(left):
            train_step = TrainStep(config, job.skeleton, job.mesh, phase)
            if index == 0:
                self._begin(train_step)
            else:
                self.state = self._next_state(train_step, phase)
            if self.step < end:
                self._phase(train_step, phase, end)
        return self.state

    def _next_state(self, train_step: TrainStep, phase: Phase) -> State:
        weights = self.state.weights
        if phase.begin is None:
            return train_step.start(weights, self.state.average)
        model = self.job.skeleton(weights)
        with contextlib.closing(self.feed.remembered(phase, weights)) as batches:
            phase.begin(model, batches)
        # An average across the change would be neither model.
        return train_step.start(
            jax.device_put(weights_of(model), sharding.shardings_of(weights)), {}
        )

    def _phase(self, train_step: TrainStep, phase: Phase, end: int) -> None:
        rates = learning_rates(train_step.settings, self.config.batch_size, phase.steps)
        if phase.passes > 1 and is_public(self.config, self.job.spec):
            logger.info(
                "public weights train at a peak rate of at most %g (optimizer.public_rate)",
                train_step.settings.public_rate,
            )
        with self.feed.batches(phase, self.state.weights, self.position) as self.batches:
            while self.step < end:
                every = phase.eval_every or self.config.eval_every or end
                last = min(end, (self.step // every + 1) * every)
                upcoming = rates[phase.steps - (end - self.step) :][: last - self.step]
                self.review(self._stretch(train_step, upcoming, phase), self.state)

    def _begin(self, train_step: TrainStep) -> None:
        job, journal, resumed = self.job, self.journal, self.journal.resumed
        if resumed:
            wanted = named_arrays(train_step.abstract_state)
            arrays = resumed.read(without_teacher(wanted))
            arrays |= teacher_weights(self.config.task, wanted)
            self.state = from_named_arrays(train_step.abstract_state, arrays)
            ended = ", so the run is finished" if self.step == job.steps else ""
            logger.info("resumed at step %d of %d%s", self.step, job.steps, ended)
        else:
            self.state = train_step.start(initial_weights(self.feed), {})
        logger.info(
            "%.3g M parameters, %d nodes an image, %s, mesh %s",
            sum(job.skeleton.shapes[name].size for name in job.skeleton.parameters) / 1e6,
            job.spec.node_count,
            job.dtype,
            " ".join(f"{axis}={size}" for axis, size in job.mesh.shape.items()),
        )
        journal.begin(job.settings, self.step)
        logged = bool(journal.records) and journal.records[-1]["step"] == self.step
        if journal.rewinding:
            self._save(None)
            journal.wait_for_save()
        elif resumed and resumed.meta.record and not logged:  # it died while evaluating
            self.review(resumed.meta.record, self.state)
        self.progress = journal.enter_context(contextlib.closing(Progress(job, self.step)))
        self.profiler = journal.enter_context(
            contextlib.closing(ProfilerWindow(self.config.profile, journal.run))
        )

    def _stretch(self, train_step: TrainStep, rates: np.ndarray, phase: Phase) -> Record:
        """Take a step for each rate and save. The last step's record awaits its evaluation."""
        config, last = self.config, self.step + len(rates)
        with StopRequest() as stop:
            for step, metrics in self._steps(train_step, rates, phase, stop):
                self._check_finite(step, metrics)
                self.progress.advance(step, float(metrics["loss"]))
                if step % config.log_every == 0 or step == last:
                    record = self._record(step, metrics, float(rates[step - last - 1]))
                    if step < last:
                        self.journal.log(record)
                if step == self.step:  # no later step is running
                    self._save(record if step == last else None)
            self.journal.wait_for_save()
        if number := max(map(int, hosts.texts_of_all(str(stop.signal)))):
            raise Stopped(number, self.step)
        return record

    def _steps(
        self, train_step: TrainStep, rates: np.ndarray, phase: Phase, stop: StopRequest
    ) -> Iterator[tuple[int, Metrics]]:
        """Each step's metrics, read while the next one runs unless this one is to be saved."""
        config, first = self.config, self.step
        running: Metrics | None = None
        for rate in rates:
            with self.progress.waiting():
                rows = [next(self.batches) for _ in range(config.accumulate)]
            self.profiler.before(self.step + 1, self.state)
            controls = Controls(
                rate,
                np.float32(average_decay(config.optimizer, self.step + 1)),
                self.stop_flags[bool(stop.signal)],
            )
            self.state, latest = train_step(self.state, list(map(self.job.put, rows)), controls)
            self.step, self.position = self.step + 1, self.position + config.batch_size
            if self.step == first + 1:  # compilation is over
                if self.journal.run:
                    stop.arm()
                # A frozen encoder whose results are remembered does no work.
                passes = 0 if self.feed.recalls and phase.passes == 1 else phase.passes
                self.progress.restart(first, passes * self.job.flops)
            stopping = False
            if running is not None:
                finished = jax.device_get(running)
                stopping = bool(finished["stop"])
                yield self.step - 1, finished
            # One process need not wait for its flag to come back from the devices.
            stopping |= jax.process_count() == 1 and bool(stop.signal)
            running = latest
            if stopping or self.step == first + len(rates) or config.checkpoint.is_due(self.step):
                finished, running = jax.device_get(latest), None
                stopping |= bool(finished["stop"])
                yield self.step, finished
            if stopping:
                return

    def _record(self, step: int, metrics: Metrics, rate: float) -> Record:
        values: dict[str, Any] = {n: x.tolist() for n, x in metrics.items() if n != "stop"}
        return {
            "step": step,
            "loss": values.pop("loss"),
            **values,
            "learning_rate": rate,
            "epoch": (self.position - (self.step - step) * self.config.batch_size)
            / len(self.job.splits.train),
            **self.progress.figures(step),
            "broken_files": self.batches.broken,
        }

    def _check_finite(self, step: int, metrics: Metrics) -> None:
        for name in ("loss", "gradient_norm", "weight_norm"):
            if not np.isfinite(float(metrics[name])):
                raise hosts.SharedError(
                    f"the {name.replace('_', ' ')} is not finite ({metrics[name]}) at step {step}, "
                    "and no checkpoint holds that step. Run again with a lower "
                    "--config.optimizer.learning_rate, or skip the batches before it with "
                    "--config.rewind.run, .step and .skip in a new --workdir"
                )

    def _save(self, record: Record | None) -> None:
        job = self.job
        meta = Meta(
            description=job.description(self.step),
            config=job.settings,
            fingerprint=job.splits.fingerprint,
            position=self.position,
            record=record,
        )
        self.journal.save(self.state, meta)
