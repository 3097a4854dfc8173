"""`show`: a page or a figure of one image, with or without a model."""

import dataclasses
import os
import pathlib
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from hindsight_jax.api.outputs import check_output, new_file
from hindsight_jax.api.patching import patches_of
from hindsight_jax.data.images import ImageLike
from hindsight_jax.errors import require
from hindsight_jax.figures.findings import Findings
from hindsight_jax.figures.inspection import MOST_NODES, Inspection
from hindsight_jax.figures.pictures import shrunk
from hindsight_jax.patches.layout import Layout

if TYPE_CHECKING:
    from hindsight_jax.api.model import LoadedModel

_SUFFIXES = (".html", ".png", ".jpg", ".pdf", ".svg")
_PHOTO_SIDE, _CLASSES = 1024, 5


def check_name(out: str | os.PathLike[str], overwrite: bool) -> str:
    """The format that the name asks for."""
    suffix = pathlib.Path(out).suffix.lower()
    require(suffix in _SUFFIXES, f"{out} must end in one of {', '.join(_SUFFIXES)}")
    check_output(out, overwrite)
    return suffix[1:]


def show(
    subject: "LoadedModel | Layout",
    image: ImageLike,
    out: str | os.PathLike[str],
    node: int | None = None,
    overwrite: bool = False,
    **wishes: Any,
) -> None:
    file_format = check_name(out, overwrite)
    findings = _findings(subject, image, wishes)
    if file_format == "html":
        from hindsight_jax.figures.explorer import explorer_page

        content = explorer_page(
            dataclasses.replace(inspect(subject, image, node), findings=findings)
        )
    elif findings and node is None:
        from hindsight_jax.figures.findings_plate import findings_plate

        content = findings_plate(shrunk(image, _PHOTO_SIDE), findings, file_format)
    else:
        from hindsight_jax.figures.plate import plate  # Matplotlib is slow to import.

        content = plate(inspect(subject, image, node), file_format)
    with new_file(out, overwrite) as file:
        file.write(content)


def _findings(
    subject: "LoadedModel | Layout", image: ImageLike, wishes: dict[str, Any]
) -> Findings | None:
    if isinstance(subject, Layout):
        given = [name for name, value in wishes.items() if value is not None]
        require(not given, f"{' and '.join(given)} needs a model")
    elif subject.finder is None:
        subject.refuse(**wishes)
    elif subject.finder.task.reads != "questions" or wishes.get("question"):
        return Findings.from_predictions(subject.predict([image], **wishes))
    return None


def inspect(subject: "LoadedModel | Layout", image: ImageLike, node: int | None) -> Inspection:
    layout = subject if isinstance(subject, Layout) else subject.spec
    count = min(layout.node_count, layout.cell_count)  # padding comes after these
    require(
        count <= MOST_NODES,
        f"{count:,} nodes are more than the {MOST_NODES:,} that can be shown: give fewer levels, "
        "or a quadtree's splits",
    )
    require(node is None or 0 <= node < count, f"the node must be from 0 to {count - 1}")
    photo = shrunk(image, _PHOTO_SIDE)
    tree = "static grids" if layout.splits is None else "a quadtree"
    summary = f"{count:,} patches of {layout.patch_size} pixels a side, in {tree}."
    found: dict[str, Any] = {}
    if isinstance(subject, Layout):
        patches = patches_of(image, layout)
    else:
        graph = subject.graph(image)
        patches = graph.patches
        summary += f" The model is that of step {subject.description.step:,}."
        found = {"nodes": graph.nodes[:count], "extractor_weights": graph.extractor_weights[:count]}
        if len(graph.attention):
            found["attention"] = graph.attention[:, :count, :count]
        if (scores := graph.probabilities) is not None:
            likeliest = np.argsort(-scores, kind="stable")[:_CLASSES]
            found["prediction"] = tuple((subject.classes[i], float(scores[i])) for i in likeliest)
        if graph.class_shares is not None:
            found["class_shares"] = graph.class_shares[:count]
        if graph.pooling_weights is not None:
            found["pooling_weights"] = graph.pooling_weights[:, :count]
        if subject.reconstructs and layout.side(layout.levels) > 1:
            views = subject.reconstruct([image])
            found |= {"masked": views.masked[0], "reconstruction": views.reconstruction[0]}
            found["lent_colours"] = subject.description.task["normalise_targets"]
    return Inspection(
        title=pathlib.Path(image).name if isinstance(image, str | os.PathLike) else "An image",
        summary=summary,
        photo=photo,
        patches=jax.tree.map(lambda values: values[:count], patches),
        node=node,
        **found,
    )
