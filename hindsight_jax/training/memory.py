"""An estimate of one device's memory at the peak of a step.

The state is exact. Activations are counted by hand, as what a backward pass keeps of each block;
benchmarks/plan_memory.py sets the total beside XLA's own figure.
"""

import math
from collections.abc import Iterable

import jax

from hindsight_jax.models.convolutions import KEPT_VALUES
from hindsight_jax.models.extractors import convolutions
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.tasks.pretraining import Pretraining
from hindsight_jax.tasks.task import Phase
from hindsight_jax.training import sharding
from hindsight_jax.training.config import Config
from hindsight_jax.training.step import TrainStep

_FLOAT32 = 4
# Of the convolutions' outputs, while their gradients are taken. Fitted to XLA's figures.
_CONVOLUTION_COPIES = 4


def device_memory(
    config: Config, skeleton: Skeleton[Model], mesh: sharding.AnyMesh, phase: Phase, input_size: int
) -> dict[str, int]:
    """Bytes, by what they hold."""
    state = TrainStep(config, skeleton, mesh, phase).abstract_state
    whole = {
        name: jax.ShapeDtypeStruct(
            w.shape, w.dtype, sharding=sharding.weight_sharding(mesh, name, w.shape, gathered=True)
        )
        for name, w in state.weights.items()
    }
    trained = [name for name in skeleton.parameters if name.startswith(phase.trains)]
    gradients = _bytes(whole[name] for name in trained)
    if config.accumulate > 1:
        gradients += _bytes(state.weights[name] for name in trained)
    encoder = skeleton(skeleton.shapes).encoder
    item = encoder.dtype.itemsize
    gathered = _bytes(whole.values())
    copies = (mesh.shape["fsdp"] > 1) + (item < _FLOAT32) * item / _FLOAT32
    images = config.micro_batch // sharding.batch_shards(mesh)

    blocks = _blocks(config, encoder.spec, item, mesh.shape["tensor"])
    if phase.passes == 1:
        peak = 2 * max(blocks)
    else:
        # The backward pass holds gradients beside a block, and has freed the blocks after it.
        layer = max(blocks[1:], default=0)
        inputs = len(blocks) * encoder.spec.node_count * encoder.spec.width * item
        kept = inputs + layer if config.remat else sum(blocks)
        peak = max(_CONVOLUTION_COPIES * blocks[0], kept + layer)
    return {
        "state": _bytes(jax.tree.leaves(state)),
        "gradients": gradients,
        "working_weights": round(copies * gathered),
        # The next step's batch arrives while this one runs.
        "input": 2 * config.accumulate * images * 3 * input_size**2,
        "activations": round(images * (_pixels(encoder.spec, item) + peak)),
    }


def _bytes(arrays: Iterable[jax.ShapeDtypeStruct | jax.Array]) -> int:
    return sum(math.prod(a.sharding.shard_shape(a.shape)) * a.dtype.itemsize for a in arrays)


def _pixels(spec: EncoderSpec, item: int) -> int:
    return 3 * (spec.canvas**2 * _FLOAT32 + spec.node_count * spec.patch_size**2 * item)


def _blocks(config: Config, spec: EncoderSpec, item: int, tensor: int) -> list[float]:
    """Bytes an image for each part that `remat` recomputes as one."""
    task, width = config.task, spec.width
    nodes = spec.node_count - (task.dropped(spec) if isinstance(task, Pretraining) else 0)
    # GELU keeps its input and its slope beside its output.
    hidden_copies = 3 if spec.activation == "gelu" else 1

    def attention(queries: int, keys: int, width: int, heads: int) -> float:
        inner = 2 * (queries + keys) * width * item + heads * queries * keys * (_FLOAT32 + item)
        return 3 * queries * width * item + inner / tensor

    def feed_forward(rows: int, width: int, hidden: int) -> float:
        return rows * (3 * width + hidden_copies * hidden / tensor) * item

    layer = attention(nodes, nodes, width, spec.heads) + feed_forward(nodes, width, spec.ffn_width)
    query = nodes * (width + (2 + spec.extractors) * spec.aggregator_width) * item
    layers = [layer + query * (index in spec.querying_layers) for index in range(spec.depth)]
    if not isinstance(task, Pretraining):
        return [_extractors(spec, nodes) * item, *layers]
    masking = task.masking(spec)
    targets, width, heads = masking.target_count, task.decoder_width, task.decoder_heads
    decoder = attention(targets, targets, width, heads) + attention(targets, nodes, width, heads)
    decoder += feed_forward(targets, width, 4 * width)
    patches = min(nodes, spec.node_count - masking.fewest_blanks + 1)
    blocks = [_extractors(spec, patches) * item, *layers, *[decoder] * task.decoder_depth]
    return [task.view_count * block for block in blocks]


def _extractors(spec: EncoderSpec, patches: int) -> float:
    """Values an image."""
    if not spec.additions:
        return patches * spec.width
    used = spec.extractors if spec.routing == "all" or spec.splits else 1
    values = patches * sum(min(n, used) * c.size**2 * c.outputs for n, c in convolutions(spec))
    return values / max(1, math.ceil(values / KEPT_VALUES)) + patches * used * spec.width
