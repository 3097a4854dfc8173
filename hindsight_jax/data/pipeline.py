"""Batches for training and evaluation, shuffled and prefetched by Grain."""

import logging
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence

import grain
import numpy as np

from hindsight_jax.data import decoding, seeds
from hindsight_jax.data.config import Augmentation
from hindsight_jax.data.images import BrokenImageError, Frame
from hindsight_jax.data.source import Source
from hindsight_jax.data.workers import WorkerDiedError, Workers, available_cores
from hindsight_jax.errors import UserError

logger = logging.getLogger(__name__)

Batch = dict[str, np.ndarray]
OnBroken = Callable[[int, BrokenImageError], None]

# A batch is decoded in pieces, so that all workers share one and the memory ahead stays small.
_PIECE_IMAGES, _PIECE_BYTES = 128, 4 << 20
_MOST_THREADS = 8  # Decoding in one process, more would only contend for the GIL.
_FEW_IMAGES = 512  # No more than these are done before processes would pay for their start.
# The broken share is judged over at least this many examples, or the whole source.
_BROKEN_WINDOW = 10_000


class Batches(Iterator[Batch]):
    """Prefetched batches. Close it to stop its threads and processes."""

    def __init__(
        self,
        source: Source,
        order: Callable[[int], int],
        *,
        start: int,
        count: int | None,
        size: int,
        batch_size: int,
        rows: Sequence[int] | None,
        seed: int,
        augment: Augmentation,
        workers: int,
        on_broken: Callable[[int, BrokenImageError, "Batches"], None],
    ) -> None:
        """`order` maps a global position to an index into the source, or to -1 for padding."""
        own_rows = np.arange(batch_size) if rows is None else np.asarray(rows, np.int64)
        if workers < 0:
            workers = 0 if count and len(source) <= _FEW_IMAGES else available_cores()
        threads = workers or min(available_cores(), _MOST_THREADS)
        most = max(1, min(_PIECE_IMAGES, _PIECE_BYTES // (3 * size * size)))
        if count == 1:  # No later batch could keep the other threads busy.
            most = min(most, max(8, math.ceil(len(source) / threads)))
        pieces = np.array_split(own_rows, math.ceil(len(own_rows) / most))
        pool = Workers(workers)

        def load(number: int) -> tuple[Batch, dict[int, str]]:
            batch, piece = divmod(number, len(pieces))
            positions = start + batch * batch_size + pieces[piece]
            indices = np.array([order(position) for position in positions.tolist()], np.int32)
            return _load(source, indices, positions, size, seed, augment, pool)

        options = grain.ReadOptions(threads, 2 * max(threads, len(pieces)))
        total = sys.maxsize if count is None else count * len(pieces)
        self._pieces = iter(grain.MapDataset.range(total).map(load).to_iter_dataset(options))
        self._pieces.start_prefetch()
        self._finalizer = weakref.finalize(self, _stop, self._pieces, pool)
        self._source, self._pieces_in_batch, self._on_broken = source, len(pieces), on_broken
        self._broken: set[int] = set()
        self.seen = 0  # Rows taken so far.

    @property
    def broken(self) -> int:
        """The number of distinct broken files seen."""
        return len(self._broken)

    def __next__(self) -> Batch:
        if not self._finalizer.alive:
            raise StopIteration
        try:
            pieces = [self._next_piece() for _ in range(self._pieces_in_batch)]
        except BaseException:
            self.close()
            raise
        if len(pieces) == 1:
            return pieces[0]
        return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}

    def _next_piece(self) -> Batch:
        piece, reasons = next(self._pieces)
        self.seen += len(piece["index"])
        for row, reason in reasons.items():
            index = int(piece["index"][row])
            if index not in self._broken:
                self._broken.add(index)
                self._on_broken(index, BrokenImageError(self._source.name(index), reason), self)
        return piece

    def close(self) -> None:
        self._finalizer()


def train_batches(
    source: Source,
    *,
    size: int,
    batch_size: int,
    position: int,
    seed: int,
    augment: Augmentation,
    workers: int,
    max_broken: float,
    rows: Sequence[int] | None = None,
) -> Batches:
    """Endless batches of the shuffled, repeated source, cropped and flipped.

    Batch j holds the global positions `position + j * batch_size + rows`, and an example depends
    on its position and the seed alone. A broken file keeps its place, with "valid" false.
    """

    def on_broken(index: int, error: BrokenImageError, batches: Batches) -> None:
        skip_broken(error, batches.broken, batches.seen, len(source), max_broken)

    return Batches(
        source,
        shuffled_order(len(source), seed),
        start=position,
        count=None,
        size=size,
        batch_size=batch_size,
        rows=rows,
        seed=seed,
        augment=augment,
        workers=workers,
        on_broken=on_broken,
    )


def shuffled_order(length: int, seed: int) -> Callable[[int], int]:
    """From a global position to an example's index, in a new order each epoch."""
    # Grain adds the epoch to its seed, so neighbouring seeds would share their orders.
    order_seed = int(seeds.hashes(seed, np.zeros(1), seeds.ORDER)[0]) % 2**32
    return grain.MapDataset.range(length).shuffle(order_seed).repeat().__getitem__


def skip_broken(error: Exception, broken: int, seen: int, length: int, max_broken: float) -> None:
    """Name a broken training file, and stop if there are too many among those `seen`."""
    logger.warning("%s Training skips it (%d broken so far).", error, broken)
    judged = min(length, max(seen, _BROKEN_WINDOW))
    # One bad file among a few dozen is no sign of a damaged data set.
    if broken > min(math.ceil(max_broken * judged), length - 1):
        raise UserError(
            f"Too many broken images: {broken:,} of the {min(seen, length):,} read, "
            f"over data.max_broken={max_broken:g}. The latest: {error}"
        )


def eval_batches(
    source: Source,
    *,
    size: int,
    batch_size: int,
    workers: int,
    rows: Sequence[int] | None = None,
    on_broken: OnBroken | None = None,
) -> Batches:
    """The source once, in order, padded with "valid" false (and "index" -1) to whole batches.

    A broken file raises `BrokenImageError`, or is given to `on_broken` and comes as not valid.
    """

    def report(index: int, error: BrokenImageError, _: Batches) -> None:
        if on_broken is None:
            raise error
        on_broken(index, error)

    length = len(source)
    return Batches(
        source,
        lambda position: position if position < length else -1,
        start=0,
        count=math.ceil(length / batch_size),
        size=size,
        batch_size=batch_size,
        rows=rows,
        seed=0,
        augment=Augmentation(),
        workers=workers,
        on_broken=report,
    )


def _load(
    source: Source,
    indices: np.ndarray,
    positions: np.ndarray,
    size: int,
    seed: int,
    augment: Augmentation,
    pool: Workers,
) -> tuple[Batch, dict[int, str]]:
    real = indices >= 0
    wanted = indices[real].tolist()
    found, labels = source.read(wanted) if wanted else ([], None)
    remaining = iter(found)
    images = [next(remaining) if is_real else None for is_real in real]
    draws = seeds.uniforms(seed, positions, seeds.CROP, decoding.DRAWS).tolist()
    job = images, size, augment.crop_area, augment.flip, draws
    try:
        piece, reasons = pool.call(decoding.decode, *job)
    except WorkerDiedError as error:
        names = ", ".join(source.name(index) for index in wanted)
        raise WorkerDiedError(f"{error}, perhaps out of memory, on one of: {names}") from None
    piece["index"], piece["seed"] = indices, seeds.key_data(seed, positions)
    if source.multilabel:
        piece["label"] = np.zeros((len(indices), len(source.classes)), np.float32)
    elif source.classes:
        piece["label"] = np.zeros(len(indices), np.int32)
    if labels is not None:
        piece["label"][real] = labels
    shapes = zip(piece["size"].tolist(), piece.pop("turn").tolist(), piece["valid"], strict=True)
    frames = [Frame(w, h, turn) if valid else None for (h, w), turn, valid in shapes]
    targets, unusable = source.targets(indices.tolist(), frames)
    piece["valid"][list(unusable)] = False
    return piece | targets, reasons | unusable


def _stop(pieces: grain.DatasetIterator, pool: Workers) -> None:
    pieces.close()
    pool.close()
