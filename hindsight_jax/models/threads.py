"""XLA runs a loop of small products on little more than one core, so the host runs several."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from hindsight_jax.data.workers import available_cores

Item = TypeVar("Item")
_MOST_THREADS = 16


def on_every_core(
    function: Callable[[Item], Any], items: Iterable[Item]
) -> Generator[Any, None, None]:
    """The host's copies of a jitted function's results, in order. Only for a single device."""
    threads = min(available_cores(), _MOST_THREADS) if jax.default_backend() == "cpu" else 2
    running: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(lambda item: jax.device_get(function(item)), item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
