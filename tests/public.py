"""Small random checkpoints in the layout of `transformers`, and those models in plain NumPy."""

import json
import math

import numpy as np
import safetensors.numpy

from tests.reference import softmax

WIDTH, HEADS, PATCH, GRID = 16, 2, 4, 4
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
_SHARED = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 3,
    "num_attention_heads": HEADS,
    "patch_size": PATCH,
    "layer_norm_eps": 1e-3,
}
# As in the real ones, DINOv2's table is larger than the grid that it is used on.
CONFIGS = {
    "vit": {"model_type": "vit", "image_size": 16, "intermediate_size": 24, **_SHARED},
    "dinov2": {"model_type": "dinov2", "image_size": 28, "mlp_ratio": 2, **_SHARED},
}
CONFIGS["swiglu"] = CONFIGS["dinov2"] | {"use_swiglu_ffn": True, "qkv_bias": False}


def random_tensors(config):
    """Named as in a model without a head."""
    dino, shapes = config["model_type"] == "dinov2", {}

    def add(name, *shape, bias=True):
        shapes[f"{name}.weight"] = shape
        if bias:
            shapes[f"{name}.bias"] = shape[:1]

    shapes["embeddings.cls_token"] = 1, 1, WIDTH
    shapes["embeddings.position_embeddings"] = 1, 1 + (config["image_size"] // PATCH) ** 2, WIDTH
    add("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    add("layernorm", WIDTH)
    if dino:
        shapes["embeddings.mask_token"] = 1, WIDTH
    else:
        add("pooler.dense", WIDTH, WIDTH)
    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{index}."
        for part in ("query", "key", "value"):
            bias = config.get("qkv_bias", True)
            add(f"{layer}attention.attention.{part}", WIDTH, WIDTH, bias=bias)
        add(f"{layer}attention.output.dense", WIDTH, WIDTH)
        for norm in ("norm1", "norm2") if dino else ("layernorm_before", "layernorm_after"):
            add(layer + norm, WIDTH)
        if dino:
            shapes |= {f"{layer}layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)}
        if config.get("use_swiglu_ffn"):
            add(f"{layer}mlp.weights_in", 48, WIDTH)
            add(f"{layer}mlp.weights_out", WIDTH, 24)
        else:
            add(layer + ("mlp.fc1" if dino else "intermediate.dense"), 32 if dino else 24, WIDTH)
            add(layer + ("mlp.fc2" if dino else "output.dense"), WIDTH, 32 if dino else 24)
    random = np.random.default_rng(0)
    return {
        name: random.normal(len(shape) == 1 and "bias" not in name, 0.25, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, family, classes=(), **changes):
    """Returns the config and the tensors. With `classes`, it is of a classifier."""
    config = CONFIGS[family] | changes
    stored = tensors = random_tensors(config)
    if classes:
        config["id2label"] = dict(enumerate(classes))
        random, width = np.random.default_rng(1), WIDTH * (1 if family == "vit" else 2)
        head = {
            "classifier.weight": random.normal(0, 0.25, (len(classes), width)).astype(np.float32),
            "classifier.bias": random.normal(0, 0.25, len(classes)).astype(np.float32),
        }
        stored = {f"{config['model_type']}.{name}": x for name, x in tensors.items()} | head
        tensors = tensors | head
    side = GRID * PATCH
    sizes = {"size": {"shortest_edge": 20}, "crop_size": {"height": side, "width": side}}
    preprocessor = {"image_mean": MEAN, "image_std": STD, **(sizes if family != "vit" else {})}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    safetensors.numpy.save_file(stored, folder / "model.safetensors")
    return config, tensors


def resize_bicubic(table, side):
    """(n, n, d) to (side, side, d) by Keys' kernel with a = -0.75, the edges repeated."""
    size, a = len(table), -0.75
    matrix = np.zeros((side, size))
    for index in range(side):
        centre = (index + 0.5) * size / side - 0.5
        for tap in range(math.floor(centre) - 1, math.floor(centre) + 3):
            t = abs(centre - tap)
            cubic = [a + 2, -(a + 3), 0, 1] if t <= 1 else [a, -5 * a, 8 * a, -4 * a]
            matrix[index, min(max(tap, 0), size - 1)] += np.polyval(cubic, t)
    return np.einsum("yi,xj,ijd->yxd", matrix, matrix, table)


def hidden_states(config, tensors, *images):
    """The class token, then the patches of each square image in 0..1, all as one sequence."""
    w = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}
    dino = config["model_type"] == "dinov2"

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def norm(name, x):
        spread = np.sqrt(x.var(-1, keepdims=True) + config["layer_norm_eps"])
        return (x - x.mean(-1, keepdims=True)) / spread * w[f"{name}.weight"] + w[f"{name}.bias"]

    def feed_forward(layer, x):
        if config.get("use_swiglu_ffn"):
            gate, value = np.split(linear(f"{layer}mlp.weights_in", x), 2, axis=1)
            return linear(f"{layer}mlp.weights_out", gate / (1 + np.exp(-gate)) * value)
        x = linear(layer + ("mlp.fc1" if dino else "intermediate.dense"), x)
        x = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
        return linear(layer + ("mlp.fc2" if dino else "output.dense"), x)

    table, size = w["embeddings.position_embeddings"][0], config["image_size"] // PATCH
    rows, name = [w["embeddings.cls_token"][0] + table[0]], "embeddings.patch_embeddings.projection"
    for image in images:
        side = len(image) // PATCH
        blocks = ((image - MEAN) / STD).reshape(side, PATCH, side, PATCH, 3)
        x = np.einsum("yixjc,dcij->yxd", blocks, w[f"{name}.weight"]) + w[f"{name}.bias"]
        rows.append(
            (x + resize_bicubic(table[1:].reshape(size, size, -1), side)).reshape(-1, WIDTH)
        )
    x = np.concatenate(rows)
    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{index}."
        normed = norm(layer + ("norm1" if dino else "layernorm_before"), x)
        parts = [
            np.split(linear(f"{layer}attention.attention.{part}", normed), HEADS, axis=1)
            for part in ("query", "key", "value")
        ]
        heads = [softmax(q @ k.T / q.shape[1] ** 0.5) @ v for q, k, v in zip(*parts, strict=True)]
        attended = linear(f"{layer}attention.output.dense", np.hstack(heads))
        x = x + attended * w.get(f"{layer}layer_scale1.lambda1", 1)
        fed = feed_forward(layer, norm(layer + ("norm2" if dino else "layernorm_after"), x))
        x = x + fed * w.get(f"{layer}layer_scale2.lambda1", 1)
    return norm("layernorm", x)
