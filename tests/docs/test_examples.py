"""Each page's commands and Python examples, in its order, as a reader runs them but smaller."""

import contextlib
import io
import json
import pathlib
import re
import shlex
import shutil

import jax
import pytest
from sklearn import model_selection

import hindsight_jax as hs
from hindsight_jax.cli.main import build_parser, run
from hindsight_jax.training import sharding
from tests.docs import manual, parsing, stand_ins

# These are parsed with their configs, and not run. Any other command runs.
PARSED = {
    "make ": "sets up an environment; .ci/run does that",
    "pip install ": "needs the network",
    "python train/tpu.py ": "needs a pod; tests/train runs it on a stand-in",
    "python train/slurm.py ": "needs a cluster; tests/train runs it on a stand-in",
    "python train/local.py ": "tests/train runs it",
    "python (-m )?benchmarks": "a benchmark",
    "hindsight train .*runs/two": "tests/training resumes the run of two processes in one",
    "hindsight demo": "tests/figures runs it",
    "hindsight .*coco128": "a measurement, on a data set that is not here",
}
# So is every command of these pages.
MEASUREMENTS = ("docs/results.md", "docs/speed.md")
UNCHECKED = {
    "python -m experiments": "tests/experiments runs these",
    "tensorboard ": "another project's server",
    "source ": "the shell's",
}
NOT_CODE = ("bibtex", "json")


def among(patterns, words):
    return any(re.match(pattern, shlex.join(words)) for pattern in patterns)


def hindsight(words):
    """Runs the command, and returns what it prints."""
    words = [word.replace("gs://bucket", "runs") for word in words]
    config = parsing.hindsight(words)
    if words[0] == "train":
        words += [f"--config.{name}={x}" for name, x in stand_ins.shrinking(config).items()]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert run(words) == 0, f"hindsight {shlex.join(words)}"
    if words[0] == "train":
        assert json.loads(printed.getvalue())["step"] == stand_ins.SHORT_RUN["steps"]
    elif out := getattr(build_parser().parse_known_args(words)[0], "out", None):
        assert pathlib.Path(out).stat().st_size
    else:
        assert printed.getvalue()
    return printed.getvalue()


def shell(script, page):
    for words in manual.commands(script):
        if among(UNCHECKED, words):
            continue
        if among(PARSED, words) or page in MEASUREMENTS:
            parsing.parse(words)
        else:
            assert words[0] == "hindsight", f"run {words[0]} here, or list it with a reason"
            hindsight(words[1:])


def follow(page, folder):
    variables = stand_ins.variables()
    with contextlib.chdir(folder):
        for language, title, text in manual.blocks(page):
            if title:
                pathlib.Path(title).write_text(text, encoding="utf-8")
            elif language == "sh":
                shell(text, page)
            elif language == "python":
                exec(compile(text, page, "exec"), variables)
            elif language == "console":
                command, _, shown = text.removeprefix("$ hindsight ").partition("\n")
                assert hindsight(shlex.split(command)) == shown
            else:
                assert language in NOT_CODE, f"{page} has a block of {language!r} that nothing runs"


@pytest.fixture(scope="module", autouse=True)
def small():
    """One device, a small classifier, and a grid search of one fold."""
    build_mesh, search = sharding.build_mesh, model_selection.GridSearchCV

    def classifier(*arguments, **options):
        small = stand_ins.SHORT_RUN | stand_ins.SMALL_POOLING
        return estimator(*arguments, **options, overrides=small)

    def one_fold(*arguments, **options):
        fold = [(list(range(8)), list(range(4)))]
        return search(*arguments, **options | {"cv": fold, "refit": False, "error_score": "raise"})

    estimator = hs.WeightedPoolingClassifier
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharding, "build_mesh", lambda mesh, *_: build_mesh(mesh, jax.devices()[:1]))
        patch.setattr(hs, "WeightedPoolingClassifier", classifier)
        patch.setattr(model_selection, "GridSearchCV", one_fold)
        yield


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    """The folder of a reader who has followed the README."""
    folder = tmp_path_factory.mktemp("readme")
    stand_ins.write_files(folder)
    follow("README.md", folder)
    return folder


def test_the_readme_ends_in_a_spreadsheet_and_an_export(readme):
    _, *rows = (readme / "guesses.csv").read_text().splitlines()
    assert len(rows) == 2 and hs.load(readme / "exported").classes == ("cat", "dog")


@pytest.mark.parametrize("page", manual.PAGES[1:])
def test_a_page_can_be_followed(page, readme, tmp_path):
    stand_ins.write_files(tmp_path)
    for name in ("runs/pre", "runs/ft"):  # the README's, unless the page trains its own
        if f"--workdir={name} " not in manual.read(page):
            shutil.copytree(readme / name, tmp_path / name)
    follow(page, tmp_path)


@pytest.mark.parametrize("page", manual.PAGES)
def test_commands_within_sentences_exist(page):
    for span in manual.spans(page):
        if not re.match(r"([A-Z_]+=\S+ )*(hindsight \w|python |make |pip )", span):
            continue
        (words,) = manual.commands(span)
        if words[0] == "hindsight":  # often with its paths left out
            with contextlib.redirect_stdout(io.StringIO()) as usage, pytest.raises(SystemExit):
                run([words[1], "--help"])
            flags = {word.split("=")[0].split(".")[0] for word in words if word.startswith("--")}
            assert usage.getvalue() and flags <= set(re.findall(r"--[\w-]+", usage.getvalue())), (
                span
            )
        elif not among(UNCHECKED, words):
            parsing.parse(words)
