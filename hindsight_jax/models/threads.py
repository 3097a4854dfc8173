"""XLA runs a loop of small products on little more than one core, so the host runs several."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

import jax

from hindsight_jax.data.workers import available_cores, map_ahead

Item = TypeVar("Item")
_MOST_THREADS = 16


def cpu_threads() -> int:
    return min(available_cores(), _MOST_THREADS)


def on_every_core(
    function: Callable[[Item], Any], items: Iterable[Item]
) -> Generator[Any, None, None]:
    """The host's copies of a jitted function's results, in order. Only for a single device."""
    threads = cpu_threads() if jax.default_backend() == "cpu" else 2
    return map_ahead(lambda item: jax.device_get(function(item)), items, threads)
