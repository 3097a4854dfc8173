import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import hindsight_jax as hs
from hindsight_jax.api.batching import batch_sizes
from hindsight_jax.data.source import Relabelled, Subset
from hindsight_jax.data.sources import open_source
from hindsight_jax.tasks.classification import Classification
from hindsight_jax.training.config import MeshConfig
from hindsight_jax.training.sharding import build_mesh


def test_predictions_name_the_colours(classifier, paths):
    rows = classifier.predict(paths, top_k=9)
    assert [(row["path"], row["label"]) for row in rows] == [(str(p), p.parent.name) for p in paths]
    for row in rows:
        scores = [guess["probability"] for guess in row["top"]]
        assert scores == sorted(scores, reverse=True) and scores[0] == row["probability"]
        assert len(scores) == 3 and sum(scores) == pytest.approx(1, abs=1e-5)


def test_evaluation_is_the_loss_of_the_predictions(classifier, photos, paths):
    truth = [classifier.classes.index(path.parent.name) for path in paths]
    loss = -np.log(classifier.probabilities(paths)[range(37), truth]).mean()
    assert classifier.evaluate(photos / "val")["loss"] == pytest.approx(loss, abs=1e-5)


def test_an_open_source_is_scored_by_the_names_of_its_classes(classifier, photos):
    source = open_source(str(photos / "val"), labels="required")
    assert classifier.evaluate(Relabelled(source, source.classes[::-1], False))["accuracy"] == 1
    with pytest.raises(hs.UserError, match="no labels"):
        classifier.evaluate(open_source(str(photos / "val"), labels="ignore"))


def test_a_tasks_own_targets_reach_its_evaluation(classifier, photos, monkeypatch):
    def only_some(task, source, labels):
        return Subset(source, np.arange(36))

    monkeypatch.setattr(Classification, "with_targets", only_some)
    assert classifier.evaluate(photos / "val")["count"] == 36


def test_a_result_depends_on_neither_batch_nor_form(classifier, photos, paths):
    together = classifier.embed(photos / "val")
    assert together.shape == (37, 16) and together.dtype == np.float32
    path, pixels = paths[20], hs.read_image(paths[20])
    with Image.open(path) as lazy:
        forms = [str(path), path.read_bytes(), pixels, pixels / 255, jnp.asarray(pixels), lazy]
        np.testing.assert_allclose(classifier.embed([lazy] * 20), together[[20] * 20], atol=1e-5)
        np.testing.assert_allclose(classifier.embed(iter(forms)), together[[20] * 6], atol=1e-5)
        for form in forms:
            np.testing.assert_allclose(classifier.embed(form), together[[20]], atol=1e-5)
    np.testing.assert_allclose(
        classifier.embed(np.stack([pixels] * 3)), together[[20] * 3], atol=1e-5
    )
    assert classifier.embed([]).shape == (0, 16) and classifier.predict([]) == []


def test_other_sizes_and_counts_do_not_compile(classifier, paths, caplog):
    classifier.embed(paths[:1]), classifier.embed(paths)
    with jax.log_compiles():
        for count in (2, 7, 33, 50):
            classifier.predict([np.zeros((count + i, 9, 3), np.uint8) for i in range(count)])
    assert "Compiling" not in caplog.text


def test_batches_are_few_and_shrink_for_a_large_model(monkeypatch):
    monkeypatch.setattr("hindsight_jax.training.cpu.cpu_threads", lambda: 3)
    one = build_mesh(MeshConfig(), jax.devices()[:1])
    assert batch_sizes(Classification(), hs.preset("tiny"), one, None) == [1, 4, 16, 64, 3 * 64]
    assert batch_sizes(Classification(), hs.preset("paper"), one, None) == [1, 2]
    assert batch_sizes(Classification(), hs.preset("paper"), build_mesh(MeshConfig()), 50) == [
        8,
        32,
        48,
    ]


def test_a_broken_image_is_named_by_its_place(classifier, paths):
    images = [paths[0], b"no image", paths[1]]
    with pytest.raises(hs.BrokenImageError, match=r"images\[1\]"):
        classifier.embed(images)
    broken = []
    (results,) = classifier.stream(images, on_broken=lambda index, _: broken.append(index))
    assert broken == [1] and results.indices.tolist() == [0, 2]


def test_the_graph_explains_the_embedding_and_the_score(classifier, paths):
    graph = classifier.graph(paths[0])
    by_level = [graph.nodes[graph.patches.level == level].mean(0) for level in (1, 2, 3)]
    np.testing.assert_allclose(np.mean(by_level, 0), classifier.embed(paths[0])[0], atol=1e-5)
    assert graph.attention.shape == (1, 21, 21) and graph.extractor_weights.shape == (21, 2)
    np.testing.assert_allclose(graph.attention.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(graph.extractor_weights.sum(-1), 1, atol=1e-5)
    unbiased = np.log(graph.probabilities) - np.asarray(classifier.weights["head.logits.bias"])
    wanted = unbiased[graph.probabilities.argmax()] - unbiased.mean()
    assert graph.class_shares.sum() == pytest.approx(wanted, abs=1e-4)


def test_apply_is_pure(classifier, paths):
    images, aspects = classifier.prepare(paths[:3])
    wanted = classifier.embed(paths[:3])

    @jax.jit
    def transformed(params):
        mapped = jax.vmap(classifier.apply, (None, 0, 0))(params, images / 255, aspects)
        total, gradients = jax.value_and_grad(
            lambda params: classifier.apply(params, images, aspects)[:, 0].sum()
        )(params)
        return mapped, total, gradients

    mapped, total, gradients = transformed(classifier.params)
    np.testing.assert_allclose(mapped, wanted, atol=1e-4)
    assert total == pytest.approx(wanted[:, 0].sum(), abs=1e-4)
    # The last bias is added to every node of each of the three images.
    np.testing.assert_allclose(gradients["encoder.final_norm.bias"], 3 * np.eye(16)[0], atol=1e-5)
    assert np.abs(gradients["encoder.extractors.convolutions.0.kernel"]).max() > 0


def test_apply_takes_any_shape_of_image_and_refuses_others(classifier):
    def shape_for(*shape, dtype=np.uint8):
        return jax.eval_shape(classifier.apply, classifier.params, np.zeros(shape, dtype)).shape

    assert shape_for(2, 5, 30, 50, 3) == (2, 5, 16)
    with pytest.raises(hs.UserError, match="height, width, 3"):
        shape_for(2, 3, 16, 16)
    with pytest.raises(hs.UserError, match="uint8"):
        shape_for(2, 16, 16, 3, dtype=np.int32)


def test_reconstruction_changes_only_hidden_pixels(pretrained, classifier, paths):
    model = hs.load(pretrained)
    views = model.reconstruct(paths[:2])
    np.testing.assert_array_equal(views.original, model.prepare(paths[:2])[0])
    hidden = (views.masked == 128).all(-1)
    assert hidden.mean() == 0.25
    np.testing.assert_array_equal(views.reconstruction[~hidden], views.original[~hidden])
    assert (views.reconstruction[hidden] != 128).any()
    with pytest.raises(hs.UserError, match="no classifier"):
        model.predict(paths)
    with pytest.raises(hs.UserError, match="pretraining"):
        classifier.reconstruct(paths)
