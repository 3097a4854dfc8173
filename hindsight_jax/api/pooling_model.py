"""What `load` returns for a weighted pooling run."""

from typing import Any, NoReturn

import numpy as np

from hindsight_jax.api.card import usage_sections
from hindsight_jax.api.model import LoadedModel
from hindsight_jax.errors import UserError

_CARD = """\
---
library_name: hindsight-jax
pipeline_tag: image-classification
---

# A weighted pooling classifier

It encodes every patch of an image by a k-means codebook, pools the codes under weight maps, and
classifies the result with a multilayer perceptron.

| | |
|---|---|
| Codebook | {spec.codewords:,} codewords of {spec.patch_size} pixels a side |
| Input | the whole image, resized to {spec.image_width} x {spec.image_height} pixels |
| Embedding | {width:,} pooled codes |
| Training | {step:,} steps |

## Use

```python
import hindsight_jax as hs

hs.load("path/to/this/folder").predict(["photo.jpg"])
```
"""


class LoadedPoolingModel(LoadedModel):
    """It embeds, predicts, evaluates and exports. It has no graph."""

    spec: Any
    task: Any

    def __repr__(self) -> str:
        return (
            f"<weighted pooling model of step {self.description.step}: {self.spec.codewords} "
            f"codewords, {len(self.maps)} maps, {len(self.classes)} classes>"
        )

    @property
    def codewords(self) -> np.ndarray:
        """(codewords, patch_size, patch_size, 3), whitened."""
        size = self.spec.patch_size
        return np.array(self.weights["encoder.codewords"]).reshape(-1, size, size, 3)

    @property
    def maps(self) -> np.ndarray:
        """(maps, rows, columns): the weights of those that were not trimmed."""
        head = self.skeleton(self.weights).head
        weights = np.asarray(head.pooling.weights()).reshape(-1, *self.spec.grid)
        return weights[np.asarray(head.kept[...]) > 0]

    def card(self, artefact: bool) -> str:
        width = self.task.embedding_width(self.spec)
        opening = _CARD.format(spec=self.spec, width=width, step=self.description.step)
        return "\n".join([opening, *usage_sections(self, artefact)])

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(
            "this is a weighted pooling model, which has no graph or backbone. It can embed, "
            "predict, evaluate and export, and its run folder has codebook.png and maps.png"
        )

    graph = show = apply = backbone = _refuse
    params = property(_refuse)  # type: ignore[assignment]
