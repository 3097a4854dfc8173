"""The CPU time of each command and call on a small and a tenfold input, as docs/using.md has it.

    python benchmarks/using.py PHOTOS [--only predict show ...]

The inputs are made of nine images from the folder PHOTOS. Everything runs on one core (Linux).
Each case runs three times: on the small input with nothing compiled, on it again, and on the
tenfold one. A case whose shapes grow with its input also compiles the tenfold one first.
"""

import argparse
import itertools
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import psutil
from PIL import Image

import hindsight_jax as hs
from hindsight_jax.data.listing import list_images

SCALES = (1, 10)
COUNT = 100
PHOTO, MEGAPIXELS = (640, 480), {1: (1152, 864), 10: (3648, 2736)}
# `tiny` with this many graph layers has about 0.39 and 3.9 million weights.
DEPTHS = {1: 2, 10: 40}
_ESTIMATOR = "WeightedPoolingClassifier"  # which needs no trained model


class Case(NamedTuple):
    name: str
    small: str  # the input, in words
    run: Callable[[int], object]  # of the scale
    reshapes: bool = False


def cpu_seconds() -> float:
    """Of this process and all below it, living or not."""
    this = psutil.Process()
    living = sum(sum(child.cpu_times()[:4]) for child in this.children(recursive=True))
    return time.process_time() + sum(this.cpu_times()[2:4]) + living


def seconds(call: Callable[[], object]) -> float:
    start = cpu_seconds()
    call()
    return cpu_seconds() - start


def write_inputs(photos: list[pathlib.Path]) -> None:
    pictures = [Image.fromarray(hs.read_image(photo)) for photo in photos]
    sized = [picture.resize(PHOTO) for picture in pictures]
    for scale in SCALES:
        pictures[0].resize(MEGAPIXELS[scale]).save(f"photo{scale}.jpg", quality=90)
        for index in range(COUNT * scale):
            path = pathlib.Path(f"photos{scale}/class{index % 3}/{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            # The comment makes each file another, so that a tenth of them can be held out.
            sized[index % len(sized)].save(path, quality=90, comment=str(index))


def hindsight(words: str, compiled: str) -> None:
    """A new process, from its start to its end. `compiled` names its cache of compiled programs."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(pathlib.Path("xla", compiled).resolve())
    command = [sys.executable, "-m", "hindsight_jax.cli.main", *shlex.split(words)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"hindsight {words}\n{done.stderr}")


@cache
def write_models() -> None:
    """Classifiers of one step, since time does not depend on what they have learned."""
    shutil.copytree("photos1", "seen")  # evaluating on the training data does more
    for scale in SCALES:
        settings = {"data.train": "seen", "data.holdout": 0, "model.depth": DEPTHS[scale]}
        config = hs.load_config("probe:tiny", settings | {"steps": 1, "batch_size": 1})
        hs.fit(config, f"model{scale}", progress=False)


def commands() -> Iterator[Case]:
    numbers = itertools.count()

    def case(name: str, small: str, words: str, reshapes: bool = False) -> Case:
        def run(scale: int) -> None:
            sizes = {"n": scale, "steps": 10 * scale, "splits": 21 * scale}
            hindsight(words.format(out=f"out{next(numbers)}", **sizes), f"{name} {small}")

        return Case(f"hindsight {name}", small, run, reshapes)

    many, one = f"{COUNT} photos", "a photo of 1 megapixel"
    data = "--config=finetune:tiny --config.data.train=photos{n}"
    steps = "--config.steps={steps} --workdir={out}"
    yield case("train", f"{many}, 10 steps", f"train {data} {steps}")
    yield case("demo --steps=5", many, "demo --steps=5 --data=photos{n} --workdir={out}")
    yield case("plan", many, f"plan {data} --devices=64")
    yield case("pack", many, "pack photos{n} {out}")
    yield case("eval", many, "eval model1 photos{n}")
    yield case("predict", many, "predict model1 photos{n} --out={out}.csv")
    yield case("embed", many, "embed model1 photos{n} --out={out}.npz")
    yield case("show", one, "show model1 photo{n}.jpg --out={out}.html")
    tree = "--levels=7 --splits={splits}"
    yield case("show", "85 nodes", f"show model1 photo1.jpg {tree} --out={{out}}.html", True)
    yield case(
        "show", "85 nodes, a figure", f"show model1 photo1.jpg {tree} --out={{out}}.png", True
    )
    yield case("export", "0.39 M weights", "export model{n} {out}")


def calls() -> Iterator[Case]:
    model = cache(partial(hs.load, "model1"))
    many, one = f"{COUNT} photos", "a photo of 1 megapixel"

    def pool(scale: int) -> None:
        paths = sorted(pathlib.Path(f"photos{scale}").glob("*/*"))
        labels = [path.parent.name for path in paths]
        hs.WeightedPoolingClassifier().fit(paths, labels).predict(paths)

    yield Case("hs.read_image", one, lambda n: hs.read_image(f"photo{n}.jpg"))
    yield Case("hs.patchify", one, lambda n: hs.patchify(f"photo{n}.jpg"))
    yield Case("hs.load", "0.39 M weights", lambda n: hs.load(f"model{n}"))
    yield Case("model.embed", many, lambda n: model().embed(f"photos{n}"))
    yield Case("model.predict", many, lambda n: model().predict(f"photos{n}"))
    yield Case("model.evaluate", many, lambda n: model().evaluate(f"photos{n}"))
    yield Case("model.graph", one, lambda n: model().graph(f"photo{n}.jpg"))
    yield Case(_ESTIMATOR, f"{many}, fit and predict", pool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=pathlib.Path)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the cases' names")
    args = parser.parse_args()
    photos = [args.photos.resolve() / name for name in list_images(str(args.photos))][:9]
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inputs(photos)
        print("| | Small input | First time | Again | Tenfold | Growth |\n" + "|---" * 6 + "|")
        for case in (*commands(), *calls()):
            if not any(word in case.name for word in args.only):
                continue
            if case.name != _ESTIMATOR:
                write_models()
            first, again = (seconds(partial(case.run, 1)) for _ in range(2))
            if case.reshapes:
                case.run(10)
            tenfold = seconds(partial(case.run, 10))
            figures = (first, again, tenfold, tenfold / again)
            cells = [f"{x:.2g}" if x < 10 else f"{x:.0f}" for x in figures]
            print(f"| `{case.name}` | {case.small} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
