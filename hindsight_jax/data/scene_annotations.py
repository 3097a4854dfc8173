"""Boxes, scene graphs, captions and questions for the built-in scenes."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from hindsight_jax.data import scenes
from hindsight_jax.data.annotations import Annotated, Annotation, Kind, Text, Thing
from hindsight_jax.data.scene_source import Scenes, open_scenes
from hindsight_jax.data.scene_wholes import WHOLES
from hindsight_jax.data.scenes import Relation, Scene, Whole
from hindsight_jax.data.source import Derived, digest

_VERSION = 1  # Raise it when the annotations change, so that runs notice.
_MOST_WHOLES = {"boxes": 3, "graphs": 2, "captions": 2, "questions": 3}
_SIDES = scenes.PREDICATES[1:]
_LEAST_PART = 0.25  # A part in a graph is at least this wide and high, if its whole is 1.
_MOST_TEXTS = 8
_ASKED = {
    "count": "how many objects are there",
    "colour": "what colour is the {name}",
    "identity": "which object is {colour}",
    "presence": "is there a {name}",
    "position": "what is {side} the {name}",
}
_LARGE_PARTS = {
    name: [n for n, piece in enumerate(pieces) if min(piece.width, piece.height) >= _LEAST_PART]
    for name, pieces in WHOLES.items()
}


def scene_defaults(kind: Kind) -> dict[str, Any]:
    return {"objects": _MOST_WHOLES[kind], "min_scale": 0.35, "max_scale": 0.6}


class AnnotatedScenes(Derived, Annotated):
    source: Scenes

    def __init__(self, spec: str, kind: Kind) -> None:
        super().__init__(open_scenes(spec, labelled=False, defaults=scene_defaults(kind)))
        self._kind = kind
        self.classes = scenes.CLASSES if kind == "boxes" else ()

    def fingerprint(self) -> str:
        return digest(_VERSION, self.source.fingerprint(), self._kind)

    def annotation(self, index: int) -> Annotation:
        where, scene = self.name(index), self.source.scene(index, bare=True)
        if self._kind == "boxes":
            return Annotation(where, tuple(Thing(whole.name, whole.box) for whole in scene.objects))
        if self._kind == "graphs":
            return _graph(where, scene)
        texts = _captions(where, scene) if self._kind == "captions" else _questions(where, scene)
        return Annotation(where, texts=tuple(texts))

    def survey(self) -> Iterator[Annotation]:
        """The fullest annotations that there could be, since drawing up all would take seconds."""
        where, most = f"scenes of {self._kind}", self.source.options.objects
        for name in scenes.CLASSES:
            parts = [WHOLES[name][n].name for n in _LARGE_PARTS[name] if self._kind == "graphs"]
            things = tuple(Thing(each, (0, 0, 1, 1)) for each in [name, *parts] * most)
            pairs = most * (most - 1 + len(parts) ** 2) if parts else 0
            predicates = itertools.islice(itertools.cycle(scenes.PREDICATES), pairs)
            yield Annotation(where, things, relations=tuple(Relation(0, p, 1) for p in predicates))
            for colour, side in itertools.product(scenes.HUES, _SIDES):
                if self._kind == "captions":
                    caption = Text(where, f" {side} ".join([f"a {colour} {name}"] * most))
                    yield Annotation(where, texts=(caption,) * min(most**2, _MOST_TEXTS))
                elif self._kind == "questions":
                    answers = name, colour, "yes", "no", *map(str, range(1, most + 1))
                    for (kind, asked), answer in zip(itertools.cycle(_ASKED.items()), answers):
                        words = asked.format(name=name, colour=colour, side=side)
                        question = Text(where, words, (answer,), kind)
                        yield Annotation(where, texts=(question,) * _MOST_TEXTS)


def _graph(where: str, scene: Scene) -> Annotation:
    """Of the wholes and their large parts, with one predicate for each ordered pair."""
    wholes = [
        whole._replace(parts=tuple(whole.parts[n] for n in _LARGE_PARTS[whole.name]))
        for whole in scene.objects
    ]
    scene = scene._replace(objects=tuple(wholes))
    relations: dict[tuple[int, int], Relation] = {}
    for relation in sorted(scene.relations(), key=lambda r: scenes.PREDICATES.index(r.predicate)):
        relations.setdefault((relation.subject, relation.object), relation)
    things = tuple(Thing(entity.name, entity.box) for entity in scene.entities())
    return Annotation(where, things, relations=tuple(relations.values()))


def _sides(scene: Scene) -> dict[tuple[Whole, Whole], list[str]]:
    """Wholes never overlap, so each lies to some side of each other."""
    wholes, sides = scene.objects, dict[tuple[Whole, Whole], list[str]]()
    bare = scene._replace(objects=tuple(whole._replace(parts=()) for whole in wholes))
    for subject, side, target in bare.relations():
        sides.setdefault((wholes[subject], wholes[target]), []).append(side)
    return sides


def _captions(where: str, scene: Scene) -> Iterator[Text]:
    """True ways to name all the wholes in a chain. With up to two wholes, these are all of them."""
    sides = _sides(scene)
    chains = (
        " ".join(
            f"{link} a {whole.colour} {whole.name}"
            for link, whole in zip(links, order, strict=True)
        )
        for order in itertools.permutations(scene.objects)
        for links in itertools.product([""], *(sides[pair] for pair in itertools.pairwise(order)))
    )
    return (Text(where, chain.strip()) for chain in itertools.islice(chains, _MOST_TEXTS))


def _questions(where: str, scene: Scene) -> Iterator[Text]:
    """Up to two of each kind, each with just one right answer."""
    rng, wholes, sides = random.Random(repr(scene.objects[0].box)), scene.objects, _sides(scene)
    names, colours = [whole.name for whole in wholes], [whole.colour for whole in wholes]
    named = [whole for whole in wholes if names.count(whole.name) == 1]
    coloured = [whole for whole in wholes if colours.count(whole.colour) == 1]
    absent = [name for name in scenes.CLASSES if name not in names]
    choices: dict[str, list[tuple[dict[str, str], str]]] = {
        "count": [({}, str(len(wholes)))],
        "colour": [({"name": whole.name}, whole.colour) for whole in named],
        "identity": [({"colour": whole.colour}, whole.name) for whole in coloured],
        "presence": [
            ({"name": rng.choice(among)}, answer)
            for among, answer in ((names, "yes"), (absent, "no"))
            if among
        ],
        "position": [],
    }
    for anchor, side in itertools.product(named, _SIDES):
        there = [whole for whole in wholes if side in sides.get((whole, anchor), ())]
        if len(there) == 1:
            choices["position"].append(({"name": anchor.name, "side": side}, there[0].name))
    asked = [(k, *one) for k, own in choices.items() for one in rng.sample(own, min(2, len(own)))]
    for kind, words, answer in rng.sample(asked, min(_MOST_TEXTS, len(asked))):
        yield Text(where, _ASKED[kind].format(**words), (answer,), kind)
