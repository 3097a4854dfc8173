import dataclasses

import pytest

from experiments import depth, megapixels, modules, parts, scale
from experiments.__main__ import main
from experiments.refinements import Refined
from experiments.report import table
from experiments.scoring import accuracy
from experiments.sweep import Sweep, Trial
from experiments.variants import model, task
from hindsight_jax.data.sources import open_source
from hindsight_jax.training.job import resolve_architecture
from tests.support import MICRO_MODEL


def teraflops(trial):
    config = trial.config(seed=0)
    spent = (
        3 * config.task.flops(resolve_architecture(config)[0]) * config.steps * config.batch_size
    )
    return spent / 1e12 + (teraflops(trial.after) if trial.after else 0)


def test_the_variants_of_a_study_get_equal_compute_and_runs_of_their_own(photos):
    studies = [each.trials() for each in (parts, scale, megapixels, depth)]
    for trials in [*studies, modules.trials(str(photos / "val"))]:
        costs = [teraflops(trial) for trial in trials.values()]
        assert max(costs) / min(costs) < 1.02
        assert len({trial.key(0, 1.0) for trial in trials.values()}) == len(trials)


def test_an_interrupted_sweep_goes_on_where_it_stopped(photos, tmp_path):
    held_out, measured = open_source(str(photos / "val"), labels="required"), []

    def measure(task, model):
        measured.append(accuracy(task, model, held_out))
        if len(measured) == 2:
            raise KeyboardInterrupt
        return {"accuracy": measured[-1]}

    changes = model(**MICRO_MODEL) | task(kind=Refined, places=False, strongest=True, window=2)
    changes |= {"batch_size": 8, "optimizer.name": "adamw", "augment.shift": 0.0}
    first = Trial(open_source(str(photos / "train"), labels="required"), measure, 1e-4, changes)
    trials, sweep = {"micro": dataclasses.replace(first, after=first)}, Sweep(tmp_path, (0, 1))
    with pytest.raises(KeyboardInterrupt):
        sweep(trials)
    results = sweep(trials)
    assert results == {"micro": {"accuracy": [measured[0], measured[2]]}}
    assert min(measured) > 0.9  # of three colours
    assert sweep(trials) == results and len(measured) == 3


def test_a_table_gives_the_mean_and_the_spread():
    assert table({"a": {"accuracy": [0.5, 0.6, 0.7]}}).endswith("| a | 60.0 ± 10.0 |")


def test_the_command_prints_each_study_and_draws_it(photos, tmp_path, monkeypatch, capsys):
    names = "twins", "0", "2", "4", "8", "1/4", "1/2", "1", "lost", "accuracy", "seen"
    scores = dict.fromkeys((*names, "positions", "positions and nodes"), 0.25)
    monkeypatch.setattr(Sweep, "_scores", lambda *_: scores)
    studies = ["parts", "scale", "megapixels", "depth", "modules"]
    main([*studies, f"--cifar10={photos / 'val'}", f"--workdir={tmp_path}"])
    assert capsys.readouterr().out.count("| ViT | 25.0 ± 0.0 |") == 6  # depth has two tables
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == sorted(studies)
