"""A public ViT's tensors under our names. Each must find a place, and each place a tensor."""

import functools
from collections.abc import Callable

import numpy as np

from hindsight_jax.errors import require
from hindsight_jax.storage.description import shape_differences
from hindsight_jax.storage.public_config import PublicConfig
from hindsight_jax.storage.public_files import PublicFiles

Shape = tuple[int, ...]

# No node vector or class score depends on these: the token that stood for hidden patches in the
# model's own pretraining, and the layer that `ViTModel` keeps for its `pooler_output`.
_NOT_NEEDED = ("embeddings.mask_token", "pooler.dense.weight", "pooler.dense.bias")
# In a layer: the norms before attention and before the FFN, and the FFN's two products.
_LAYER_PARTS = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "swiglu": ("norm1", "norm2", "mlp.weights_in", "mlp.weights_out"),
}
_MOST_LISTED = 20


class PublicWeights:
    """`shapes` comes from the files' headers. A weight is read when it is asked for."""

    def __init__(self, files: PublicFiles, config: PublicConfig) -> None:
        self._config, self._spec = config, config.spec
        tensors = files.tensors()
        # A model with a head keeps the rest under its family's name.
        self._tensors = {n.removeprefix(f"{config.family}."): x for n, x in tensors.items()}
        self.shapes: dict[str, Shape] = {}
        self._readers: dict[str, Callable[[], np.ndarray]] = {}
        self._expected: dict[str, Shape] = {}
        self.class_count = 0

        self._add_embedding()
        for index in range(self._spec.depth):
            self._add_layer(f"encoder.layers.{index}", f"encoder.layer.{index}")
        self._add_norm("encoder.final_norm", "layernorm")
        if "classifier.weight" in self._tensors:
            self._add_classifier()
        found = {n: x.shape for n, x in self._tensors.items() if n not in _NOT_NEEDED}
        lines = shape_differences(found, self._expected)
        if len(self._tensors) < len(tensors):
            lines.append(f"extra: weights that are there both with and without {config.family}.")
        more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
        opening = f"the weights of {files.name} do not fit its config.json:"
        require(not lines, "\n  ".join([opening, *lines[:_MOST_LISTED], *more]))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[name]().reshape(self.shapes[name])

    def _expect(self, theirs: str, *shape: int) -> Callable[[], np.ndarray]:
        self._expected[theirs] = shape
        return lambda: self._tensors[theirs].read()

    def _add(self, ours: str, shape: Shape, read: Callable[[], np.ndarray]) -> None:
        self.shapes[ours], self._readers[ours] = shape, read

    def _add_vector(self, ours: str, theirs: str, size: int) -> None:
        self._add(ours, (size,), self._expect(theirs, size))

    def _add_constant(self, ours: str, size: int, value: float) -> None:
        self._add(ours, (size,), functools.partial(np.full, size, value, np.float32))

    def _add_norm(self, ours: str, theirs: str) -> None:
        self._add_vector(f"{ours}.scale", f"{theirs}.weight", self._spec.width)
        self._add_vector(f"{ours}.bias", f"{theirs}.bias", self._spec.width)

    def _add_linear(
        self, ours: str, theirs: str, inputs: int, outputs: int, bias: bool = True
    ) -> None:
        weight = self._expect(f"{theirs}.weight", outputs, inputs)
        self._add(f"{ours}.kernel", (inputs, outputs), lambda: weight().T)
        if bias:
            self._add_vector(f"{ours}.bias", f"{theirs}.bias", outputs)
        else:
            self._add_constant(f"{ours}.bias", outputs, 0)

    def _add_embedding(self) -> None:
        width, size, rows = self._spec.width, self._spec.patch_size, self._spec.position_table**2
        ours, theirs = "encoder.embedding.pixels", "embeddings.patch_embeddings.projection"
        kernel = self._expect(f"{theirs}.weight", width, 3, size, size)
        self._add(f"{ours}.kernel", (3 * size**2, width), lambda: kernel().transpose(2, 3, 1, 0))
        self._add_vector(f"{ours}.bias", f"{theirs}.bias", width)
        token = self._expect("embeddings.cls_token", 1, 1, width)
        table = self._expect("embeddings.position_embeddings", 1, 1 + rows, width)
        self._add("encoder.token", (width,), lambda: token() + table()[0, 0])
        self._add("encoder.embedding.table", (rows, width), lambda: table()[0, 1:])

    def _add_layer(self, ours: str, theirs: str) -> None:
        spec, width = self._spec, self._spec.width
        gated = spec.activation == "swiglu"
        first, second, hidden, output = _LAYER_PARTS["swiglu" if gated else self._config.family]
        self._add_norm(f"{ours}.attention_norm", f"{theirs}.{first}")
        self._add_norm(f"{ours}.ffn_norm", f"{theirs}.{second}")
        for part in ("query", "key", "value"):
            names = f"{ours}.attention.{part}", f"{theirs}.attention.attention.{part}"
            self._add_linear(*names, width, width, self._config.qkv_bias)
        for our, their, inputs, outputs in (
            ("attention.output", "attention.output.dense", width, width),
            ("ffn.hidden", hidden, width, spec.ffn_width * (2 if gated else 1)),
            ("ffn.output", output, spec.ffn_width, width),
        ):
            self._add_linear(f"{ours}.{our}", f"{theirs}.{their}", inputs, outputs)
        if spec.layer_scale:
            self._add_vector(f"{ours}.attention_scale", f"{theirs}.layer_scale1.lambda1", width)
            self._add_vector(f"{ours}.ffn_scale", f"{theirs}.layer_scale2.lambda1", width)

    def _add_classifier(self) -> None:
        self.class_count = next(iter(self._tensors["classifier.weight"].shape), 0)
        width = self._spec.width * (2 if self._config.family == "dinov2" else 1)
        self._add_linear("head.logits", "classifier", width, self.class_count)
        self._add_constant("head.feature_mean", width, 0)
        self._add_constant("head.feature_scale", width, 1)
