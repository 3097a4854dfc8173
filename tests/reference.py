"""The paper in plain NumPy and float64, one image at a time. It shares no code with the package."""

import heapq
import itertools
import math

import numpy as np
import scipy.linalg


def cell_pixels(canvas, side, row, column):
    size = len(canvas) // side
    return canvas[row * size : (row + 1) * size, column * size : (column + 1) * size]


def rescale(pixels, size):
    factor = len(pixels) // size
    return pixels.reshape(size, factor, size, factor, 3).mean((1, 3))


def split_score(name, pixels, size):
    if name == "peak":
        side = len(pixels) // (2 * size)
        smallest = (cell_pixels(pixels, side, *cell) for cell in np.ndindex(side, side))
        return max(split_score("detail", cell, size) for cell in smallest)
    if name == "detail":
        factor = len(pixels) // size
        return np.sum((pixels - rescale(pixels, size).repeat(factor, 0).repeat(factor, 1)) ** 2)
    deviation = np.mean((pixels - pixels.mean((0, 1))) ** 2)
    return deviation if name == "deviation" else deviation * pixels.size


def heap_quadtree(score, levels, splits, root_grid=1, first_level=1):
    """Sorted (level, row, column) of the nodes. `score` takes the same three."""
    nodes, leaves = [], []

    def add(*cell):
        nodes.append(cell)
        if cell[0] < levels:
            heapq.heappush(leaves, (-score(*cell), *cell))

    side = root_grid * 2 ** (first_level - 1)
    for row, column in np.ndindex(side, side):
        add(first_level, row, column)
    for _ in range(splits):
        if leaves:
            _, level, row, column = heapq.heappop(leaves)
            for down, right in np.ndindex(2, 2):
                add(level + 1, 2 * row + down, 2 * column + right)
    return sorted(nodes)


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    exp = np.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def periodic(meta, width, base, spread):
    rows = []
    for point in meta:
        row = []
        for value, share in zip(point, (width // 4, width // 4, width // 2), strict=True):
            for i in range(share // 2):
                angle = value * base ** (2 * i / share if spread else i / width)
                row += [math.sin(angle), math.cos(angle)]
        rows.append(row)
    return np.array(rows)


def whitened(windows):
    """(..., side, side, 3), by the inverse square root of the stated covariance and its noise."""
    places = list(np.ndindex(windows.shape[-3:]))
    tint = [[1, 0, -0.6], [0, 0.5, 0], [-0.6, 0, 1]]
    covariance = 0.01 * np.eye(len(places))
    for (i, a), (j, b) in itertools.product(enumerate(places), repeat=2):
        apart = math.dist(a[:2], b[:2])
        covariance[i, j] += 0.87 * 0.92 ** (apart**1.4) + 0.13 * tint[a[2]][b[2]] * 0.96 ** (
            apart**1.6
        )
    rows = np.linalg.solve(scipy.linalg.sqrtm(covariance), windows.reshape(-1, len(places)).T)
    return rows.T.reshape(windows.shape)


class Network:
    """Reads weights by their stored names. Its inputs hold valid nodes only."""

    def __init__(self, spec, weights):
        self.spec = spec
        self.w = {name: np.asarray(value, np.float64) for name, value in weights.items()}

    def linear(self, name, x):
        return x @ self.w[f"{name}.kernel"] + self.w.get(f"{name}.bias", 0)

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * self.w[f"{name}.scale"] + self.w[f"{name}.bias"]

    def stacked(self, kind, j):
        prefix = f"encoder.extractors.{kind}."
        count = sum(name.startswith(prefix) for name in self.w) // 2
        layers = [[self.w[f"{prefix}{i}.{p}"] for p in ("kernel", "bias")] for i in range(count)]
        return [[copies[j if len(copies) > 1 else 0] for copies in layer] for layer in layers]

    def feature_vector(self, j, patch, pools):
        x = (patch - self.spec.pixel_mean) / self.spec.pixel_std
        whiten = self.spec.whiten
        for (kernel, bias), pool in zip(self.stacked("convolutions", j), pools, strict=True):
            windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:3])[:, :, 0]
            windows, whiten = whitened(windows) if whiten else windows, False
            x = relu(np.einsum("yxijc,ijco->yxo", windows, kernel) + bias)
            if pool:
                half = len(x) // 2
                x = x[: 2 * half, : 2 * half].reshape(half, 2, half, 2, -1).max((1, 3))
        x = (whitened(x) if whiten else x).ravel()
        for index, (kernel, bias) in enumerate(self.stacked("dense", j)):
            x = (relu(x) if index else x) @ kernel + bias
        return x

    def aggregate(self, mfv, query=None, turn=0):
        """Section 4.3. Returns the AFV and C."""
        if mfv.shape[1] == 1:
            return mfv[:, 0], None
        name, own = "encoder.aggregator", self.spec.query_per_layer and query is not None
        b1 = self.w[f"{name}.query_bias"][turn + 1 if own else 0]
        w1 = self.w.get(f"{name}.queries.{turn if own else 0}.kernel", np.zeros((mfv.shape[2], 1)))
        eta_gq = relu((np.zeros_like(mfv[:, 0]) if query is None else query) @ w1 + b1)
        steer = self.linear(f"{name}.from_query", eta_gq)[:, None]
        eta_1 = relu(self.linear(f"{name}.from_features", mfv) + steer)
        choice = softmax(self.linear(f"{name}.to_logit", eta_1)[..., 0])
        return np.einsum("pj,pjd->pd", choice, mfv), choice

    def position(self, name, meta, width):
        spec, x = self.spec, meta
        if spec.encoding != "trainable":
            x = periodic(meta, width, spec.frequency_base, spec.spread_frequencies)
        if spec.encoding == "periodic":
            return x
        return self.linear(f"{name}.output", relu(self.linear(f"{name}.hidden", x)))

    def attention(self, name, x, source, heads):
        parts = zip(
            np.split(self.linear(f"{name}.query", x), heads, 1),
            np.split(self.linear(f"{name}.key", source), heads, 1),
            np.split(self.linear(f"{name}.value", source), heads, 1),
            strict=True,
        )
        mixed = [softmax(q @ k.T / math.sqrt(q.shape[1])) @ v for q, k, v in parts]
        return self.linear(f"{name}.output", np.concatenate(mixed, 1))

    def ffn(self, name, x, queried=None):
        kernel = self.w[f"{name}.hidden.kernel"]
        if queried is not None:
            x = np.concatenate([x, queried], 1)
            kernel = np.concatenate([kernel, self.w[f"{name}.queried.kernel"]])
        x = x @ kernel + self.w[f"{name}.hidden.bias"]
        gelu = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
        return self.linear(f"{name}.output", relu(x) if self.spec.activation == "relu" else gelu)

    def encode(self, pixels, meta, levels, pools):
        """The nodes (after the class token, if any), and C outside the graph."""
        spec, k = self.spec, self.spec.extractors
        mfv = np.array(
            [
                [
                    self.feature_vector(j, patch, pools)
                    for j in (range(k) if spec.routing == "all" else [min(level, k) - 1])
                ]
                for patch, level in zip(pixels, levels, strict=True)
            ]
        )
        x, choice = self.aggregate(mfv)
        x = x + self.position("encoder.position", meta, spec.width)
        tokens, turn = int(spec.class_token), 0
        if tokens:
            x = np.vstack([self.w["encoder.token"], x])
        for index in range(spec.depth):
            name = f"encoder.layers.{index}"
            if spec.norm == "post":
                x = x + self.attention(f"{name}.attention", x, x, spec.heads)
                x = query = self.norm(f"{name}.attention_norm", x)
            else:
                normed = self.norm(f"{name}.attention_norm", x)
                x = x + self.attention(f"{name}.attention", normed, normed, spec.heads)
                query = self.norm(f"{name}.ffn_norm", x)
            queried = None
            if spec.routing == "all" and spec.query_every and (index + 1) % spec.query_every == 0:
                queried = self.aggregate(mfv, query[tokens:], turn)[0]
                queried, turn = np.pad(queried, ((tokens, 0), (0, 0))), turn + 1
            x = x + self.ffn(f"{name}.ffn", query, queried)
            if spec.norm == "post":
                x = self.norm(f"{name}.ffn_norm", x)
        return self.norm("encoder.final_norm", x) if spec.norm == "pre" else x, choice

    def decode(self, meta, nodes, width, depth, heads):
        x = self.position("head.position", meta, width)
        for index in range(depth):
            name = f"head.layers.{index}"
            normed = self.norm(f"{name}.attention_norm", x)
            x = x + self.attention(f"{name}.attention", normed, normed, heads)
            normed = self.norm(f"{name}.graph_norm", x)
            x = x + self.attention(f"{name}.graph_attention", normed, nodes, heads)
            x = x + self.ffn(f"{name}.ffn", self.norm(f"{name}.ffn_norm", x))
        return self.linear("head.pixels", self.norm("head.final_norm", x))


def random_weights(skeleton):
    """No bias is zero and no scale is one, so that a slip in any of them shows."""
    random = np.random.default_rng(0)
    return {
        name: random.normal(name.endswith("scale"), 0.25, leaf.shape).astype(np.float32)
        for name, leaf in skeleton.shapes.items()
    }
