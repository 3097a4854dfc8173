import json
import pathlib
import types

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

import hindsight_jax as hs
from hindsight_jax.errors import UserError
from hindsight_jax.storage.stored import open_model
from hindsight_jax.training import sharding
from hindsight_jax.training.config import MeshConfig
from tests import public, reference

IMAGE = np.random.default_rng(2).integers(0, 256, (16, 16, 3), np.uint8)


def load(folder, **layout):
    return hs.load(folder, devices=jax.devices()[:1], **layout)


def weights_in(path):
    stored = open_model(path)
    shapes = {name: jax.ShapeDtypeStruct(x, np.float32) for name, x in stored.shapes.items()}
    mesh = sharding.build_mesh(MeshConfig(), jax.devices()[:1])
    return jax.device_get(stored.read(sharding.with_shardings(mesh, shapes)))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "classes"),
    [("vit", ("crane", "owl", "crane")), ("dinov2", ("a", "b", "c")), ("swiglu", ())],
)
def test_nodes_and_class_scores_equal_the_original_models(tmp_path, family, classes):
    config, tensors = public.write_checkpoint(tmp_path, family, classes)
    expected = public.hidden_states(config, tensors, IMAGE / 255)
    model = load(tmp_path)
    graph = model.graph(IMAGE)
    np.testing.assert_allclose(graph.nodes, expected[1:], atol=1e-4)
    np.testing.assert_allclose(graph.embedding[: public.WIDTH], expected[0], atol=1e-4)
    if classes:
        read = expected[0] if family == "vit" else np.append(expected[0], expected[1:].mean(0))
        logits = tensors["classifier.weight"] @ read + tensors["classifier.bias"]
        np.testing.assert_allclose(graph.probabilities, reference.softmax(logits), atol=1e-5)
    if family == "vit":
        assert model.classes == ("crane (0)", "owl", "crane (2)")


def test_each_level_reads_the_table_resized_to_its_grid(tmp_path):
    config, tensors = public.write_checkpoint(tmp_path, "dinov2", num_hidden_layers=1)
    pyramid = [reference.rescale(IMAGE / 255, size) for size in (4, 8, 16)]
    expected = public.hidden_states(config, tensors, *pyramid)[1:]
    # A tree with room for every cell, and padding, is the static grids.
    graph = load(tmp_path, levels=3, splits=7).graph(IMAGE)
    np.testing.assert_allclose(graph.nodes[graph.patches.valid], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "root_grid", "levels", "nodes"),
    [
        ({}, 4, 1, 16),
        ({"root_grid": 3}, 3, 1, 9),
        ({"levels": 3}, 1, 3, 21),
        ({"levels": 6, "splits": 10}, 1, 6, 41),
        ({"levels": 2, "root_grid": 4}, 4, 2, 80),
        ({"splits": 2}, 2, 2, 10),
        ({"splits": 2, "parents": True}, 2, 2, 12),
    ],
)
def test_levels_and_budgets_keep_the_models_own_grid_finest(
    tmp_path, changes, root_grid, levels, nodes
):
    public.write_checkpoint(tmp_path, "vit")
    spec = open_model(tmp_path).description.spec(**changes)
    assert (spec.root_grid, spec.levels, spec.node_count) == (root_grid, levels, nodes)


@pytest.mark.parametrize(
    ("changes", "mean", "std"),
    [
        ({"image_mean": 0.5, "image_std": 2}, 0.5, 2),
        ({"do_normalize": False}, 0, 1),
        ({"image_mean": [51] * 3, "image_std": [102] * 3, "do_rescale": False}, 0.2, 0.4),
        ({"image_mean": [1] * 3, "image_std": [1] * 3, "rescale_factor": 1 / 127.5}, 0.5, 0.5),
    ],
)
def test_the_models_own_normalisation(tmp_path, changes, mean, std):
    public.write_checkpoint(tmp_path, "vit")
    edit_json(tmp_path / "preprocessor_config.json", **changes)
    spec = open_model(tmp_path).description.spec()
    np.testing.assert_allclose([spec.pixel_mean, spec.pixel_std], [[mean] * 3, [std] * 3])


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_shards_in_half_precision(tmp_path, dtype):
    _, tensors = public.write_checkpoint(tmp_path, "dinov2")
    expected = weights_in(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    places = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for file in set(places.values()):
        part = {name: x.astype(dtype) for name, x in tensors.items() if places[name] == file}
        safetensors.numpy.save_file(part, tmp_path / file)
    for name, weight in weights_in(tmp_path).items():
        np.testing.assert_allclose(weight, expected[name], atol=1e-2, err_msg=name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "swin"}, "architecture of .* is swin"),
        ({"model_type": "dinov2_with_registers"}, "is dinov2_with_registers"),
        ({"hidden_act": "quick_gelu"}, "hidden_act is quick_gelu"),
        ({"num_channels": 1}, "num_channels is 1"),
        ({"patch_size": [4, 2]}, "only squares"),
        ({"hidden_size": None}, "wrong kind"),
        ({"num_hidden_layers": 2}, r"extra: encoder\.layer\.2\.output\.dense\.weight"),
        ({"num_hidden_layers": 4}, r"missing: encoder\.layer\.3\.output\.dense\.weight"),
        ({"intermediate_size": 8}, r"dense\.weight: stored \(24, 16\), wanted \(8, 16\)"),
        ({"problem_type": "regression"}, "for regression"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused_by_name(tmp_path, changes, message):
    public.write_checkpoint(tmp_path, "vit", ("a", "b"))
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        open_model(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "pickle, such as pytorch_model.bin, are never loaded"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("preprocessor_config.json", None, "how pixels are normalised"),
        ("config.json", None, "has no config.json"),
        ("config.json", b'{"model_type": ', "is not JSON"),
        ("config.json", b'{"architecture": "resnet18"}', "is resnet18"),
    ],
)
def test_a_file_that_is_missing_or_damaged_is_named(tmp_path, file, content, message):
    public.write_checkpoint(tmp_path, "vit")
    (tmp_path / file).rename(tmp_path / "pytorch_model.bin")
    if content:
        (tmp_path / file).write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_model(tmp_path)


class TestNames:
    """The cache is a real one in a temporary folder. Downloading is replaced."""

    @pytest.fixture(autouse=True)
    def hub(self, tmp_path, monkeypatch):
        hub = types.SimpleNamespace(asked=[], error=errors.LocalEntryNotFoundError("offline"))
        repository = tmp_path / "cache" / "models--owner--small"
        hub.snapshot = repository / "snapshots" / ("0" * 40)

        def download(name, file, revision):
            hub.asked.append((file, revision))
            if name != "owner/small":
                raise hub.error
            (repository / "refs").mkdir(parents=True, exist_ok=True)
            (repository / "refs" / "main").write_text(hub.snapshot.name)
            hub.snapshot.mkdir(parents=True, exist_ok=True)
            return str((tmp_path / "served" / file).rename(hub.snapshot / file))

        public.write_checkpoint(tmp_path / "served", "dinov2")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        return hub

    def test_a_name_is_downloaded_once_and_from_one_commit(self, hub):
        expected = weights_in("served")
        for _ in range(2):
            np.testing.assert_equal(weights_in("owner/small"), expected)
        assert [revision for _, revision in hub.asked] == [None, "0" * 40, "0" * 40]

    def test_another_architecture_is_refused_before_its_weights_are_downloaded(self, hub):
        edit_json(pathlib.Path("served/config.json"), model_type="resnet")
        with pytest.raises(UserError, match="owner/small is resnet"):
            open_model("owner/small")
        assert hub.asked == [("config.json", None)]

    @pytest.mark.parametrize("path", ["served/typo", "typo", "./a/typo", pathlib.Path("a/typo")])
    def test_a_mistyped_path_never_reaches_the_hub(self, hub, path):
        with pytest.raises(UserError, match=r"typo does not exist$"):
            open_model(path)
        assert not hub.asked

    def test_what_could_be_either_is_reported_as_both(self):
        with pytest.raises(UserError, match=r"rnus/pre does not exist in .* Hugging Face cannot"):
            open_model("rnus/pre")

    def test_a_prefix_names_the_hub_beside_a_folder_of_the_owners_name(self):
        pathlib.Path("owner").mkdir()
        assert open_model("hf://owner/small").description.spec().layer_scale
