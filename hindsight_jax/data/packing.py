"""Writes a source as a TFDS data set of ArrayRecord shards."""

import contextlib
import itertools
import logging
import re
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.proto import tf_example_pb2
from tqdm import tqdm

from hindsight_jax.data import encoding, listing, paths, records, sources
from hindsight_jax.data.images import BrokenImageError
from hindsight_jax.data.source import LabelUse, Relabelled, Source, digest
from hindsight_jax.data.workers import Workers, available_cores, map_ahead
from hindsight_jax.errors import UserError

logger = logging.getLogger(__name__)

SHARD_BYTES = 512 << 20
_NAME, _INFO_FILE = "packed", "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_OWN_FILE = re.compile(
    rf"{_NAME}-\w+\.array_record-\d+|features\.json|labels?\.labels\.txt|{records.INDEX_FILE}"
)
_IMAGES_A_CALL = 16


def pack(
    spec: str,
    out: str,
    *,
    max_side: int = 0,
    labelled: bool = True,
    skip_broken: bool = False,
    workers: int = -1,
    shard_bytes: int = SHARD_BYTES,
) -> dict[str, int]:
    """Packs a source into the new folder `out`, and returns each split's count of images."""
    if max_side < 0:
        raise UserError(f"The longest side must be positive, not {max_side}.")
    try:
        with _Destination(paths.expand(out)) as destination:
            splits = _open_splits(spec, "all_or_none" if labelled else "ignore")
            writer = _Writer(destination, splits, shard_bytes)
            count = available_cores() if workers < 0 else workers
            for split, source in splits.items():
                with contextlib.closing(_encoded(source, max_side, count)) as encoded:
                    progress = tqdm(encoded, split, len(source), unit=" images", disable=None)
                    writer.write_split(split, _readable(source, iter(progress), skip_broken))
            return writer.finish(max_side)
    except OSError as error:
        raise UserError(f"Can't write {out}: {error.strerror or error}.") from error


def _open_splits(spec: str, labels: LabelUse) -> dict[str, Source]:
    splits: dict[str, Source] = {}
    classes: tuple[str, ...] = ()
    multilabel = False
    for split, part in (sources.parts_in(spec) or {"train": spec}).items():
        try:
            splits[split] = source = sources.open_source(
                part, labels=labels, classes=classes or None, multilabel=multilabel
            )
        except UserError as error:
            if labels == "ignore":
                raise
            sources.open_source(part, labels="ignore")  # Raises what is not about labels.
            raise UserError(f"{error} To pack without labels, pass --no-labels.") from error
        classes, multilabel = classes or source.classes, multilabel or source.multilabel
    return {
        split: Relabelled(source, classes, multilabel) if source.classes else source
        for split, source in splits.items()
    }


def _encoded(source: Source, max_side: int, workers: int) -> Generator[bytes | str, None, None]:
    """The source's images in order, encoded a little ahead."""

    def encode(start: int) -> list[bytes | str]:
        images = source.read(range(start, min(start + _IMAGES_A_CALL, len(source))))[0]
        return pool.call(encoding.encode_all, images, max_side)

    runs = map_ahead(encode, range(0, len(source), _IMAGES_A_CALL), workers + 1)
    # The processes end first, so that no thread is left waiting for one.
    with contextlib.closing(runs), contextlib.closing(Workers(workers)) as pool:
        yield from itertools.chain.from_iterable(runs)


def _readable(
    source: Source, encoded: Iterator[bytes | str], skip_broken: bool
) -> Iterator[tuple[int, bytes]]:
    for index, image in enumerate(encoded):
        if isinstance(image, bytes):
            yield index, image
            continue
        error = BrokenImageError(source.name(index), image)
        if not skip_broken:
            raise UserError(f"{error} Remove it, or pass --skip-broken.")
        logger.warning("%s It is left out.", error)


class _Destination(contextlib.AbstractContextManager):
    """Files are written to `staging`; `out` looks like a data set only once all are there."""

    def __init__(self, out: str) -> None:
        self._out, self._remote = paths.as_path(out), paths.is_remote(out)
        self._existed = self._out.exists()
        if self._existed:
            # An object store keeps the shards of a pack that was cut short.
            in_use = not self._out.is_dir() or not all(
                listing.is_litter(path.name) or (self._remote and _OWN_FILE.fullmatch(path.name))
                for path in self._out.iterdir()
            )
            if in_use:
                raise UserError(f"{out} exists and is not empty. Give a new folder.")
        parent = None
        if not self._remote:
            self._out = self._out.resolve()
            # A folder that exists may be a mounted volume, which no rename can replace.
            parent = self._out if self._existed else self._out.parent
            parent.mkdir(parents=True, exist_ok=True)
        self._scratch = Path(tempfile.mkdtemp(prefix=f".{self._out.name}.partial-", dir=parent))
        self.staging = self._scratch / "data"  # Unlike its parent, it has the usual permissions.
        self.staging.mkdir()

    def send(self, path: Path) -> None:
        """Moves a finished file to an object store at once, so that the local disk holds one."""
        if self._remote:
            with path.open("rb") as local, (self._out / path.name).open("wb") as remote:
                shutil.copyfileobj(local, remote)
            path.unlink()

    def publish(self) -> None:
        if not (self._remote or self._existed):
            self.staging.rename(self._out)
            return
        for path in sorted(self.staging.iterdir(), key=lambda path: path.name == _INFO_FILE):
            if self._remote:
                self.send(path)
            else:
                path.rename(self._out / path.name)

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


class _Writer:
    def __init__(
        self, destination: _Destination, splits: dict[str, Source], shard_bytes: int
    ) -> None:
        self._destination, self._splits, self._shard_bytes = destination, splits, shard_bytes
        labelled = next((source for source in splits.values() if source.classes), None)
        self._classes = labelled.classes if labelled else ()
        self._multilabel = labelled is not None and labelled.multilabel
        self._label_key = "labels" if self._multilabel else "label"
        self._infos: list[tfds.core.SplitInfo] = []
        self._shards: dict[str, int] = {}  # Each one's count of records.
        self._labels: list[np.ndarray] = []
        self._groups: list[np.ndarray] = []

    def write_split(self, split: str, images: Iterator[tuple[int, bytes]]) -> None:
        source, staging = self._splits[split], self._destination.staging
        shape = (len(source), len(self._classes)) if self._multilabel else (len(source),)
        labels = source.labels() if source.classes else np.full(shape, -1, np.int8)
        template = tfds.core.ShardedFileTemplate(
            data_dir=staging,
            template=_TEMPLATE,
            dataset_name=_NAME,
            split=split,
            filetype_suffix="array_record",
        )
        kept, total = np.zeros(len(source), bool), 0
        lengths: list[int] = []
        for first in images:
            path = Path(template.sharded_filepath(shard_index=len(lengths), num_shards=None))
            count = size = 0
            try:
                # Images are compressed already, and random access needs groups of one.
                shard = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
                with contextlib.closing(shard):
                    for index, image in itertools.chain([first], images):
                        record = self._record(image, source.name(index), labels[index])
                        shard.write(record)
                        kept[index], count, size = True, count + 1, size + len(record)
                        if size >= self._shard_bytes:
                            break
            except RuntimeError as error:  # How ArrayRecord reports a full disk.
                raise OSError(str(error)) from error
            self._destination.send(path)
            self._shards[path.name] = count
            lengths.append(count)
            total += size
        if not lengths:
            raise UserError(f"No image of the split {split!r} can be read.")
        self._infos.append(tfds.core.SplitInfo(split, lengths, total, filename_template=template))
        logger.info("Packed %s images of %s.", f"{sum(lengths):,}", split)
        groups = source.groups() if source.classes else np.arange(len(source))
        self._labels.append(labels[kept])
        self._groups.append(groups[kept] * len(self._splits) + len(self._groups))

    def _record(self, image: bytes, name: str, label: np.ndarray) -> bytes:
        example = tf_example_pb2.Example()
        features = example.features.feature
        features["image"].bytes_list.value.append(image)
        features["file_name"].bytes_list.value.append(name.encode("utf-8", "surrogateescape"))
        if self._classes:
            several = self._multilabel and label.dtype == bool
            numbers = np.flatnonzero(label).tolist() if several else [int(label.min())]
            features[self._label_key].int64_list.value.extend(numbers)
        return example.SerializeToString()

    def finish(self, max_side: int) -> dict[str, int]:
        staging = self._destination.staging
        features = {"image": tfds.features.Image(), "file_name": tfds.features.Text()}
        if self._classes:
            label = tfds.features.ClassLabel(names=self._classes)
            features[self._label_key] = tfds.features.Sequence(label) if self._multilabel else label
        identity = tfds.core.DatasetIdentity(_NAME, tfds.core.Version("1.0.0"), str(staging), "")
        info = tfds.core.DatasetInfo(
            builder=identity,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", self._label_key) if self._classes else None,
        )
        info.set_file_format("array_record")
        info.set_splits(tfds.core.SplitDict(self._infos))
        np.savez_compressed(
            staging / records.INDEX_FILE,
            format=records.INDEX_FORMAT,
            fingerprint=digest(max_side, *(part.fingerprint() for part in self._splits.values())),
            shards=list(self._shards),
            starts=np.cumsum([0, *self._shards.values()])[:-1],
            labels=np.concatenate(self._labels),
            groups=np.concatenate(self._groups),
        )
        info.write_to_directory(staging)
        self._destination.publish()
        return {split.name: split.num_examples for split in self._infos}
