"""The commands and examples that the Markdown files hold."""

import pathlib
import re
import shlex
import string
from typing import NamedTuple

ROOT = pathlib.Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r'^ *```(\w*)(?: title="(.+?)")?\n(.*?)^ *```$', re.MULTILINE | re.DOTALL)
_VARIABLE = re.compile(r"[A-Z_]+=")


class Block(NamedTuple):
    language: str
    title: str  # the file that the reader saves it as
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    found = [Block(*parts) for parts in _FENCED.findall(read(page))]
    assert 2 * len(found) == read(page).count("```"), f"{page} has a fence of an unknown form"
    return found


def prose(page):
    return _FENCED.sub("", read(page))


def spans(page):
    """What stands in backticks, outside the blocks."""
    return [" ".join(span.split()) for span in re.findall("`([^`]+)`", prose(page))]


def commands(script):
    """The words of each command, with the script's own variables put in."""
    variables = {}
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(string.Template(line).safe_substitute(variables), comments=True)
        while words and _VARIABLE.match(words[0]):
            name, _, variables[name] = words.pop(0).partition("=")
        if words:
            yield words
