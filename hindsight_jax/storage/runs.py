"""The run folder, and the one rule for which of its checkpoints is taken."""

import json
from typing import Any

from etils import epath

from hindsight_jax.errors import UserError, require
from hindsight_jax.storage import checkpoints, metrics
from hindsight_jax.storage.description import check_format
from hindsight_jax.storage.files import replace_bytes

FORMAT_VERSION = 1
CONFIG = "config.json"

Step = int | str  # a number, "latest" or "best"


def create_run(run: epath.Path) -> None:
    """Make the folder, unless training there would overwrite files that are not a run's."""
    require(not run.exists() or run.is_dir(), f"--workdir {run} is a file, not a folder")
    if (run / CONFIG).exists():
        try:
            stored = json.loads((run / CONFIG).read_text())
        except ValueError:
            stored = None
        require(
            isinstance(stored, dict) and stored.get("format") == "hindsight-run",
            f"{run / CONFIG} is not a HindSight run's: choose another --workdir",
        )
        check_format(stored, FORMAT_VERSION, run / CONFIG)
    else:
        for name in (metrics.FILE, checkpoints.FOLDER):
            require(
                not (run / name).exists(),
                f"{run} holds {name} but no {CONFIG}, so it is no run: choose another --workdir",
            )
    run.mkdir(parents=True, exist_ok=True)


def write_config(run: epath.Path, config: dict[str, Any]) -> None:
    stored = {"format": "hindsight-run", "format_version": FORMAT_VERSION, **config}
    replace_bytes(run / CONFIG, json.dumps(stored, indent=2).encode() + b"\n")


def open_checkpoint(run: epath.Path, step: Step = "latest") -> checkpoints.Checkpoint:
    require(run.exists(), f"{run} does not exist")
    if run.parent.name == checkpoints.FOLDER and run.name.isdigit():
        run, step = run.parent.parent, int(run.name)
    steps = checkpoints.saved_steps(run) if run.is_dir() else []
    require(steps, f"{run} holds no checkpoint: give the --workdir of a run that has saved one")
    if step == "latest":
        step = steps[-1]
    elif step == "best":
        best = metrics.best_step(metrics.read_records(run))
        if best is None:
            raise UserError(f"{run} has no best step, because it was never evaluated")
        step = best
    require(
        step in steps,
        f"{run} has no checkpoint of step {step}: choose from latest, best, "
        + ", ".join(map(str, steps)),
    )
    return checkpoints.Checkpoint(run, int(step))
