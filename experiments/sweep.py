"""Short runs at equal compute, for several seeds. A finished run is never repeated."""

import dataclasses
import inspect
import json
import logging
import pathlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hindsight_jax.data.source import Source, digest
from hindsight_jax.data.splits import Splits
from hindsight_jax.models.model import Model
from hindsight_jax.storage.description import plain
from hindsight_jax.storage.files import replace_bytes, run_path
from hindsight_jax.tasks.kinds import describe_task
from hindsight_jax.tasks.task import Task
from hindsight_jax.training.config import Config
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.job import resolve_architecture
from hindsight_jax.training.loop import fit

logger = logging.getLogger(__name__)

Scores = dict[str, float]
Spread = dict[str, list[float]]  # each score, for each seed

# A rate this high suits runs of a few hundred steps.
_RECIPE = {"batch_size": 32, "optimizer.learning_rate": 1e-2, "eval_every": 0, "data.workers": 0}


@dataclasses.dataclass(frozen=True)
class Trial:
    data: Source
    measure: Callable[[Task, Model], Scores]
    teraflops: float  # of training, which sets the steps
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    recipe: str = "cifar10:scratch"
    after: "Trial | None" = None  # whose model this one starts from

    def varied(self, changes: Mapping[str, Any]) -> "Trial":
        return dataclasses.replace(self, changes={**self.changes, **changes})

    def config(self, seed: int, share: float = 1.0) -> Config:
        config = load_config(self.recipe, {**_RECIPE, **self.changes, "seed": seed})
        spec, _ = resolve_architecture(config)
        # The backward pass costs two forward ones.
        images = share * self.teraflops * 1e12 / (3 * config.task.flops(spec))
        return dataclasses.replace(config, steps=max(1, round(images / config.batch_size)))

    def key(self, seed: int, share: float) -> str:
        """Of the settings, the data and the measure, so studies share the runs that they can."""
        config = self.config(seed, share)
        spec, _ = resolve_architecture(config)
        resolved = {"model": plain(spec), "task": describe_task(config.task)}
        settings = json.dumps(plain(config) | resolved, sort_keys=True)
        before = self.after and self.after.key(seed, share)
        # The file of a measure names its held-out data too.
        measure = inspect.getsource(inspect.getmodule(self.measure) or self.measure)
        return digest(settings, self.data.fingerprint(), measure, before)


@dataclasses.dataclass(frozen=True)
class Sweep:
    folder: pathlib.Path
    seeds: Sequence[int] = (0, 1, 2)
    share: float = 1.0  # of each trial's compute

    def __call__(self, trials: Mapping[str, Trial]) -> dict[str, Spread]:
        results = {}
        for name, trial in trials.items():
            runs = [self._scores(name, trial, seed) for seed in self.seeds]
            results[name] = {score: [run[score] for run in runs] for score in runs[0]}
        return results

    def _place(self, trial: Trial, seed: int) -> pathlib.Path:
        return self.folder / "runs" / trial.key(seed, self.share)

    def _scores(self, name: str, trial: Trial, seed: int) -> Scores:
        path = self._place(trial, seed).with_suffix(".json")
        if not path.exists():
            start = time.process_time()
            config, model = self._fit(trial, seed)
            assert isinstance(config.task, Task)
            scores = trial.measure(config.task, model)
            run = {"name": name, "seed": seed, "steps": config.steps, "scores": scores}
            run["cpu_seconds"] = round(time.process_time() - start)
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_bytes(run_path(path), json.dumps(run).encode())
            logger.info("%s", json.dumps(run))
        return json.loads(path.read_text())["scores"]

    def _fit(
        self, trial: Trial, seed: int, workdir: pathlib.Path | None = None
    ) -> tuple[Config, Model]:
        config = trial.config(seed, self.share)
        if trial.after:
            init = self._place(trial.after, seed)
            self._fit(trial.after, seed, init)  # which only restores a run that has finished
            config = dataclasses.replace(config, init=str(init))
        splits = Splits(trial.data, None, trial.data.name(0), "")
        return config, fit(config, workdir, splits=splits, progress=False).model
