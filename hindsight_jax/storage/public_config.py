"""A public ViT's two config files, as the description of one of our models."""

import collections
from collections.abc import Mapping
from typing import Any

from hindsight_jax.errors import UserError, require
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.storage.description import NO_TASK, Description, plain
from hindsight_jax.storage.public_files import CONFIG, PREPROCESSOR, PublicFiles

# What `transformers` takes for a field that a config leaves out.
_SHARED: dict[str, Any] = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "hidden_act": "gelu",
    "num_channels": 3,
    "qkv_bias": True,
}
_FAMILIES: dict[str, dict[str, Any]] = {
    "dinov2": {"patch_size": 14, "layer_norm_eps": 1e-6, "mlp_ratio": 4, "use_swiglu_ffn": False},
    "vit": {"patch_size": 16, "layer_norm_eps": 1e-12, "intermediate_size": 3072},
}
# The sizes of what HindSight adds, once a run trains the encoder.
_ADDITIONS: dict[str, Any] = {
    "extractors": 2,
    "channels": 32,
    "shared_stem": True,
    "whiten": True,
    "aggregator_width": 64,
    "query_every": 3,
    "area_levels": 5,
}


class PublicConfig:
    """Reading it refuses another architecture, before any weight is downloaded."""

    def __init__(self, files: PublicFiles) -> None:
        self._name, config = files.name, files.json(CONFIG)
        self.family = str(config.get("model_type", config.get("architecture", "not named")))
        require(
            "model_type" in config and self.family in _FAMILIES,
            f"the architecture of {files.name} is {self.family}. Public weights must be in the "
            f"layout of transformers, with the model_type {' or '.join(_FAMILIES)}",
        )
        self._config = _SHARED | _FAMILIES[self.family] | config
        self.qkv_bias = bool(self._config["qkv_bias"])
        advice = ", which says how pixels are normalised: copy it from the model that this began as"
        preprocessor = files.json(PREPROCESSOR, advice)
        try:
            self.spec = self._spec(preprocessor)
        except UserError as error:
            raise UserError(f"{files.name}: {error}") from error
        except (KeyError, TypeError, ValueError, ArithmeticError) as error:
            raise UserError(
                f"{CONFIG} or {PREPROCESSOR} of {files.name} lacks a value or has one of the "
                f"wrong kind: {error}"
            ) from error

    def description(self, class_count: int) -> Description:
        """With no classes, of a model that has no head."""
        problem = self._config.get("problem_type")
        task = {"kind": NO_TASK, "readout": "class_token"}
        if class_count:
            require(
                class_count > 1 and problem != "regression",
                f"the head of {self._name} is for regression, and only a classifier's is read",
            )
            readout = "token_and_mean" if self.family == "dinov2" else "class_token"
            task = {"kind": "classify", "readout": readout}
        return Description(
            encoder=plain(self.spec),
            task=task,
            classes=self._classes(class_count),
            multilabel=bool(class_count) and problem == "multi_label_classification",
            input_size=self.spec.canvas,
            dtype="float32",
            step=0,
        )

    def _spec(self, preprocessor: Mapping[str, Any]) -> EncoderSpec:
        config = self._config
        require(config["num_channels"] == 3, f"num_channels is {config['num_channels']}, not 3")
        activation = "swiglu" if config.get("use_swiglu_ffn") else config["hidden_act"]
        require(
            activation in ("gelu", "relu", "swiglu"),
            f"hidden_act is {activation}, and only gelu and relu are built",
        )
        width, patch_size = int(config["hidden_size"]), _side(config, "patch_size")
        size = table_size = _side(config, "image_size")
        if self.family == "vit":
            ffn_width = int(config["intermediate_size"])
        else:
            ffn_width = int(width * config["mlp_ratio"])
            if activation == "swiglu":
                ffn_width = (int(ffn_width * 2 / 3) + 7) // 8 * 8
            # DINOv2's table is for 518 pixels, but it is published for use at 224.
            used = "crop_size" if preprocessor.get("do_center_crop", True) else "size"
            size = _side(preprocessor, used) if preprocessor.get(used) else size
        return EncoderSpec(
            levels=1,
            root_grid=size // patch_size,
            patch_size=patch_size,
            position_table=table_size // patch_size,
            class_token=True,
            width=width,
            depth=int(config["num_hidden_layers"]),
            heads=int(config["num_attention_heads"]),
            ffn_width=ffn_width,
            activation=activation,
            norm_epsilon=float(config["layer_norm_eps"]),
            layer_scale=self.family == "dinov2",
            additions=False,
            **_ADDITIONS,
            **_normalisation(preprocessor),
        )

    def _classes(self, count: int) -> list[str]:
        """Names are matched in evaluation, so they must differ. ImageNet has two cranes."""
        labels = self._config.get("id2label") or {}
        names = [str(labels.get(str(index), f"LABEL_{index}")) for index in range(count)]
        uses = collections.Counter(names)
        return [f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(names)]


def _side(config: Mapping[str, Any], field: str) -> int:
    """One number, a pair, or an object such as {"height": 224, "width": 224}."""
    value = config[field]
    sides = list(value.values()) if isinstance(value, dict) else value
    sides = {int(side) for side in sides if side} if isinstance(sides, list) else {int(value)}
    require(len(sides) == 1, f"{field} is {value}, and only squares are read")
    return sides.pop()


def _normalisation(preprocessor: Mapping[str, Any]) -> dict[str, Any]:
    """For pixels in 0..1."""
    rescales = preprocessor.get("do_rescale", True)
    white = 255 * preprocessor.get("rescale_factor", 1 / 255) if rescales else 255
    mean, std = 0, 1
    if preprocessor.get("do_normalize", True):
        mean, std = preprocessor["image_mean"], preprocessor["image_std"]
    return {
        name: tuple(x / white for x in (values if isinstance(values, list) else [values] * 3))
        for name, values in (("pixel_mean", mean), ("pixel_std", std))
    }
