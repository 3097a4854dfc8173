"""Processes that decode for Grain's prefetching threads.

Grain's own worker processes each import JAX and Orbax, run the user's main script again, and take
a copy of the whole source. These are sent one call at a time and keep nothing, so they start at
once and their memory is independent of the data. Each ends when its socket to the trainer closes,
which the kernel does however the trainer dies.
"""

import collections
import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from hindsight_jax.errors import UserError

T = TypeVar("T")

# A scheduler signals every process of a job, and the trainer needs its input until it has saved.
_IGNORED = (signal.SIGTERM, signal.SIGINT)
_MOST_WORKERS = 64
_PROGRAM = "from hindsight_jax.data.workers import serve; serve({})"


def own_cores() -> list[int]:
    """The numbers of the cores that this process may run on."""
    affinity = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if affinity else range(os.cpu_count() or 1))


def available_cores() -> int:
    return min(len(own_cores()), _MOST_WORKERS)


def map_ahead(
    function: Callable[[Any], T], items: Iterable[Any], threads: int
) -> Generator[T, None, None]:
    """Results in order. `Executor.map` would take every item at once, and keep every result."""
    running: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class WorkerDiedError(UserError):
    """A worker ended in the middle of a call, as when the machine runs out of memory."""


class Workers:
    """A fixed set of processes. Any thread may call; it waits for one that is free.

    With no processes, calls run in the caller's thread.
    """

    def __init__(self, count: int) -> None:
        self._all = [_start() for _ in range(count)]
        self._free: queue.SimpleQueue[tuple[subprocess.Popen, Connection]] = queue.SimpleQueue()
        for worker in self._all:
            self._free.put(worker)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self._all:
            return function(*arguments)
        worker = process, connection = self._free.get()
        try:
            connection.send((function, arguments))
            result, error = connection.recv()
        except (EOFError, OSError):
            connection.close()
            raise WorkerDiedError(f"A loader process ended with status {process.wait()}") from None
        finally:
            self._free.put(worker)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        for process, _ in self._all:
            process.kill()
            process.wait()
        # A call under way fails now and closes its own socket, as does any later one.
        idle = []
        with contextlib.suppress(queue.Empty):
            while True:
                idle.append(self._free.get_nowait())
        for worker in idle:
            worker[1].close()
            self._free.put(worker)


def _start() -> tuple[subprocess.Popen, Connection]:
    ours, theirs = socket.socketpair()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        "JAX_PLATFORMS": "cpu",
    }
    # The child inherits the mask, so it is safe before it has run a line.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _IGNORED)
    try:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM.format(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    ours.setblocking(True)
    return process, Connection(ours.detach())


def serve(descriptor: int) -> None:
    """A worker's whole life."""
    reply: tuple[Any, Exception | None]
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            try:
                reply = function(*arguments), None
            except Exception as error:
                reply = None, error
            connection.send(reply)
