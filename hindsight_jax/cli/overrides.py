"""The --config flag and its overrides, for the commands that take them."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hindsight_jax.errors import UserError

if TYPE_CHECKING:
    from hindsight_jax.training.config import Config

_PREFIX = "--config."


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME:PRESET",
        help="a shipped config, such as pretrain, finetune, probe, detect or pooling, or "
        "path/to/mine.py; then tiny, small, base, large or paper",
    )
    parser.epilog = "Override any field with --config.FIELD=VALUE, as in --config.data.train=photos"
    parser.set_defaults(overrides=[])


def config_from(args: argparse.Namespace) -> "Config":
    overrides = parse_overrides(args.overrides)

    from hindsight_jax.training.config_files import load_config
    from hindsight_jax.training.fields import Typed

    return load_config(args.config, {name: Typed(text) for name, text in overrides.items()})


def parse_overrides(words: Sequence[str]) -> dict[str, str]:
    """Takes --config.a=1, --config.a 1, and --config.a alone for True."""
    overrides, rest = {}, list(words)
    while rest:
        word = rest.pop(0)
        if not word.startswith(_PREFIX):
            raise UserError(f"unknown argument {word}; {_advice(word)}")
        name, equals, text = word.removeprefix(_PREFIX).partition("=")
        if not equals:
            follows = rest and not rest[0].startswith(("--", "config."))
            text = rest.pop(0) if follows else "True"
        overrides[name] = text
    return overrides


def _advice(word: str) -> str:
    name, equals, text = word.lstrip("-\u2013\u2014").removeprefix("config.").partition("=")
    if name == word:
        return 'a path with spaces needs quotes, as in --config.data.train="My Photos"'
    field = "data.train" if name == "data" else name  # as `hindsight demo` spells it
    return f"an override is written {_PREFIX}{field}={text if equals else 'VALUE'}"
