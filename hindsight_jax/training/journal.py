"""What a run leaves in its folder. Without a folder, only the records, in memory."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from etils import epath

from hindsight_jax.errors import require
from hindsight_jax.storage import locks, metrics, runs
from hindsight_jax.storage.checkpoints import Checkpoint, CheckpointWriter, Meta, saved_steps
from hindsight_jax.storage.files import GrowingFile, absolute, is_remote, replace_bytes, run_path
from hindsight_jax.storage.replacing import remove_partial_files
from hindsight_jax.training import hosts
from hindsight_jax.training.config import Config
from hindsight_jax.training.dashboard import Dashboard
from hindsight_jax.training.state import State, named_arrays
from hindsight_jax.training.teaching import without_teacher


class Journal(contextlib.ExitStack):
    """Every host keeps the records and takes part in saves. Only the first writes logs."""

    def __init__(self, config: Config, run: epath.Path | None) -> None:
        super().__init__()
        self._config, self.run = config, run
        self.records: list[metrics.Record] = []
        self.resumed: Checkpoint | None = None
        self.rewinding = False
        self._checkpoints: CheckpointWriter | None = None
        self._metrics: GrowingFile | None = None
        self._dashboard: Dashboard | None = None

    def claim(self) -> Self:
        """Lock the folder, and find the checkpoint to go on from. Nothing there changes yet."""
        if run := self.run:
            hosts.together(lambda: self._lock(run))
            hosts.check_shared(run)
        hosts.together(self._find_checkpoint)
        step = self.resumed.meta.description.step if self.resumed else 0
        hosts.require_same(step, "the hosts see different checkpoints; run the command again")
        return self

    def _find_checkpoint(self) -> None:
        run, rewind = self.run, self._config.rewind
        if run and saved_steps(run):
            self.resumed = runs.open_checkpoint(run)
        elif rewind.run:
            self.resumed = runs.open_checkpoint(run_path(rewind.run), rewind.step)
            self.rewinding = True
        else:
            return
        step = self.resumed.meta.description.step
        self.records = [r for r in metrics.read_records(self.resumed.run) if r["step"] <= step]
        if self.rewinding:
            for record in self.records:
                if record["step"] < step:  # its checkpoint stays in the other run
                    record.pop("best", None)

    def _lock(self, run: epath.Path) -> None:
        rewound = self._config.rewind.run
        require(
            not rewound or absolute(run_path(rewound)) != absolute(run),
            "rewinding leaves rewind.run as it is, so it needs a new --workdir",
        )
        if hosts.is_first():
            runs.create_run(run)
            self.enter_context(locks.exclusive(run))

    def begin(self, settings: dict[str, Any], step: int) -> None:
        """Start writing. What was logged after the checkpoint is dropped, and will come again."""
        if not self.run:
            return
        if hosts.is_first():
            if not is_remote(self.run):
                remove_partial_files(self.run / runs.CONFIG)
                remove_partial_files(self.run / metrics.FILE)
            runs.write_config(self.run, settings)
            lines = b"".join(map(metrics.as_line, self.records))
            self._metrics = GrowingFile(self.run / metrics.FILE, lines)
            self.callback(self._metrics.flush)
            self._dashboard = Dashboard(self.run, step + 1)
            self.callback(self._dashboard.flush)
        writer = CheckpointWriter(self.run, self._config.checkpoint.keep, self._keeps)
        self._checkpoints = self.enter_context(contextlib.closing(writer))

    def _keeps(self, step: int) -> bool:
        return self._config.checkpoint.is_milestone(step) or step == metrics.best_step(self.records)

    def log(self, record: metrics.Record) -> None:
        self.records.append(record)
        if self._metrics and self._dashboard:
            self._metrics.add(metrics.as_line(record))
            self._dashboard.scalars(record)

    def show(self, step: int, pictures: Mapping[str, np.ndarray]) -> None:
        if self._dashboard:
            self._dashboard.pictures(step, pictures)

    def leave(self, files: Mapping[str, bytes]) -> None:
        if self.run and hosts.is_first():
            for name, content in files.items():
                replace_bytes(self.run / name, content)

    def save(self, state: State, meta: Meta) -> None:
        if self._metrics and self._dashboard:
            self._metrics.flush()  # a restart must find every record before the checkpoint
            self._dashboard.flush()
        if self._checkpoints:
            self._checkpoints.save(without_teacher(named_arrays(state)), meta)

    def wait_for_save(self) -> None:
        if self._checkpoints:
            self._checkpoints.wait()
