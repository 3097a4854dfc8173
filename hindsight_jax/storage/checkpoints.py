"""Orbax checkpoints. No other module imports Orbax, whose API is in flux.

A checkpoint is `checkpoints/STEP/` in a run folder: `state` holds the groups `encoder`, `head`,
`average` and `optimizer`, and `meta/metadata` is JSON.
"""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from flax.traverse_util import flatten_dict

from hindsight_jax.errors import UserError
from hindsight_jax.storage.description import Description, check_format
from hindsight_jax.storage.files import absolute, cannot_write

FORMAT_VERSION = 1
FOLDER = "checkpoints"

Arrays = Mapping[str, Any]  # by dotted name, whose first part is the group


@dataclasses.dataclass(frozen=True, kw_only=True)
class Meta:
    description: Description
    config: dict[str, Any]
    fingerprint: str  # of the data
    position: int  # examples consumed so far
    record: dict[str, Any] | None  # this step's line of metrics.jsonl, before any evaluation


class Checkpoint:
    """A finished checkpoint, for reading."""

    def __init__(self, run: epath.Path, step: int) -> None:
        self.run, self.path = run, run / FOLDER / str(step)
        with self._reading():
            stored = json.loads((self.path / "meta" / "metadata").read_text())
        check_format(stored, FORMAT_VERSION, self.path)
        del stored["format_version"]
        self.meta = Meta(**{**stored, "description": Description(**stored["description"])})

    def shapes(self) -> dict[str, tuple[int, ...]]:
        with self._reading():
            tree = ocp.PyTreeCheckpointHandler().metadata(self._state).tree
            return {name: tuple(leaf.shape) for name, leaf in flatten_dict(tree, sep=".").items()}

    def read(self, wanted: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        """Only the named arrays, each straight into its sharding, whatever mesh wrote them."""
        item = _grouped(wanted)
        restore_args = ocp.checkpoint_utils.construct_restore_args(item)
        args = ocp.args.PyTreeRestore(item, restore_args=restore_args, partial_restore=True)
        with self._reading():
            return flatten_dict(ocp.PyTreeCheckpointer().restore(self._state, args=args), sep=".")

    @property
    def _state(self) -> epath.Path:
        return absolute(self.path / "state")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError:
            raise
        except Exception as error:  # Orbax and TensorStore have no narrower class in common
            raise UserError(f"cannot read the checkpoint {self.path}: {_cause(error)}") from error


def saved_steps(run: epath.Path) -> list[int]:
    """Ascending. A save that was cut short is not among them."""
    folder = run / FOLDER
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


class CheckpointWriter:
    """Saves in the background. It keeps the `latest` few steps and those that `keeps` accepts."""

    def __init__(self, run: epath.Path, latest: int, keeps: Callable[[int], bool]) -> None:
        options = ocp.CheckpointManagerOptions(
            preservation_policy=_Retention(latest, keeps),
            cleanup_tmp_directories=True,
            # If that failed in the background, the writers would wait minutes for their folders.
            async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
        )
        self._folder = absolute(run / FOLDER)
        with self._writing():
            self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, arrays: Arrays, meta: Meta) -> None:
        args = ocp.args.Composite(
            state=ocp.args.PyTreeSave(_grouped(arrays)),
            meta=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **dataclasses.asdict(meta)}),
        )
        with self._writing():
            self._manager.save(meta.description.step, args=args, force=True)

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._writing():
            self._manager.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises the latter
            raise cannot_write(self._folder, _cause(error)) from error


@dataclasses.dataclass
class _Retention(ocp.checkpoint_managers.PreservationPolicy):
    latest: int
    keeps: Callable[[int], bool]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        recent = sorted(steps)[-self.latest :]
        return [step in recent or self.keeps(step) for step in steps]


def _cause(error: Exception) -> str:
    """TensorStore buries the system's own words in a long message."""
    text = str(error).strip()
    found = re.search(r"(?:os_error_code='|Errno )(\d+)", text)
    return os.strerror(int(found[1])) if found else text.split("\n")[0][:300]


def _grouped(arrays: Arrays) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for name, array in arrays.items():
        group, _, rest = name.partition(".")
        groups.setdefault(group, {})[rest] = array
    return groups
