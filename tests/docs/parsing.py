"""Checks a command's arguments and config, without doing its work."""

import argparse
import configparser
import re
import runpy
import subprocess
import sys
from unittest import mock

import pytest

from hindsight_jax.cli.main import build_parser
from hindsight_jax.cli.overrides import config_from
from hindsight_jax.training.job import resolve_architecture
from tests.docs.manual import ROOT


class ParsedError(Exception):
    """Ends a script once it has accepted its arguments."""


def parse(words):
    program, *rest = words
    checks = {"hindsight": hindsight, "python": _python, "make": _make, "pip": _pip}
    assert program in checks, f"nothing knows how to check {program}"
    checks[program](rest)


def hindsight(words):
    """The config, of a command that takes one."""
    args, extra = build_parser().parse_known_args(words)
    if "overrides" not in args:
        args.parser.parse_intermixed_args(words[1:])
        return None
    args.overrides = extra
    config = config_from(args)
    if not config.init:
        resolve_architecture(config)
    return config


def _python(words):
    as_module = words[0] == "-m"
    name, *rest = words[as_module:]
    script = ROOT / (f"{name.replace('.', '/')}.py" if as_module else name)
    if "--" in rest:  # a launcher
        hindsight(["train", *rest[rest.index("--") + 1 :]])
    if script.parent.name == "train":
        command = [sys.executable, script, "--dry-run", *rest]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return
    if ".parse_args(" not in script.read_text():  # it has no flags, and would start its work
        assert not any(word.startswith("-") for word in rest)
        return
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_end(parser, *_):
        parse_args(parser, rest)
        raise ParsedError

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_end),
        mock.patch.object(sys, "path", [*sys.path, str(script.parent)]),
        pytest.raises(ParsedError),
    ):
        runpy.run_path(str(script), run_name="__main__")


def _make(words):
    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


def _pip(words):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert words[0] == "install"
    for extras in re.findall(r"\.\[(.+?)\]", " ".join(words)):
        assert set(extras.split(",")) <= set(setup["options.extras_require"])
