"""The flags that the commands on a trained model share."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from hindsight_jax.errors import require
from hindsight_jax.training.accelerators import DTYPES

if TYPE_CHECKING:
    from hindsight_jax.api.model import LoadedModel

logger = logging.getLogger(__name__)

WISHES = ("threshold", "question", "beams")
_TASK_FLAGS: dict[str, dict[str, Any]] = {
    "threshold": {"type": float, "help": "the least score of an object or relation (default: 0.3)"},
    "question": {"action": "append", "help": "ask this of each image; may be repeated"},
    "beams": {"type": int, "help": "of the search for a caption; 1 is greedy (default: the run's)"},
    "images": {
        "dest": "image_folder",
        "default": "",
        "metavar": "FOLDER",
        "help": "where the images are, if not beside their annotations",
    },
    "wrong-images": {
        "action": "store_true",
        "help": "give each caption or question another's image, for the score without looking",
    },
}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a run folder, an export, or public ViT weights by name or folder"
    )
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--step", type=_number_or_word, default="latest", help="a number, latest (default) or best"
    )
    group.add_argument("--levels", type=int, help="cut images into this many levels")
    group.add_argument("--root-grid", type=int, help="cells along an edge of level 1")
    group.add_argument(
        "--splits",
        type=_number_or_word,
        metavar="D",
        help="a quadtree of 1 + 4D nodes, or none for static grids",
    )
    group.add_argument("--score", help="detail, deviation, summed, peak, or your own file.py:name")
    group.add_argument("--task", metavar="FILE.py:CLASS", help="a task of your own, for its head")
    group.add_argument(
        "--dtype",
        default="auto",
        choices=DTYPES,
        help="default: as in training, where the hardware has it",
    )


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch-size", type=int, help="default: by the model's size")
    parser.add_argument("--tfds-dir", default="", help="where tfds:NAME/SPLIT is prepared")
    parser.add_argument(
        "--skip-broken",
        action="store_true",
        help="exit with 0 even if some files can't be read; they are named either way",
    )


def add_task_arguments(parser: argparse.ArgumentParser, *names: str) -> None:
    group = parser.add_argument_group("boxes, captions and questions")
    for name in names:
        group.add_argument(f"--{name}", **_TASK_FLAGS[name])


def wishes_from(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in WISHES}


def layout_from(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("levels", "root_grid", "splits", "score")}
    layout = {name: value for name, value in given.items() if value is not None}
    if isinstance(args.splits, str):
        require(args.splits == "none", f"--splits takes a number or none, not {args.splits!r}")
        layout["splits"] = None
    if ".py:" in layout.get("score", ""):
        layout["score"] = _imported(args.score)
    return layout


def model_from(args: argparse.Namespace) -> "LoadedModel":
    from hindsight_jax.api.loading import load

    require(args.model, "the model's path is empty")
    require(not args.task or ".py:" in args.task, f"--task takes FILE.py:CLASS, not {args.task!r}")
    return load(
        args.model,
        step=args.step,
        dtype=args.dtype,
        task=_imported(args.task) if args.task else None,
        batch_size=getattr(args, "batch_size", None),
        **layout_from(args),
    )


class BrokenFiles:
    """Names each unreadable file as it comes, and fails the command once the rest is done."""

    def __init__(self) -> None:
        self.indices: list[int] = []
        self._first = ""

    def __call__(self, index: int, error: Exception) -> None:
        logger.warning("%s", error)
        self.indices.append(index)
        self._first = self._first or str(error)

    def require_some_of(self, count: int) -> None:
        require(len(self.indices) < count, f"no image could be read. {self._first}")

    def settle(self, args: argparse.Namespace) -> None:
        require(
            args.skip_broken or not self.indices,
            f"{len(self.indices):,} of the files could not be read, and the results are those of "
            f"all the others; --skip-broken accepts that. The first: {self._first}",
        )


def _imported(reference: str) -> Any:
    from hindsight_jax.training.config_files import import_named

    return import_named(reference)


def _number_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text.lower()
