import copy

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import hindsight_jax as hs
from hindsight_jax.api.estimator_inputs import image_list, label_array, number_labels
from hindsight_jax.errors import UserError

QUICK = {"image_size": 12, "maps": 2, "hidden_units": 16}


def sides(count, seed):
    """Gray, oblong, with stripes on the left or the right: a mirror changes the class."""
    random = np.random.default_rng(seed)
    images, right = random.integers(100, 110, (count, 9, 16), np.uint8), np.arange(count) % 2 == 1
    images[right, ::2, 11:] = images[~right, ::2, :5] = 250
    return images, np.where(right, "right", "left")


@pytest.fixture(scope="module")
def search():
    images, labels = sides(64, 0)
    search = GridSearchCV(
        hs.WeightedPoolingClassifier(8, **QUICK),
        {"learning_rate": [0.01, 0.02]},
        cv=[(np.arange(32), np.arange(32, 64))],
        error_score="raise",
    )
    return search.fit(images, labels)


def test_grid_search_fits_and_scores_each_candidate(search):
    assert search.cv_results_["mean_test_score"].tolist() == [1, 1]
    assert search.best_estimator_.learning_rate == 0.01


def test_it_tells_mirror_images_apart_on_oblong_gray_images(search):
    classifier, (images, labels) = search.best_estimator_, sides(10, 1)
    assert classifier.working_size_ == (9, 16) and classifier.maps_.shape == (2, 2, 3)
    assert classifier.classes_.tolist() == ["left", "right"]
    np.testing.assert_equal(classifier.predict(images), labels)
    np.testing.assert_allclose(classifier.predict_proba(images).sum(1), 1)
    assert classifier.transform(images).shape == (10, 2 * 16)
    assert classifier.score(images, ["left"] * 10, sample_weight=[3, 1] * 5) == 0.75


def test_every_form_of_an_image_gives_the_same_result(search, tmp_path):
    classifier, (images, _) = search.best_estimator_, sides(10, 1)
    expected = classifier.transform(images)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    paths = [str(path) for path in sorted(tmp_path.iterdir())]
    colour = np.repeat(images[..., None], 3, -1)
    for form in (images / 255, np.float64(images), images.tolist(), colour, np.array(paths)):
        np.testing.assert_equal(classifier.transform(form), expected)
    large = [Image.fromarray(image).resize((1600, 900), Image.NEAREST) for image in images]
    np.testing.assert_equal(classifier.predict(large), classifier.predict(images))


def test_it_survives_copying_and_exports(search, tmp_path):
    classifier, (images, _) = search.best_estimator_, sides(10, 1)
    twin = copy.deepcopy(classifier)
    assert "model_" not in vars(twin)
    twin.model_.export(tmp_path)
    found = hs.load(tmp_path, devices=twin.model_.weights["head.kept"].devices())
    np.testing.assert_allclose(
        found.probabilities(list(images)), classifier.predict_proba(images), 1e-5
    )


def test_a_clone_has_the_parameters_and_is_not_fitted(search):
    fresh = clone(search.best_estimator_)
    assert is_classifier(fresh) and fresh.get_params() == search.best_estimator_.get_params()
    for method in (fresh.predict, fresh.predict_proba, fresh.transform):
        with pytest.raises(NotFittedError):
            method(sides(2, 0)[0])


def test_the_defaults_are_the_best_recipe_at_a_working_size():
    photos = [Image.new("RGB", (400, 300))] * 50_000
    config, best = hs.WeightedPoolingClassifier()._config(photos), hs.load_config("pooling:base")
    assert (config.task, config.batch_size) == (best.task, best.batch_size)
    assert config.steps == pytest.approx(best.steps, abs=1)
    assert (config.model["image_height"], config.model["image_width"]) == (28, 37)


def test_few_images_get_a_narrow_layer_unless_one_is_asked_for():
    photos = [Image.new("RGB", (400, 300))] * 100
    assert hs.WeightedPoolingClassifier()._config(photos).task.hidden_units == 128
    assert hs.WeightedPoolingClassifier(hidden_units=300)._config(photos).task.hidden_units == 300


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([7, -1, 7], [-1, 7]),
        ([True, False, True], [False, True]),
        ([0.5, 0.25, 0.5], [0.25, 0.5]),
        ([("b", 1), ("a", 2), ("b", 1)], [("a", 2), ("b", 1)]),
        ([1, "1", None], [1, "1", None]),
    ],
)
def test_labels_of_any_type_come_back_as_they_were(labels, classes):
    found, numbers = number_labels(label_array(labels, 3))
    assert found.tolist() == classes and found[numbers].tolist() == labels


def test_whole_numbers_are_pixels_and_a_mask_of_floats_is_not():
    dark, mask = image_list([np.full((5, 5), 2.0), np.ones((5, 5))])
    assert (dark.dtype, mask.dtype) == (np.uint8, np.float64)


@pytest.mark.parametrize(
    ("images", "labels", "parameters", "message"),
    [
        (np.zeros((2, 64)), [0, 1], {}, "Reshape flat rows"),
        (np.zeros((32, 32, 3)), [0] * 32, {}, "put a single image in a list"),
        ([], [], {}, "no images"),
        (np.zeros((2, 8, 8)), [0, 1, 1], {}, "2 images, and y has 3"),
        (np.zeros((2, 8, 8)), [1, 1], {}, "one class"),
        (np.zeros((2, 8, 8)), [1.0, np.nan], {}, "NaN"),
        (np.zeros((2, 8, 8)), np.eye(2), {}, "one label an image"),
        (np.full((2, 8, 8), np.nan), [0, 1], {}, r"X\[0\].*nan"),
        (["no.png", "such.png"], [0, 1], {}, r"X\[0\] \(no\.png\)"),
        (np.zeros((2, 8, 8)), [0, 1], {"codewords": 0}, "codewords must be at least 2"),
        (np.zeros((2, 8, 8)), [0, 1], {"training": "joint"}, "training must be one of"),
    ],
)
def test_bad_input_is_named(images, labels, parameters, message):
    with pytest.raises(UserError, match=message):
        hs.WeightedPoolingClassifier(**parameters).fit(images, labels)
