"""Floating-point operations of one image's forward pass, counted from the shapes.

These are the plain model's matrix products, at two operations a multiply-add, whatever faster form
runs. XLA's own count takes a loop's body once and rematerialised work twice.
"""

from hindsight_jax.models.extractors import convolutions, dense_shapes
from hindsight_jax.models.spec import EncoderSpec


def extractor_flops(spec: EncoderSpec) -> int:
    """On one patch."""
    used = spec.extractors if spec.routing == "all" else 1
    total = used * sum(inputs * outputs for inputs, outputs in dense_shapes(spec))
    for copies, c in convolutions(spec):
        total += min(copies, used) * (c.size * c.kernel) ** 2 * c.inputs * c.outputs
    return 2 * total


def encoder_flops(spec: EncoderSpec, dropped: int = 0) -> int:
    nodes, width, hidden = spec.node_count - dropped, spec.width, spec.aggregator_width
    length, queries = nodes + spec.class_token, len(spec.querying_layers)
    inward = 2 if spec.activation == "swiglu" else 1
    total = spec.depth * _attention_flops(length, length, width, width)
    total += 2 * length * width * spec.ffn_width * (spec.depth + inward * (spec.depth + queries))
    if spec.is_vit:
        total += 2 * nodes * width * (3 * spec.patch_size**2 + spec.position_table**2)
    if spec.additions:
        total += nodes * (extractor_flops(spec) + _position_flops(spec, width))
    if spec.aggregates:
        total += 2 * nodes * hidden * (spec.extractors * width + queries * (width + hidden))
    return total


def decoder_layer_flops(spec: EncoderSpec, rows: int, width: int, dropped: int = 0) -> int:
    reading = _attention_flops(rows, spec.node_count - dropped, width, spec.width)
    return _attention_flops(rows, rows, width, width) + reading + 16 * rows * width**2


def decoder_flops(spec: EncoderSpec, targets: int, width: int, depth: int, dropped: int) -> int:
    """Of the pixel decoder."""
    ends = _position_flops(spec, width) + 6 * width * spec.patch_size**2
    return depth * decoder_layer_flops(spec, targets, width, dropped) + targets * ends


def _attention_flops(queries: int, keys: int, width: int, source_width: int) -> int:
    return 4 * width * (queries * width + keys * source_width + queries * keys)


def _position_flops(spec: EncoderSpec, width: int) -> int:
    if spec.encoding == "periodic":
        return 0
    return 2 * width * (width + (3 if spec.encoding == "trainable" else width))
