import itertools
import re

import pytest

from hindsight_jax.data.annotated_sources import open_annotated
from hindsight_jax.data.scene_annotations import scene_defaults
from hindsight_jax.data.scene_source import open_scenes

SIDES = {
    "left of": lambda a, b: a[2] <= b[0],
    "right of": lambda a, b: a[0] >= b[2],
    "above": lambda a, b: a[3] <= b[1],
    "below": lambda a, b: a[1] >= b[3],
    "part of": lambda a, b: b[0] <= a[0] and b[1] <= a[1] and a[2] <= b[2] and a[3] <= b[3],
}


def examples(kind):
    source, scenes = (
        open_annotated("scenes", kind),
        open_scenes("scenes", defaults=scene_defaults(kind)),
    )
    return [(source.annotation(index), scenes.scene(index).objects) for index in range(100)]


def test_relations_hold_and_each_pair_has_one():
    for graph, wholes in examples("graphs"):
        assert all(
            SIDES[p](graph.things[a].box, graph.things[b].box) for a, p, b in graph.relations
        )
        assert len({(a, b) for a, _, b in graph.relations}) == len(graph.relations)
        assert sum(p == "part of" for _, p, _ in graph.relations) == len(graph.things) - len(wholes)


def test_the_captions_are_all_the_true_ones():
    for annotation, wholes in examples("captions"):
        true = {
            f"a {a.colour} {a.name} {side} a {b.colour} {b.name}"
            for a, b in itertools.permutations(wholes, 2)
            for side, holds in SIDES.items()
            if holds(a.box, b.box)
        } or {f"a {wholes[0].colour} {wholes[0].name}"}
        assert {text.text for text in annotation.texts} == true


def test_each_question_has_one_answer_which_is_given():
    def answers(question, wholes):
        last = question.split()[-1]
        named = [whole for whole in wholes if whole.name == last]
        if side := re.fullmatch("what is (.*) the .*", question):
            return [w.name for n in named for w in wholes if SIDES[side[1]](w.box, n.box)]
        return {
            "how": [str(len(wholes))],
            "what": [whole.colour for whole in named],
            "which": [whole.name for whole in wholes if whole.colour == last],
            "is": ["yes" if named else "no"],
        }[question.split()[0]]

    for annotation, wholes in examples("questions"):
        assert all(list(text.answers) == answers(text.text, wholes) for text in annotation.texts)


@pytest.mark.parametrize("kind", ["boxes", "graphs", "captions", "questions"])
@pytest.mark.parametrize("most", [1, 4])
def test_the_survey_covers_every_scene(kind, most):
    source = open_annotated(f"scenes:objects={most},min_scale=0.1,max_scale=0.3", kind)

    def extent(annotations):
        texts = [text for each in annotations for text in each.texts]
        names = {thing.name for each in annotations for thing in each.things}
        names |= {relation.predicate for each in annotations for relation in each.relations}
        names |= {word for text in texts for word in (*text.text.split(), *text.answers)}
        sizes = [(len(each.things), len(each.relations), len(each.texts)) for each in annotations]
        return names, [
            *map(max, zip(*sizes, strict=True)),
            max((len(t.text) for t in texts), default=0),
        ]

    names, sizes = extent([source.annotation(index) for index in range(200)])
    known, limits = extent(list(source.survey()))
    assert names <= known and all(size <= most for size, most in zip(sizes, limits, strict=True))
