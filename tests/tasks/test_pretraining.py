import jax
import numpy as np
import pytest

from hindsight_jax.data.config import Augmentation
from hindsight_jax.errors import UserError
from hindsight_jax.models.presets import preset
from hindsight_jax.tasks.pretraining import Pretraining
from hindsight_jax.tasks.task import Labels
from tests import reference
from tests.support import MICRO_MODEL

ADDED = {"drop_masked": True, "histograms": 1, "wholes": 1, "parts": 1, "group": 2}


def build(dtype="float32", normalise=False, added=None, **changes):
    task = Pretraining(decoder_width=8, decoder_heads=2, normalise_targets=normalise, **added or {})
    spec = preset("tiny", **{**MICRO_MODEL, **changes})
    skeleton = task.skeleton(spec, Labels(), dtype)
    random = np.random.default_rng(2)
    batch = {
        "image": random.integers(0, 256, (6, spec.canvas, spec.canvas, 3), np.uint8),
        "aspect": np.full(6, 1.5, np.float32),
        "seed": random.integers(0, 2**32, (6, 2), np.uint32),
        "valid": np.ones(6, bool),
    }
    return task, spec, skeleton, reference.random_weights(skeleton), batch


@pytest.mark.parametrize(
    "changes", [{"added": {"drop_masked": True}}, {"levels": 4, "splits": 8, "score": "deviation"}]
)
def test_noise_in_the_hidden_pixels_changes_no_bit(changes):
    task, _, skeleton, weights, batch = build(**changes)
    run = jax.jit(lambda weights, batch: task.reconstruct(skeleton(weights), batch))
    clean = jax.device_get(run(weights, batch))
    hidden = clean.masked == 0.5  # no uint8 pixel is exactly mid-gray
    assert hidden.mean() == 0.25
    noise = np.random.default_rng(3).integers(0, 256, hidden.shape, np.uint8)
    noisy = run(weights, {**batch, "image": np.where(hidden, noise, batch["image"])})
    jax.tree.map(np.testing.assert_array_equal, clean.graph, noisy.graph)
    np.testing.assert_array_equal(clean.predicted, noisy.predicted)
    assert not np.array_equal(clean.targets.pixels, noisy.targets.pixels)


@pytest.mark.parametrize("normalise", [False, True])
def test_the_loss_equals_a_plain_reading_that_computes_every_node(normalise):
    task, spec, skeleton, weights, batch = build(
        normalise=normalise, added={"drop_masked": normalise}
    )

    def run(weights):
        model = skeleton(weights)
        term = task.losses(model, batch, Augmentation())["reconstruction"]
        return task.reconstruct(model, batch), term.value, term.weight

    result, values, counts = jax.device_get(jax.jit(run)(weights))
    network, patches, targets = (
        reference.Network(spec, weights),
        result.graph.patches,
        result.targets,
    )
    assert patches.valid.shape == (6, 17 if normalise else 21)
    errors = []
    for i, valid in enumerate(targets.valid):
        nodes, _ = network.encode(
            patches.pixels[i], patches.meta[i], patches.level[i], [True, False]
        )
        predicted = network.decode(targets.meta[i, valid], nodes, 8, 2, 2)
        wanted = targets.pixels[i, valid].reshape(len(predicted), -1)
        if normalise:
            centred = wanted - wanted.mean(1, keepdims=True)
            wanted = centred / np.sqrt(wanted.var(1, keepdims=True) + 1e-4)
        errors.extend(np.mean((predicted - (wanted if normalise else wanted - 0.5)) ** 2, 1))
    assert len(set(counts)) > 1
    assert np.average(values, weights=counts) == pytest.approx(np.mean(errors), rel=1e-4)


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        ("float32", {"splits": 9, "norm": "post", "added": ADDED}),
        ("bfloat16", {"levels": 5, "splits": 90}),
    ],
)
def test_a_flat_image_on_a_padded_tree_gives_finite_gradients(dtype, changes):
    task, _, skeleton, weights, batch = build(dtype, normalise=True, **changes)
    batch["image"][0], batch["image"][1], batch["image"][2] = 0, 128, 255

    def loss(weights, batch):
        terms = task.losses(skeleton(weights), batch, Augmentation())
        return sum(term.value.sum() for term in terms.values())

    value, gradients = jax.jit(jax.value_and_grad(loss))(weights, batch)
    assert np.isfinite(value)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    assert gradients["encoder.extractors.convolutions.0.kernel"].any()


def test_a_loss_depends_on_the_images_own_group_alone():
    task, _, skeleton, weights, batch = build(added=ADDED)
    run = jax.jit(lambda batch: task.losses(skeleton(weights), batch, Augmentation(flip=True)))
    before = jax.block_until_ready(run(batch))  # it reads the batch in place, in the background
    batch["image"][0], batch["valid"][5] = 255 - batch["image"][0], False
    after = run(batch)
    for name in ("wholes", "parts"):
        assert list(before[name].value == after[name].value) == [0, 0, 1, 1, 0, 0]
        assert after[name].value[4] == pytest.approx(0, abs=1e-6)  # it has no rival left
    assert list(before["histograms"].value == after["histograms"].value) == [0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("batch", "micro", "message"),
    [(256, 64, r"groups of 128.*task\.group=64"), (131, 131, "divides into none")],
)
def test_a_split_that_would_change_the_groups_is_refused(batch, micro, message):
    task = Pretraining(wholes=1)
    task.check_batch(300, 100)
    with pytest.raises(UserError, match=message):
        task.check_batch(batch, micro)


def test_augmentation_that_would_leak_is_refused():
    task, spec, *_ = build()
    with pytest.raises(UserError, match=r"augment\.mixup"):
        task.check(spec, Augmentation(mixup=0.5))
