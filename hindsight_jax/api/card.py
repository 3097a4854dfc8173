"""An export's model card. It names no path or data of the machine that wrote it."""

import json
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hindsight_jax.api.model import LoadedModel

_MOST_CLASSES = 100

_OPENING = """\
---
library_name: hindsight-jax
pipeline_tag: {tag}
---

# A HindSight {kind}

HindSight cuts an image into patches at several scales and refines them as one attention graph.

| | |
|---|---|
| Parameters | {parameters:,} |
| Training | {stored.step:,} steps in its last run, in {stored.dtype} |
| Input | the whole image, squashed to {stored.input_size} pixels a side, and its aspect ratio |
| Patches | {spec.node_count:,} of {spec.patch_size} pixels a side; {tree}; levels: {spec.levels} |
| Graph | {spec.depth} layers of width {spec.width}; an embedding has {embedding:,} numbers |

## Use

```python
import hindsight_jax as hs

model = hs.load("path/to/this/folder")
model.{method}(["photo.jpg"]{arguments})
```
"""

_ARTEFACT = """\
## Use without the package

`model.jax` is a `jax.export` function for CPUs, CUDA GPUs and TPUs, with the weights and the patch
cutting inside. It takes any number of images, and needs `jax`, `flatbuffers` and `pillow`. This
prepares an opaque 8-bit sRGB photo as evaluation does, but for the last bit's rounding:

```python
import pathlib

import jax
import numpy as np
from PIL import Image, ImageOps

image, size = Image.open("photo.jpg"), ({size}, {size})
sideways = image.getexif().get(274, 1) >= 5
aspect = image.height / image.width if sideways else image.width / image.height
image.draft(None, size)
image = ImageOps.exif_transpose(image).convert("RGB")
square = image.resize(size, Image.Resampling.BILINEAR)

function = jax.export.deserialize(bytearray(pathlib.Path("model.jax").read_bytes()))
inputs = [np.array([square], np.uint8), np.array([aspect], np.float32)]
{question}outputs = function.call(*inputs)
print(outputs["{output}"].tolist())
```
{meaning}"""

_QUESTION = """\

from tokenizers import Tokenizer

tokens = Tokenizer.from_file("tokenizer.json").encode("What is it?", add_special_tokens=False).ids
inputs.append(np.array([tokens + [{end}] + [-1] * ({most} - len(tokens))], np.int32))
"""

_BOXES = """
`boxes` are left, top, right and bottom, as fractions of the image. `scores` has the highest first,
and `classes` are places in `classes.json`.
"""
_RELATIONS = """\
`relations` are a subject's place among the boxes, a predicate's among the `predicates` in
`config.json`, and an object's.
"""
_TOKENS = """
`tokens` has a row for each beam, the best first. Decode those before the end token, {end}, with
`tokenizer.json`.
"""


class _Kind(NamedTuple):
    tag: str
    name: str
    output: str  # the artefact's main one
    meaning: str = ""


_KINDS = {
    "embeddings": _Kind("image-feature-extraction", "encoder", "embeddings"),
    "classes": _Kind("image-classification", "classifier", "probabilities"),
    "boxes": _Kind("object-detection", "detector", "boxes", _BOXES),
    "graphs": _Kind("object-detection", "model of scene graphs", "relations", _BOXES + _RELATIONS),
    "captions": _Kind("image-to-text", "captioner", "tokens", _TOKENS),
    "questions": _Kind("visual-question-answering", "model of questions", "probabilities"),
}

_CLOSING = """\
## Data, scores and licence

An export does not record its training data. Before you share it, say here what it was trained on,
what `hindsight eval` gives, and under which licence it comes.
"""


def model_card(model: "LoadedModel", artefact: bool) -> str:
    gives = _gives(model)
    opening = _OPENING.format(
        tag=_KINDS[gives].tag,
        kind=_KINDS[gives].name,
        method="embed" if gives == "embeddings" else "predict",
        arguments=', question="What is it?"' if gives == "questions" else "",
        parameters=sum(model.weights[name].size for name in model.skeleton.parameters),
        stored=model.description,
        spec=model.spec,
        embedding=model.task.embedding_width(model.spec),
        tree="static grids" if model.spec.splits is None else "a quadtree",
    )
    public = "It began as a public ViT, whose licence applies too.\n" if model.spec.is_vit else ""
    return "\n".join([opening, *usage_sections(model, artefact)]) + public


def usage_sections(model: "LoadedModel", artefact: bool) -> list[str]:
    """All that follows the opening."""
    sections, gives = [], _gives(model)
    if artefact:
        end, most = model.labels.tables.get("end_token"), model.description.task.get("max_tokens")
        sections.append(
            _ARTEFACT.format(
                size=model.input_size,
                output=_KINDS[gives].output,
                question=_QUESTION.format(end=end, most=most) if gives == "questions" else "",
                meaning=_KINDS[gives].meaning.format(end=end),
            )
        )
    if model.classes:
        shown = model.classes[:_MOST_CLASSES]
        # As JSON, a name is one line of a code block, whatever it holds.
        lines = "".join(f"    {json.dumps(name, ensure_ascii=False)}\n" for name in shown)
        sections.append(
            f"## Classes\n\n`classes.json` lists all {len(model.classes):,} in the order of the "
            f"model's outputs. It begins:\n\n{lines}"
        )
    return [*sections, _CLOSING]


def _gives(model: "LoadedModel") -> str:
    if model.finder:
        return model.finder.task.reads
    return "classes" if model.classifies else "embeddings"
