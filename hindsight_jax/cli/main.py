"""The `hindsight` command. Heavy imports wait inside each command, so help is quick."""

import argparse
import importlib
import logging
import os
import re
import sys
from collections.abc import Sequence

from hindsight_jax.cli.process import leave, prepare_process
from hindsight_jax.errors import Stopped, UserError

COMMANDS = {
    "demo": "pretrain, fine-tune and evaluate a tiny model in minutes, and write a report",
    "train": "pretrain, fine-tune or probe; the same command again resumes",
    "plan": "parameters, memory and time of a run, before you pay for it",
    "pack": "write a folder or a CSV's images as shards that TFDS can open",
    "eval": "score a trained model on labelled images",
    "predict": "give each image's class, objects, scene graph, caption or answers",
    "embed": "write a vector for each image",
    "show": "write a page or a figure of an image's patches, and of what a model sees in them",
    "export": "write a model as safetensors, with its config, classes and card",
}
MISTAKE = 2
# A step that is queued behind the failed one reports the same cause as INTERNAL.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hindsight",
        description="Train and use HindSight, a vision encoder of parts and wholes.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = importlib.import_module(f"hindsight_jax.cli.{name}")
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    return parser


def run(argv: Sequence[str]) -> int:
    """Run a command in this process, and return its exit code."""
    args, extra = build_parser().parse_known_args(argv)
    if "overrides" in args:
        args.overrides = extra
    elif extra:  # a flag among the paths, or a mistake that this reports
        args = args.parser.parse_intermixed_args(argv[1:], argparse.Namespace(command=args.command))
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        return _report(args.command, f"error: {error}", MISTAKE)
    except Stopped as stopped:
        return _report(args.command, str(stopped), stopped.exit_code)
    except KeyboardInterrupt:
        return _report(args.command, "interrupted", 130)
    except (MemoryError, RuntimeError) as error:
        if "Gloo" in str(error):  # not a mistake, so a launcher may start the run again
            advice = "the same command goes on from the last checkpoint, on any count of hosts"
            return _report(args.command, f"error: lost another host: {advice}\n{error}"[:600], 1)
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        advice = "lower the batch size; in training, also try --config.accumulate or --config.remat"
        return _report(args.command, f"error: out of memory: {advice}\n{error}"[:600], MISTAKE)
    return 0


def _report(command: str, message: str, code: int) -> int:
    logging.getLogger(__name__).debug("the cause", exc_info=True)
    print(f"hindsight {command}: {message}", file=sys.stderr)
    return code


def main(argv: Sequence[str] | None = None) -> None:
    prepare_process()
    leave(run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    main()
