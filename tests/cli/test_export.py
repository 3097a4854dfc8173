import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

import hindsight_jax as hs
from hindsight_jax.cli.main import run
from hindsight_jax.training.feed import Feed
from hindsight_jax.training.initialising import initial_weights
from hindsight_jax.training.job import resolve_job
from hindsight_jax.training.sharding import build_mesh
from tests.support import micro_config


@pytest.fixture(scope="module")
def exported(finetuned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    assert run(["export", str(finetuned), str(folder), "--artefact"]) == 0
    return folder


@pytest.fixture(scope="module")
def model(exported):
    return hs.load(exported)


def test_an_export_holds_the_runs_model_and_none_of_its_paths(exported, model, finetuned, photos):
    original = hs.load(finetuned)
    assert model.description == original.description
    np.testing.assert_equal(jax.device_get(model.weights), jax.device_get(original.weights))
    for path in exported.iterdir():
        for private in (photos.parent, hs.__path__[0]):
            assert str(private).encode() not in path.read_bytes()


def test_an_export_serves_as_init(exported, model, photos):
    config = micro_config("finetune", photos, init=exported, mesh__fsdp=2)
    weights = initial_weights(Feed(resolve_job(config, None, build_mesh(config.mesh))))
    np.testing.assert_equal(jax.device_get(weights), jax.device_get(model.weights))


def test_the_artefact_takes_any_batch(exported, model, photos):
    function = jax.export.deserialize(bytearray((exported / "model.jax").read_bytes()))
    assert function.platforms == ("cpu", "cuda", "tpu")
    paths = sorted(photos.glob("val/*/*.png"))
    outputs = jax.jit(function.call)(*model.prepare(paths))
    np.testing.assert_allclose(outputs["embeddings"], model.embed(paths), atol=1e-5)
    np.testing.assert_allclose(outputs["probabilities"], model.probabilities(paths), atol=1e-5)


def test_the_cards_code_runs_without_the_package(exported, model, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    pixels = np.random.default_rng(0).integers(0, 256, (9, 20, 3), np.uint8)
    Image.fromarray(pixels).resize((400, 180)).save(tmp_path / "photo.jpg", exif=exif)
    (tmp_path / "model.jax").symlink_to(exported / "model.jax")
    code = re.findall(r"```python\n(.*?)```", (exported / "README.md").read_text(), re.S)[1]
    code = "import sys; sys.modules.update(hindsight_jax=None, flax=None)\n" + code
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    wanted = model.probabilities(tmp_path / "photo.jpg")
    # Pillow's resize and ours round some pixels differently.
    np.testing.assert_allclose(json.loads(printed), wanted, atol=1e-3)


def test_export_overwrites_nothing_unasked(exported, finetuned, capsys):
    assert run(["export", str(finetuned), str(exported)]) == 2
    assert run(["export", str(finetuned), str(finetuned), "--overwrite"]) == 2
    errors = capsys.readouterr().err
    assert "--overwrite" in errors and "other files" in errors
