"""The progress bar, and the speed figures of the log."""

import contextlib
import time
from collections.abc import Iterator

from hindsight_jax.storage.metrics import Record
from hindsight_jax.training.accelerators import peak_flops
from hindsight_jax.training.bars import progress_bar
from hindsight_jax.training.job import Job


class Progress:
    def __init__(self, job: Job, step: int) -> None:
        self._batch_size = job.config.batch_size
        peak = peak_flops(job.mesh.local_devices[0])
        self._peak = peak and peak * job.mesh.size
        self._bar = progress_bar(
            job.steps,
            job.shows_progress,
            initial=step,
            bar_format="{percentage:3.0f}%|{bar:20}| {n}/{total} steps, {remaining} left{postfix}",
        )
        self.restart(step, 0)

    def restart(self, step: int, flops: int) -> None:
        """Measure from here, leaving out compilation and evaluation. `flops` is for one image."""
        self._flops = flops
        self._bar.unpause()
        self._measure_from(step)

    def _measure_from(self, step: int) -> None:
        self._step, self._since, self._waited = step, time.perf_counter(), 0.0

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    def advance(self, step: int, loss: float) -> None:
        speed = self._speed(step, time.perf_counter() - self._since)
        self._bar.set_postfix_str(f"{speed:.4g} images/s, loss {loss:.4f}", refresh=False)
        self._bar.update()

    def figures(self, step: int) -> Record:
        """Since the last call."""
        seconds = time.perf_counter() - self._since
        speed = self._speed(step, seconds)
        figures = {
            "images_per_second": speed,
            "input_wait": min(1.0, self._waited / seconds),
            "model_tflops": speed * self._flops / 1e12,
        }
        if self._peak:
            figures["flops_utilisation"] = speed * self._flops / self._peak
        self._measure_from(step)
        return figures

    def _speed(self, step: int, seconds: float) -> float:
        return (step - self._step) * self._batch_size / seconds

    def close(self) -> None:
        self._bar.close()
