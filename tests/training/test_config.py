import pytest

from hindsight_jax.cli.main import run
from hindsight_jax.configs.cifar10 import RECIPES
from hindsight_jax.errors import UserError
from hindsight_jax.models.presets import PRESETS
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.fields import Typed
from hindsight_jax.training.job import resolve_architecture


@pytest.mark.parametrize("name", ["pretrain", "finetune", "probe"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_shipped_config_resolves(name, preset):
    spec, _ = resolve_architecture(load_config(f"{name}:{preset}"))
    assert spec.width == PRESETS[preset]["width"]


@pytest.mark.parametrize("recipe", [*(f"cifar10:{name}" for name in RECIPES), "imagenette"])
def test_a_recipe_is_a_vit_only_if_it_is_a_baseline(recipe):
    spec, _ = resolve_architecture(load_config(recipe))
    is_baseline = recipe in ("cifar10:vit", "cifar10:mae")
    assert (spec.levels == 1, spec.extractor == "linear") == (is_baseline,) * 2


def test_typed_values_take_their_fields_type():
    typed = {
        "data.train": "2024",
        "steps": "1e3",
        "remat": "true",
        "model.splits": "None",
        "model.pixel_std": "(1, 1, 1)",
        "optimizer.learning_rate": "1",
    }
    config = load_config("pretrain:base", {name: Typed(text) for name, text in typed.items()})
    assert (config.data.train, config.steps, config.epochs) == ("2024", 1000, None)
    assert config.remat is True and isinstance(config.optimizer.learning_rate, float)
    assert config.model == {"splits": None, "pixel_std": (1, 1, 1)}


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--config.stpes=3", "no field stpes; did you mean steps"),
        ("--config.data.trian=x", "data.train"),
        ("--config.model.levles=3", "model.levels"),
        ("--config.task.mask=0.5", "task.mask"),
        ("--config.dta.train=x", "dta"),
        ("--config.steps.size=3", "steps.size"),
        ("config.steps=3", "--config.steps=3"),
        ("--steps=3", "--config.steps=3"),
        ("--config.steps=ten", "steps must be a whole number"),
        ("--config.steps=0", "steps must be at least 1"),
        ("--config.dtype=float16", "float16"),
        ("--config.data=photos", "data is a section"),
        ("--config.optimizer.learning_rate=nan", "optimizer.learning_rate"),
        ("--config.model.heads=7", "model.heads"),
        ("--config.batch_size=3", "batch_size (3)"),
        ("--config.task.readout=class_token", "model.class_token"),
        ("--config.init=no/such/run", "no/such/run does not exist"),
        ("--config.data.train=no/such/folder", "no/such/folder"),
        ("--config=pretrain:huge", "huge"),
        ("--config=pertrain:tiny", "pooling, pretrain, probe"),
        ("--config=mine.py:tiny", "mine.py does not exist"),
    ],
)
def test_a_mistake_is_named(argument, cause, tmp_path, capsys):
    assert run(["train", "--config=pretrain:tiny", f"--workdir={tmp_path}", argument]) == 2
    assert cause in capsys.readouterr().err


def write_config(tmp_path, line):
    path = tmp_path / "mine.py"
    path.write_text(
        "from hindsight_jax.configs import pretrain\n"
        "def get_config(preset):\n"
        "    config = pretrain.get_config(preset)\n"
        f"    {line}\n"
        "    return config\n"
    )
    return f"{path}:tiny"


def test_a_users_file_may_hold_a_function(tmp_path):
    source = write_config(tmp_path, "config.model.score = lambda pixels: pixels + 1")
    config = load_config(source, {"model.splits": 2})
    assert resolve_architecture(config)[0].score(1) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("config.optimizer.lr = 1", "no field optimizer.lr"),
        ("config.optimiser.learning_rate = 1", "mine.py, line 4"),
        ("config.epochs = 3", "set one of steps"),
    ],
)
def test_a_mistake_in_a_users_file_is_named(line, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load_config(write_config(tmp_path, line))
