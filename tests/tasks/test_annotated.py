import jax
import jax.numpy as jnp
import pytest

import hindsight_jax as hs
from hindsight_jax.models.encoder import Graph
from hindsight_jax.patches.cutting import Patches
from hindsight_jax.tasks.task import Labels
from hindsight_jax.tasks.texts import USUAL_TOKENS

LABELS = Labels(
    tuple(map(str, range(80))), tables={"queries": 60, "predicates": ["on"] * 50, "end_token": 4000}
)


def with_relations(head, graph):
    found = head.detector(graph)
    return found, head.relations(found.vectors[:, :30], found.stages[-1].boxes[:, :30])


def with_texts(count):
    return lambda head, graph: head(graph, jnp.ones((1, count, USUAL_TOKENS), int))


@pytest.mark.parametrize(
    ("name", "forward"),
    [
        ("detect", lambda head, graph: head(graph)),
        ("set_detect", lambda head, graph: head(graph)),
        ("scene_graph", with_relations),
        ("caption", with_texts(5)),
        ("vqa", with_texts(8)),
    ],
)
def test_a_heads_flops_are_near_those_that_xla_counts(name, forward):
    task = hs.load_config(f"{name}:base", {"task.decoder_depth": 1}).task
    spec = hs.preset("base", depth=0, extractor="linear", shared_stem=False, whiten=False)
    skeleton, count = task.skeleton(spec, LABELS), spec.node_count

    def run(weights, nodes, boxes, valid):
        patches = Patches(pixels=None, meta=None, boxes=boxes, level=None, parent=None, valid=valid)
        return forward(skeleton(weights).head, Graph(nodes, patches, None, None, None))

    inputs = [jax.ShapeDtypeStruct((1, count, width), "float32") for width in (spec.width, 4)]
    lowered = jax.jit(run).lower(skeleton.shapes, *inputs, jax.ShapeDtypeStruct((1, count), bool))
    assert task.head_flops(spec, LABELS) == pytest.approx(
        lowered.cost_analysis()["flops"], rel=0.05
    )
