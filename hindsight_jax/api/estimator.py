"""Weighted pooling as a scikit-learn classifier."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from hindsight_jax.api.estimator_inputs import (
    Examples,
    image_list,
    label_array,
    number_labels,
    prepared,
)
from hindsight_jax.api.pooling_model import LoadedPoolingModel
from hindsight_jax.data.images import ImageLike
from hindsight_jax.data.splits import Splits
from hindsight_jax.errors import require
from hindsight_jax.models.codebook_spec import CodebookSpec
from hindsight_jax.models.model import weights_of
from hindsight_jax.storage.description import plain
from hindsight_jax.tasks.task import Labels
from hindsight_jax.training import sharding
from hindsight_jax.training.config import Config, MeshConfig
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.job import resolve_architecture
from hindsight_jax.training.loop import fit

# The parameters that are fields of the config. None leaves the field as `pooling:base` has it.
_FIELDS = {
    "codewords": "model.codewords",
    "patch_size": "model.patch_size",
    "mirrored": "model.mirrored",
    "maps": "task.maps",
    "training": "task.training",
    "hidden_units": "task.hidden_units",
    "dropout": "task.dropout",
    "epochs": "epochs",
    "learning_rate": "optimizer.learning_rate",
    "map_rate": "task.map_rate",
}
_EPOCHS, _FEWEST_STEPS, _SMALLEST_BATCH, _BATCHES_AN_EPOCH = 10, 100, 64, 16
_FEW_IMAGES, _UNITS_FOR_FEW = 1024, 128
_SHAPE_SAMPLE, _MOST_ASPECT = 32, 4.0


class WeightedPoolingClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A k-means codebook, learned pooling maps and a multilayer perceptron, for images.

    X is an (n, height, width) or (n, height, width, channels) array, or a list of arrays, Pillow
    images or paths, of any sizes. Pixels are whole numbers up to 255, uint16, or floats in 0..1.

    Args:
        codewords: of the codebook, which is learned without the labels.
        image_size: images are resized to their usual shape with about this many pixels squared.
        patch_size, maps, hidden_units, dropout, learning_rate, map_rate: see docs/pooling.md.
            None, here and below, is the value in the config `pooling:base`, but for `hidden_units`,
            which is 128 for up to 1,024 images.
        mirrored: whether to use mirror images too. None does so if `codewords` is even.
        training: "simultaneous", "alternate", or "fixed" for maps that do not learn.
        epochs: None is 10, or as many more as give a small data set 100 steps.
        overrides: any other fields of the config, such as {"task.p_norm": True}.
        random_state: a seed, a `numpy.random.RandomState`, or None for NumPy's global one.
        verbose: whether to show progress bars.

    Attributes:
        classes_: the labels, in the order of `predict_proba`'s columns.
        working_size_: the height and width that images are resized to.
        codewords_, maps_: (codewords, size, size, 3) and (maps, rows, columns).
        model_: the same model as `load` gives it, with `export`. Its classes are text.
    """

    def __init__(
        self,
        codewords: int = 400,
        *,
        image_size: int = 32,
        patch_size: int | None = None,
        mirrored: bool | None = None,
        maps: int | None = None,
        training: str | None = None,
        hidden_units: int | None = None,
        dropout: float | None = None,
        epochs: float | None = None,
        learning_rate: float | None = None,
        map_rate: float | None = None,
        overrides: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.codewords, self.image_size, self.patch_size = codewords, image_size, patch_size
        self.mirrored, self.maps, self.training = mirrored, maps, training
        self.hidden_units, self.dropout, self.epochs = hidden_units, dropout, epochs
        self.learning_rate, self.map_rate, self.overrides = learning_rate, map_rate, overrides
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any) -> Self:
        images = image_list(X)
        classes, labels = number_labels(label_array(y, len(images)))
        require(len(classes) > 1, f"y has one class, {classes[0]!r}, and a classifier needs two")
        config = self._config(images)
        spec, _ = resolve_architecture(config)
        names = [str(label) for label in classes]
        if len(set(names)) < len(names):  # such as 1 and "1"
            names = [repr(label) for label in classes]
        splits = Splits(Examples(images, labels, names, spec.canvas), None, "memory", "")
        trained = fit(config, mesh=_one_device(), splits=splits, progress=bool(self.verbose))

        self.__dict__.pop("model_", None)
        self.classes_, self.working_size_ = classes, (spec.image_height, spec.image_width)
        weights = jax.device_get(weights_of(trained.model))
        self._fitted: tuple[Any, ...] = trained.description, config.task.resolved(spec), weights
        self.codewords_, self.maps_ = self.model_.codewords, self.model_.maps
        return self

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, classes)."""
        check_is_fitted(self)
        probabilities = self.model_.probabilities(image_list(X)).astype(np.float64)
        return probabilities / probabilities.sum(1, keepdims=True)

    def transform(self, X: Any) -> np.ndarray:
        """The pooled codes, map by map. A map has two for each codeword, one of each sign."""
        check_is_fitted(self)
        return self.model_.embed(image_list(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. scikit-learn's own takes no labels that are fractions or tuples."""
        predicted = self.predict(X).astype(object)
        right = predicted == label_array(y, len(predicted)).astype(object)
        return float(np.average(right, weights=sample_weight))

    @functools.cached_property
    def model_(self) -> LoadedPoolingModel:
        check_is_fitted(self)
        description, task, weights = self._fitted
        spec, mesh = task.stored_spec(description), _one_device()
        return LoadedPoolingModel(
            description=description,
            spec=spec,
            task=task,
            has_head=True,
            dtype=description.dtype,
            skeleton=task.skeleton(spec, Labels.stored_in(description), description.dtype),
            weights=jax.device_put(weights, sharding.replicated(mesh)),
            mesh=mesh,
            batch_size=None,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without what belongs to this process's devices."""
        return {name: x for name, x in super().__getstate__().items() if name != "model_"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _config(self, images: Sequence[ImageLike]) -> Config:
        given = {field: getattr(self, name) for name, field in _FIELDS.items()}
        given = {field: x for field, x in given.items() if x is not None} | {
            **(self.overrides or {})
        }
        # Read once as given, to check the types and to see what follows from them.
        asked = load_config("pooling:base", given)
        spec = {**plain(CodebookSpec()), **asked.task.presets[asked.preset], **asked.model}
        count, (height, width) = len(images), _working_size(images, self.image_size)
        # Small data sets learn better from many small batches.
        batch_size = min(asked.batch_size, max(count // _BATCHES_AN_EPOCH, _SMALLEST_BATCH))
        derived: dict[str, Any] = {
            "model.image_height": height,
            "model.image_width": width,
            "model.mirrored": spec["codewords"] % 2 == 0,
            "model.sample_patches": min(
                spec["sample_patches"],
                max(spec["codewords"], min(count * height * width // 4, 1000 * spec["codewords"])),
            ),
            "batch_size": batch_size,
            "optimizer.scaling": "sqrt",
            "optimizer.reference_batch": asked.batch_size,
            "data.workers": 0,
            "seed": check_random_state(self.random_state).randint(2**32, dtype=np.int64),
        }
        if count <= _FEW_IMAGES:
            # Muon's work on a wide layer does not shrink with the batch, and would dominate.
            derived["task.hidden_units"] = _UNITS_FOR_FEW
        if not {"epochs", "steps"} & set(given):
            derived["steps"] = max(_FEWEST_STEPS, round(_EPOCHS * count / batch_size))
        return load_config("pooling:base", derived | given)


def _working_size(images: Sequence[ImageLike], size: int) -> tuple[int, int]:
    """The median shape of a sample, at the area of a square of `size`."""
    require(
        isinstance(size, numbers.Integral) and size >= 8,
        f"image_size must be a whole number of at least 8, not {size!r}",
    )
    sample = np.unique(np.linspace(0, len(images) - 1, _SHAPE_SAMPLE).astype(int))
    aspect = np.exp(np.median([np.log(prepared(images, i, 8)["aspect"]) for i in sample]))
    stretch = math.sqrt(np.clip(aspect, 1 / _MOST_ASPECT, _MOST_ASPECT))
    return round(size / stretch), round(size * stretch)


def _one_device() -> jax.sharding.Mesh:
    return sharding.build_mesh(MeshConfig(), jax.local_devices()[:1])
