"""Sections 4 and 6 of the paper, transcribed into Flax's stock layers."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from benchmarks.case import Case, frequencies

Array = jax.Array


class Part(nn.Module):
    case: Case

    @nn.nowrap
    def dense(self, width: int, name: str, bias: bool = True) -> nn.Dense:
        return nn.Dense(width, bias, jnp.dtype(self.case.dtype), name=name)

    @nn.nowrap
    def norm(self, name: str) -> nn.LayerNorm:
        return nn.LayerNorm(self.case.model["norm_epsilon"], jnp.dtype(self.case.dtype), name=name)


class Extractor(Part):
    layers: range  # of the convolutions; the dense layers follow the last of all

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index in self.layers:
            shape = self.case.shapes[f"encoder.extractors.convolutions.{index}.kernel"]
            name = f"convolutions_{index}"
            x = nn.Conv(shape[-1], shape[1:3], padding="VALID", dtype=x.dtype, name=name)(x)
            if self.case.pools[index]:  # by reshaping, since `nn.max_pool` has a slow gradient
                half = x.shape[1] // 2
                x = x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))
            x = nn.relu(x)
        if self.layers.stop < len(self.case.pools):
            return x
        x = x.reshape(len(x), -1)
        for index in range(self.case.model["dense_layers"]):
            x = self.dense(self.case.model["width"], f"dense_{index}")(nn.relu(x) if index else x)
        return x


class Aggregator(Part):
    @nn.compact
    def __call__(self, features: Array, query: Array) -> tuple[Array, Array]:
        # The compiler merges the layers' equal products with the features.
        width = self.case.model["aggregator_width"]
        bias = self.param("query_bias", nn.initializers.zeros, (1, width))
        eta = bias.astype(query.dtype)
        if query.ndim:
            eta += self.dense(width, "queries_0", False)(query)
        eta = self.dense(width, "from_query", False)(nn.relu(eta))[..., None, :]
        hidden = nn.relu(self.dense(width, "from_features")(features) + eta)
        logits = self.dense(1, "to_logit", False)(hidden)[..., 0]
        log_choice = nn.log_softmax(logits.astype(jnp.float32))
        return (jnp.exp(log_choice).astype(query.dtype)[..., None] * features).sum(2), log_choice


class Position(Part):
    width: int

    @nn.compact
    def __call__(self, meta: Array) -> Array:
        table = frequencies(self.case.model, self.width)
        angles = meta[..., table.argmax(0)] * table.max(0)
        waves = jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*meta.shape[:-1], -1)
        return self.dense(self.width, "output")(nn.relu(self.dense(self.width, "hidden")(waves)))


class Attention(Part):
    heads: int

    @nn.compact
    def __call__(self, x: Array, source: Array, keys: Array | None = None) -> Array:
        width = x.shape[-1]
        query, key, value = (
            self.dense(width, name)(given).reshape(*given.shape[:2], self.heads, -1)
            for name, given in (("query", x), ("key", source), ("value", source))
        )
        if jax.default_backend() == "gpu" and query.dtype == jnp.bfloat16:
            counts = jnp.full(len(x), key.shape[1]) if keys is None else keys.sum(1)
            query, key, value = (  # cuDNN's gradient needs even lengths
                jnp.pad(part, ((0, 0), (0, part.shape[1] % 2), (0, 0), (0, 0)))
                for part in (query, key, value)
            )
            mixed = jax.nn.dot_product_attention(
                query, key, value, key_value_seq_lengths=counts, implementation="cudnn"
            )[:, : x.shape[1]]
        else:
            mask = None if keys is None else keys[:, None, None]
            mixed = nn.dot_product_attention(query, key, value, mask=mask)
        return self.dense(width, "output")(mixed.reshape(x.shape))


class FeedForward(Part):
    width: int

    @nn.compact
    def __call__(self, x: Array, answer: Array | None = None) -> Array:
        hidden = self.dense(self.width, "hidden")(x)
        if answer is not None:
            hidden += self.dense(self.width, "queried", False)(answer)
        relu = self.case.model["activation"] == "relu"
        hidden = nn.relu(hidden) if relu else nn.gelu(hidden, approximate=False)
        return self.dense(x.shape[-1], "output")(hidden)


class GraphLayer(Part):
    @nn.compact
    def __call__(self, x: Array, aggregator: Aggregator | None, features: Array) -> Array:
        model = self.case.model
        attention = Attention(self.case, model["heads"], name="attention")
        first, second = self.norm("attention_norm"), self.norm("ffn_norm")
        if model["norm"] == "pre":
            normed = first(x)
            x += attention(normed, normed)
            query = second(x)
        else:
            x = query = first(x + attention(x, x))
        answer = aggregator(features, query)[0] if aggregator else None
        x += FeedForward(self.case, model["ffn_width"], name="ffn")(query, answer)
        return x if model["norm"] == "pre" else second(x)


class Encoder(Part):
    form: str  # how the extractors run: unrolled or vmapped

    @nn.compact
    def __call__(self, pixels: Array, meta: Array) -> tuple[Array, Array]:
        case, model = self.case, self.case.model
        x = (pixels - jnp.array(model["pixel_mean"])) / jnp.array(model["pixel_std"])
        patches = x.astype(case.dtype).reshape(-1, *x.shape[2:])

        own = range(case.stem, len(case.pools))

        def extract(parameters: dict, layers: range = own) -> Array:
            network = Extractor(case, layers, parent=None)
            return jnp.asarray(network.apply({"params": parameters}, patches))

        stacked = dict(self.variables["params"]["extractors"])
        if case.whitening:
            first = stacked["convolutions_0"]
            rows = first["kernel"].reshape(len(first["bias"]), len(case.whitening), -1)
            kernel = (jnp.array(case.whitening) @ rows).reshape(first["kernel"].shape)
            stacked["convolutions_0"] = {**first, "kernel": kernel}
        if case.stem:
            shared = {name: stacked.pop(name) for name in sorted(stacked)[: case.stem]}
            patches = extract(jax.tree.map(lambda leaf: leaf[0], shared), range(case.stem))
        if self.form == "vmapped":
            features = jax.vmap(extract, out_axes=1)(stacked)
        else:
            leaves, tree = jax.tree.flatten(stacked)
            each = zip(*map(jnp.unstack, leaves), strict=True)
            features = jnp.stack([extract(jax.tree.unflatten(tree, one)) for one in each], 1)
        features = features.reshape(*meta.shape[:2], *features.shape[1:])

        aggregator = Aggregator(case, name="aggregator")
        x, log_choice = aggregator(features, jnp.zeros((), case.dtype))
        x += Position(case, model["width"], name="position")(meta)
        for index in range(model["depth"]):
            asks = model["query_every"] and (index + 1) % model["query_every"] == 0
            x = GraphLayer(case, name=f"layers_{index}")(x, aggregator if asks else None, features)
        return self.norm("final_norm")(x) if model["norm"] == "pre" else x, log_choice


class DecoderLayer(Part):
    @nn.compact
    def __call__(self, x: Array, valid: Array, nodes: Array) -> Array:
        case, heads = self.case, self.case.task["decoder_heads"]
        normed = self.norm("attention_norm")(x)
        x += Attention(case, heads, name="attention")(normed, normed, valid)
        x += Attention(case, heads, name="graph_attention")(self.norm("graph_norm")(x), nodes)
        return x + FeedForward(case, 4 * x.shape[-1], name="ffn")(self.norm("ffn_norm")(x))


class Decoder(Part):
    @nn.compact
    def __call__(self, meta: Array, valid: Array, nodes: Array) -> Array:
        case = self.case
        x = Position(case, case.task["decoder_width"], name="position")(meta)
        for index in range(case.task["decoder_depth"]):
            x = DecoderLayer(case, name=f"layers_{index}")(x, valid, nodes)
        pixels = self.dense(3 * case.model["patch_size"] ** 2, "pixels")
        return pixels(self.norm("final_norm")(x)).astype(jnp.float32)


class Classifier(Part):
    @nn.compact
    def __call__(self, nodes: Array, level: Array) -> Array:
        """From the mean of the levels' means."""
        share = 1 / (level[:, :, None] == level[:, None]).sum(-1)
        share /= share.sum(1, keepdims=True)
        return nn.Dense(self.case.classes, name="logits")((share[..., None] * nodes).sum(1))
