"""Sections 4 and 6 of the paper in PyTorch: channels-last, joined projections, fused attention."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.case import FILL, Case, frequencies
from benchmarks.torch_cutting import Cutter

Model = dict[str, Any]


def norm(model: Model, width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, model["norm_epsilon"])


class Extractor(nn.Module):
    """Some of the convolutions, and the dense layers if the last is among them."""

    whitening: Tensor

    def __init__(self, case: Case, layers: range) -> None:
        super().__init__()
        self.pools, self.convolutions = case.pools, nn.ModuleDict()
        self.register_buffer("whitening", torch.tensor(case.whitening))
        for index in layers:
            *_, size, inputs, outputs = case.shapes[
                f"encoder.extractors.convolutions.{index}.kernel"
            ]
            self.convolutions[str(index)] = nn.Conv2d(inputs, outputs, size)
        width = case.model["width"]
        count = case.model["dense_layers"] if layers.stop == len(case.pools) else 0
        self.dense = nn.ModuleList(nn.Linear(width if i else outputs, width) for i in range(count))

    def forward(self, x: Tensor) -> Tensor:
        for index, convolution in self.convolutions.items():
            weight = convolution.weight
            if index == "0" and len(self.whitening):
                last = weight.permute(0, 2, 3, 1)
                weight = (last.flatten(1) @ self.whitening).view_as(last).permute(0, 3, 1, 2)
            x = functional.conv2d(x, weight, convolution.bias)
            x = (functional.max_pool2d(x, 2) if self.pools[int(index)] else x).relu_()
        for index, dense in enumerate(self.dense):
            x = dense(x.relu() if index else x.flatten(1))
        return x


class Aggregator(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.queries = nn.ModuleList([nn.Linear(width, hidden, bias=False)])
        self.query_bias = nn.Parameter(torch.empty(1, hidden))
        self.from_features = nn.Linear(width, hidden)
        self.from_query = nn.Linear(hidden, hidden, bias=False)
        self.to_logit = nn.Linear(hidden, 1, bias=False)

    def forward(
        self, features: Tensor, projected: Tensor, query: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        eta = self.query_bias
        if query is not None:
            eta = functional.linear(query, self.queries[0].weight, eta[0])
        hidden = (projected + self.from_query(eta.relu()).unsqueeze(-2)).relu_()
        log_choice = self.to_logit(hidden).squeeze(-1).float().log_softmax(-1)
        return (log_choice.exp().to(features.dtype)[..., None] * features).sum(2), log_choice


class Position(nn.Module):
    frequencies: Tensor

    def __init__(self, model: Model, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.from_numpy(frequencies(model, width)))
        self.hidden, self.output = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, meta: Tensor) -> Tensor:
        angles = (meta[..., None] * self.frequencies).sum(-2)  # a matmul would be autocast
        waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)
        return self.output(self.hidden(waves).relu())


def attend(parts: tuple[Tensor, ...], heads: int, keys: Tensor | None = None) -> Tensor:
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in parts)
    mask = None if keys is None else keys[:, None, None]
    mixed = functional.scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_and_key_and_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        return self.output(attend(self.query_and_key_and_value(x).chunk(3, -1), self.heads, keys))


class CrossAttention(nn.Module):
    def __init__(self, width: int, source_width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key_and_value = nn.Linear(source_width, 2 * width)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        parts = self.query(x), *self.key_and_value(source).chunk(2, -1)
        return self.output(attend(parts, self.heads))


class FeedForward(nn.Module):
    def __init__(self, model: Model, width: int, hidden: int, queried: bool = False) -> None:
        super().__init__()
        self.activation = nn.ReLU() if model["activation"] == "relu" else nn.GELU()
        self.hidden, self.output = nn.Linear(width, hidden), nn.Linear(hidden, width)
        if queried:
            self.queried = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor, answer: Tensor | None = None) -> Tensor:
        hidden = self.hidden(x)
        if answer is not None:
            hidden = hidden + self.queried(answer)
        return self.output(self.activation(hidden))


class GraphLayer(nn.Module):
    def __init__(self, model: Model, queries: bool) -> None:
        super().__init__()
        width, self.queries, self.pre_norm = model["width"], queries, model["norm"] == "pre"
        self.attention = SelfAttention(width, model["heads"])
        self.ffn = FeedForward(model, width, model["ffn_width"], queries)
        self.attention_norm, self.ffn_norm = norm(model, width), norm(model, width)

    def forward(
        self, x: Tensor, aggregator: Aggregator, features: Tensor, projected: Tensor
    ) -> Tensor:
        if self.pre_norm:
            x = x + self.attention(self.attention_norm(x))
            query = self.ffn_norm(x)
        else:
            x = query = self.attention_norm(x + self.attention(x))
        answer = aggregator(features, projected, query)[0] if self.queries else None
        x = x + self.ffn(query, answer)
        return x if self.pre_norm else self.ffn_norm(x)


class Encoder(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, case: Case) -> None:
        super().__init__()
        model, width, every = case.model, case.model["width"], case.model["query_every"]
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(model[f"pixel_{name}"]).view(3, 1, 1))
        own = range(case.stem, len(case.pools))
        self.stem = Extractor(case, range(case.stem))
        self.extractors = nn.ModuleList(Extractor(case, own) for _ in range(model["extractors"]))
        self.aggregator = Aggregator(width, model["aggregator_width"])
        self.position = Position(model, width)
        self.layers = nn.ModuleList(
            GraphLayer(model, every > 0 and (i + 1) % every == 0) for i in range(model["depth"])
        )
        self.final_norm = norm(model, width) if model["norm"] == "pre" else nn.Identity()
        self.dtype = getattr(torch, case.dtype)

    def forward(self, pixels: Tensor, meta: Tensor) -> tuple[Tensor, Tensor]:
        x = (pixels.flatten(0, 1) - self.mean) / self.std
        x = self.stem(x.to(self.dtype).contiguous(memory_format=torch.channels_last))
        features = torch.stack([extractor(x) for extractor in self.extractors], 1)
        features = features.unflatten(0, meta.shape[:2])
        projected = self.aggregator.from_features(features)
        x, log_choice = self.aggregator(features, projected, None)
        x = x + self.position(meta)
        for layer in self.layers:
            x = layer(x, self.aggregator, features, projected)
        return self.final_norm(x), log_choice


class DecoderLayer(nn.Module):
    def __init__(self, model: Model, width: int, heads: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.graph_attention = CrossAttention(width, model["width"], heads)
        self.ffn = FeedForward(model, width, 4 * width)
        self.attention_norm, self.graph_norm, self.ffn_norm = (norm(model, width) for _ in range(3))

    def forward(self, x: Tensor, valid: Tensor, nodes: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x), valid)
        x = x + self.graph_attention(self.graph_norm(x), nodes)
        return x + self.ffn(self.ffn_norm(x))


class Decoder(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        model, task, width = case.model, case.task, case.task["decoder_width"]
        self.normalise = task["normalise_targets"]
        self.position, self.final_norm = Position(model, width), norm(model, width)
        self.layers = nn.ModuleList(
            DecoderLayer(model, width, task["decoder_heads"]) for _ in range(task["decoder_depth"])
        )
        self.pixels = nn.Linear(width, 3 * model["patch_size"] ** 2)

    def forward(self, nodes: Tensor, targets: Tensor, meta: Tensor, valid: Tensor) -> Tensor:
        """The squared error, averaged over the batch's targets."""
        x = self.position(meta)
        for layer in self.layers:
            x = layer(x, valid, nodes)
        wanted = targets.movedim(2, -1).flatten(2) - FILL
        if self.normalise:
            wanted = functional.layer_norm(wanted, wanted.shape[-1:], eps=1e-4)
        errors = (self.pixels(self.final_norm(x)).float() - wanted).square().mean(-1)
        return (errors * valid).sum() / valid.sum()


class Classifier(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.logits = nn.Linear(case.model["width"], case.classes)

    def forward(self, nodes: Tensor, level: Tensor) -> Tensor:
        """From the mean of the levels' means."""
        share = 1 / (level[:, :, None] == level[:, None]).sum(-1)
        share = share / share.sum(1, keepdim=True)
        return self.logits((share[..., None] * nodes).sum(1)).float()


class HindSight(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.work, self.smoothing = case.work, case.label_smoothing
        self.divergence, self.balance = case.task["divergence"], case.task["balance"]
        self.cutter, self.encoder = Cutter(case), Encoder(case)
        self.cut = self.cutter.masked if case.work == "pretrain" else self.cutter.forward
        self.head = Decoder(case) if case.work == "pretrain" else Classifier(case)

    def forward(self, image: Tensor, aspect: Tensor, label: Tensor, *draw: Tensor) -> Tensor:
        """The loss or, in inference, the probabilities."""
        pixels, meta, *rest = self.cut(image, aspect, *draw)
        nodes, log_choice = self.encoder(pixels, meta)
        loss = self.head(nodes, *rest)
        if self.work == "infer":
            return loss.softmax(-1)
        if self.work == "finetune":
            loss = functional.cross_entropy(loss, label, label_smoothing=self.smoothing)
        log_mean = log_choice.logsumexp(1) - math.log(log_choice.shape[1])
        return (
            loss
            - self.divergence * from_uniform(log_choice)
            + self.balance * from_uniform(log_mean)
        )


def from_uniform(log_choice: Tensor) -> Tensor:
    return (log_choice.exp() * (log_choice + math.log(log_choice.shape[-1]))).sum(-1).mean()
