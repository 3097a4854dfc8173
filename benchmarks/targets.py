"""The targets that concern ours alone. Each gives its figure in words, and whether it is met."""

import contextlib
import dataclasses
import functools
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.case import Case
from benchmarks.ours import make_case
from benchmarks.processes import Child, Failure, Setting
from benchmarks.rows import Entrant, Result, Row, enter, interleave
from hindsight_jax.models.presets import preset
from hindsight_jax.training.accelerators import peak_flops
from hindsight_jax.training.config_files import load_config

_HINDSIGHT = [sys.executable, "-m", "hindsight_jax.cli.main"]
_TRAIN_SECONDS, _FILES = 20, 2048


class Target(NamedTuple):
    name: str
    what: str
    goal: str
    seconds: float  # about how long it takes on two cores
    measure: Callable[[Setting, Result], Result]  # from the results so far


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.9995 else (1000 * seconds, "ms")
    return f"{float(f'{value:.3g}'):g} {unit}"


def _sound(entrant: Entrant) -> Result:
    if entrant.failed:
        raise Failure(entrant.result["failure"])
    return entrant.result


def _medians(setting: Setting, *cases: Case) -> list[float]:
    with contextlib.ExitStack() as stack:
        entrants = [enter(stack, "ours", case, "", setting) for case in cases]
        interleave(entrants)
    return [statistics.median(_sound(entrant)["seconds"]) for entrant in entrants]


def _dtype(setting: Setting) -> str:
    return "float32" if setting.backend == "cpu" else "bfloat16"


def _base_step(setting: Setting, results: Result, layout: str) -> tuple[Row, float]:
    row = Row("base", layout, "pretrain", _dtype(setting))
    seconds = results["rows"].get(row.name, {}).get("ours", {}).get("seconds")
    return row, statistics.median(seconds or _medians(setting, row.case(setting.backend)))


def batch_of_eight(setting: Setting, results: Result) -> Result:
    with contextlib.ExitStack() as stack:
        case = make_case("paper", "grid", "pretrain", 8)
        mine = enter(stack, "ours", case, "", setting)
        seconds, peak = mine.sample(), _sound(mine)["peak_bytes"]
    return {"figure": f"{peak / 1e9:.2f} GB, in a step of {duration(seconds)}", "met": peak <= 8e9}


def utilisation(setting: Setting, results: Result) -> Result:
    hardware = results["hardware"]
    if setting.backend == "cpu":
        row, seconds = _base_step(setting, results, "grid")
        case = row.case("cpu")
    else:
        case = make_case("base", "grid", "pretrain", 128, "bfloat16")
        (seconds,) = _medians(setting, case)
    rate = case.flops / seconds
    share = rate / max(hardware["matmul"][case.dtype].values())
    figure = f"{rate / 1e9:,.0f} GFLOP/s in {case.dtype}, {share:.0%} of the measured matmul rate"
    if peak := peak_flops(types.SimpleNamespace(device_kind=hardware["name"])):
        figure += f" and {rate / peak:.0%} of the stated peak"
    return {"figure": figure, "met": rate / peak >= 0.4 if peak else None}


def cutting_share(layout: str) -> Callable[[Setting, Result], Result]:
    def measure(setting: Setting, results: Result) -> Result:
        row, step = _base_step(setting, results, layout)
        case = make_case("base", layout, "masking", row.batch(setting.backend), row.dtype)
        (cutting,) = _medians(setting, case)
        figure = f"{cutting / step:.2%}: {duration(cutting)} of {duration(step)}"
        return {"figure": figure, "met": cutting / step < 0.03}

    return measure


def megapixels(setting: Setting, results: Result) -> Result:
    spec, batch = preset("base"), 1 if setting.backend == "cpu" else 16
    sizes = [
        {
            "model.levels": (side // spec.patch_size).bit_length(),
            "model.splits": spec.node_count // 4,
        }
        for side in (512, 2048)
    ]
    cases = [
        make_case("base", "grid", work, batch, _dtype(setting), changes)
        for work in ("encoder", "cutting")
        for changes in sizes
    ]
    small, large, small_cut, large_cut = _medians(setting, *cases)
    return {
        "figure": f"encoder {large / small:.2f}x ({duration(small)} to {duration(large)}); "
        f"cutting {large_cut / small_cut:.1f}x ({duration(small_cut)} to {duration(large_cut)})",
        "met": large / small < 1.1 and large_cut / small_cut <= 16,
    }


def _photos(setting: Setting) -> pathlib.Path:
    folder, side = setting.scratch / "photos", preset("tiny").canvas
    if not folder.exists():
        noise = np.random.default_rng(0).integers(256, size=(_FILES, 8, 8, 3), dtype=np.uint8)
        for index, pixels in enumerate(noise):
            path = folder / f"class {index % 10}" / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize((side, side)).save(path, quality=90)
    return folder


def _train(setting: Setting, work: str, fields: dict[str, int]) -> tuple[list[float], float]:
    """The seconds from the command's start to each line of metrics.jsonl, and to its exit."""
    run = pathlib.Path(tempfile.mkdtemp(dir=setting.scratch))
    settings = {"data.train": _photos(setting), "data.holdout": 0, "eval_every": 0, **fields}
    command = [*_HINDSIGHT, "train", f"--config={work}:tiny", f"--workdir={run}"]
    command += [f"--config.{name}={value}" for name, value in settings.items()]
    cache = {
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_COMPILATION_CACHE_DIR": str(setting.scratch / "xla"),
    }
    metrics, patience, logged = run / "metrics.jsonl", setting.patience(), list[float]()
    with Child(command, setting.environment() | cache) as child:
        while True:
            code, now = child.process.poll(), time.perf_counter() - child.started
            lines = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            logged += [now] * (lines - len(logged))
            if code == 0:
                return logged, now
            if code is not None:
                raise child.failure()
            if now > patience:
                raise setting.overdue()
            time.sleep(0.02)


def trainer(work: str, setting: Setting, results: Result) -> Result:
    """The bare step is timed before and after. The stretch that counts holds one checkpoint."""
    config = load_config(f"{work}:tiny")
    losses = {f"task.{name}": value for name, value in dataclasses.asdict(config.task).items()}
    case = make_case("tiny", "grid", work, config.batch_size, _dtype(setting), losses)
    with contextlib.ExitStack() as stack:
        bare = enter(stack, "ours", dataclasses.replace(case, overrides={}), "", setting)
        interleave([bare])
        step = statistics.median(_sound(bare)["seconds"])
        every = config.log_every
        lines = max(4, round(_TRAIN_SECONDS / step / every))
        steps, saved = lines * every, (lines // 2 + 1) * every - 1
        logged, whole = _train(setting, work, {"steps": steps, "checkpoint.every": saved})
        after = [bare.sample() for _ in range(7)]
    step = statistics.median(_sound(bare)["seconds"] + after)
    # The last line waits for the last checkpoint and for the pictures to compile.
    looped = (logged[-2] - logged[0]) / (steps - 2 * every)
    return {
        "figure": f"{looped / step - 1:+.0%}: {duration(looped)} a step against {duration(step)}; "
        f"all {steps:,} steps in {duration(whole)}, with start, compilation and exit",
        "met": looped / step <= 1.1,
    }


def warm_start(setting: Setting, results: Result) -> Result:
    fields = {"steps": 2, "log_every": 1}
    _train(setting, "pretrain", fields)
    seconds = _train(setting, "pretrain", fields)[0][0]
    return {"figure": duration(seconds), "met": seconds <= 10}


def help_time(setting: Setting, results: Result) -> Result:
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        if code := subprocess.run([*_HINDSIGHT, "--help"], stdout=subprocess.DEVNULL).returncode:
            raise Failure(f"failed with exit code {code}")
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds)
    return {"figure": duration(median), "met": median <= 0.5}


_SHARE = "Cutting and masking, of a `base` pretraining step"
# fmt: off
TARGETS = [
    Target("target/help", "`hindsight --help`", "0.5 s", 2, help_time),
    *(Target(f"target/trainer-{work}", f"`hindsight train` of `{work}:tiny` against its bare step",
             "within 10%", 70, functools.partial(trainer, work))
      for work in ("finetune", "pretrain")),
    Target("target/warm-start", "First step of `tiny` with a warm cache", "10 s", 20, warm_start),
    Target("target/utilisation", "Model FLOPs utilisation of `base`", "40% of an H100 in bfloat16",
           1, utilisation),
    Target("target/cutting-grid", f"{_SHARE}: grid", "under 3%", 10, cutting_share("grid")),
    Target("target/cutting-quadtree", f"{_SHARE}: quadtree", "under 3%", 10,
           cutting_share("quadtree")),
    Target("target/megapixels", "A `base` quadtree at 4 megapixels against 0.25",
           "encoder unchanged (under 1.1x); cutting at most 16x", 50, megapixels),
    Target("target/batch-8", "Peak memory of a `paper` pretraining step at batch 8, float32",
           "8 GB", 150, batch_of_eight),
]
# fmt: on
