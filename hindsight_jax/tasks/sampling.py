"""Examples and weights on the host, for statistics that a task takes before a phase."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from hindsight_jax.tasks.task import Batch


def host_sample(
    batches: Iterator[Batch], most: int, rows_of: Callable[[Batch], Batch]
) -> dict[str, np.ndarray]:
    """`rows_of(batch)` on the host: for `most` valid examples, or each once if there are fewer."""
    parts, seen = [], set[int]()
    for batch in batches:
        indices, valid, rows = on_host((batch["index"], batch["valid"], rows_of(batch)))
        fresh = []
        for row in np.flatnonzero(valid):
            if len(seen) < most and indices[row] not in seen:
                seen.add(indices[row])
                fresh.append(row)
        parts.append({name: values[fresh] for name, values in rows.items()})
        if len(seen) == most or (valid.any() and not fresh):
            break
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def on_host(tree: Any) -> Any:
    """Whole NumPy arrays, also of those that several hosts share."""

    def whole(array: Any) -> np.ndarray:
        shared = isinstance(array, jax.Array) and not array.is_fully_addressable
        return multihost_utils.process_allgather(array, tiled=True) if shared else np.asarray(array)

    return jax.tree.map(whole, tree)
