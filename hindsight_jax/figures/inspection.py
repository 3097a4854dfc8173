"""All that a page or a figure shows of one image."""

import dataclasses
import functools

import numpy as np
from PIL import Image

from hindsight_jax.figures.findings import Findings
from hindsight_jax.figures.pictures import centred, feature_colours
from hindsight_jax.patches.cutting import Patches

MOST_NODES = 6_000  # seven levels of static grids


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inspection:
    """Arrays have a row for each valid patch. Without a model, all after `patches` are absent."""

    title: str
    summary: str
    photo: Image.Image
    patches: Patches
    nodes: np.ndarray | None = None
    attention: np.ndarray | None = None  # (depth, P, P), with at least one layer
    extractor_weights: np.ndarray | None = None
    prediction: tuple[tuple[str, float], ...] = ()  # the likeliest classes, first to last
    class_shares: np.ndarray | None = None
    pooling_weights: np.ndarray | None = None  # (maps, P), of a learned readout
    masked: np.ndarray | None = None
    reconstruction: np.ndarray | None = None
    lent_colours: bool = False  # the reconstruction has each true patch's mean and spread
    findings: Findings | None = None
    node: int | None = None  # the one to select

    @property
    def aspect(self) -> float:
        """Of the panels, which stay legible for a panorama."""
        return min(max(self.photo.width / self.photo.height, 0.5), 3.0)

    @functools.cached_property
    def levels(self) -> list[int]:
        return np.unique(self.patches.level).tolist()

    @functools.cached_property
    def colours(self) -> np.ndarray:
        assert self.nodes is not None
        return feature_colours(self.nodes, np.asarray(self.patches.level))

    def share_strengths(self) -> np.ndarray:
        """From -1 to 1. A share counts times its level's nodes, so that levels can be compared."""
        assert self.class_shares is not None
        level = np.asarray(self.patches.level)
        strengths = self.class_shares * np.bincount(level)[level]
        return strengths / (np.abs(strengths).max() + 1e-12)

    def pooling_strengths(self) -> np.ndarray:
        """(maps, P), from 0 to 1 in each map. A weight too counts times its level's nodes."""
        assert self.pooling_weights is not None
        level = np.asarray(self.patches.level)
        strengths = self.pooling_weights * np.bincount(level)[level]
        return strengths / strengths.max(1, keepdims=True)

    def similarity(self) -> np.ndarray:
        """(P, P): the cosine between the nodes, each less its level's mean."""
        assert self.nodes is not None
        points = centred(self.nodes, np.asarray(self.patches.level))
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
        return points @ points.T

    @functools.cached_property
    def selected(self) -> int:
        """Unless one is asked for, the middle level's node that matters most or varies most."""
        if self.node is not None:
            return self.node
        members = np.flatnonzero(self.patches.level == self.levels[len(self.levels) // 2])
        if self.class_shares is not None:
            return int(members[self.class_shares[members].argmax()])
        return int(members[np.asarray(self.patches.pixels)[members].std((1, 2)).sum(1).argmax()])
