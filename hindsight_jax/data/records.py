"""TFDS data sets and packed folders: ArrayRecord shards, read without TensorFlow."""

import functools
import hashlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.proto import tf_example_pb2

from hindsight_jax.data import grouping, paths
from hindsight_jax.data.images import ImageLike
from hindsight_jax.data.source import LabelUse, Source, digest
from hindsight_jax.errors import UserError

INDEX_FILE, INDEX_FORMAT = "hindsight_index.npz", 1
_NAME_KEYS = ("file_name", "image/filename", "filename", "path")
_SCAN_RECORDS = 256
_EXTRA = 'pip install "hindsight-jax[tensorflow]"'


class Records(Source):
    """A split, or a slice of one, of a prepared TFDS data set."""

    def __init__(self, builder: Any, spec: str, split: str, labels: LabelUse) -> None:
        info = builder.info
        self._spec, self._folder = spec, str(builder.data_dir)
        if paths.is_remote(self._folder) and not self._folder.startswith("gs://"):
            raise UserError(f"ArrayRecord reads from a disk or gs:// only. Copy {spec} to one.")
        if tfds.core.FileFormat.ARRAY_RECORD not in info.available_file_formats():
            raise UserError(
                f"{spec} is not stored as ArrayRecord. To convert it, run {_EXTRA} and then "
                f"tfds convert_format --dataset_version_dir={self._folder} "
                "--out_file_format=array_record"
            )
        info.set_file_format("array_record", override=True, override_if_initialized=True)
        try:
            self._shards = info.splits[split].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise UserError(
                f"{spec} has no split {split!r}. Its splits are {', '.join(info.splits)}; a slice "
                "is written as in train[:10%]."
            ) from error
        if not sum(shard.take for shard in self._shards):
            raise UserError(f"{spec} holds no images.")
        self._sizes = [paths.file_size(shard.filename) for shard in self._shards]
        if -1 in self._sizes:
            raise UserError(f"The shard {self._shards[self._sizes.index(-1)].filename} is missing.")
        self._records = builder.as_data_source(
            split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
        )
        self._packed = _read_index(self._folder)
        self._total_bytes = int(info.dataset_size)
        self._name_key = next((key for key in _NAME_KEYS if key in info.features), None)
        self._image_key = _find_feature(info, "image", tfds.features.Image)
        if not self._image_key:
            raise UserError(f"{spec} has no single image among {', '.join(info.features)}.")
        self._label_key = labels != "ignore" and _find_feature(
            info, "label", tfds.features.ClassLabel
        )
        if not self._label_key and labels == "required":
            raise UserError(f"{spec} has no single class label among {', '.join(info.features)}.")
        # TFDS gives -1 to every example of a split whose labels are secret.
        if self._label_key and (labels == "required" or -1 not in self._numbers(self._example(0))):
            feature = info.features[self._label_key]
            self.classes = tuple(feature.names)
            self.multilabel = isinstance(feature, tfds.features.Sequence)
            self.read([0])

    def __len__(self) -> int:
        return len(self._records)

    def name(self, index: int) -> str:
        if self._name_key is None:
            return f"{self._spec}#{index}"
        name = self._example(index)[self._name_key].bytes_list.value[0]
        return name.decode("utf-8", "surrogateescape")

    def read(self, indices: Sequence[int]) -> tuple[list[ImageLike], np.ndarray | None]:
        examples = [self._example(index) for index in indices]
        images = [example[self._image_key].bytes_list.value[0] for example in examples]
        if not self.classes:
            return images, None
        numbers = [self._numbers(example) for example in examples]
        for index, own in zip(indices, numbers, strict=True):
            if -1 in own:
                raise UserError(f"{self.name(index)} of {self._spec} has no label (it is -1).")
        if not self.multilabel:
            return images, np.array([own[0] for own in numbers], np.int32)
        present = np.zeros((len(indices), len(self.classes)), bool)
        for row, own in enumerate(numbers):
            present[row, own] = True
        return images, present

    def fingerprint(self) -> str:
        shards = [(shard.basename(), shard.skip, shard.take) for shard in self._shards]
        content = self._packed and str(self._packed["fingerprint"])
        return digest(shards, self._sizes, self._total_bytes, self.classes, content)

    def labels(self) -> np.ndarray:
        return self._index[0] if self.classes else super().labels()

    def groups(self) -> np.ndarray:
        return self._index[1] if self.classes else super().groups()

    def _example(self, index: int) -> Any:
        try:
            record = self._records[index]
        except (RuntimeError, IndexError) as error:
            ends = np.cumsum([shard.take for shard in self._shards])
            shard = self._shards[np.searchsorted(ends, index, side="right")]
            raise UserError(f"Can't read the shard {shard.filename}: {error}") from error
        return tf_example_pb2.Example.FromString(record).features.feature

    def _numbers(self, example: Any) -> list[int]:
        return list(example[self._label_key].int64_list.value)

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """Every record's label and group, which a hold-out needs."""
        if packed := self._packed:
            starts = dict(zip(packed["shards"], packed["starts"], strict=True))
            rows = np.concatenate(
                [starts[s.basename()] + s.skip + np.arange(s.take) for s in self._shards]
            )
            if (packed["labels"][rows] >= 0).all():  # Otherwise the scan names the example.
                return packed["labels"][rows], packed["groups"][rows]
        labels, hashes = [], np.empty(len(self), "S12")
        for start in range(0, len(self), _SCAN_RECORDS):
            stop = min(start + _SCAN_RECORDS, len(self))
            images, own = self.read(range(start, stop))
            labels.append(own)
            hashes[start:stop] = [hashlib.sha256(image).digest()[:12] for image in images]  # type: ignore[arg-type]
        return np.concatenate(labels), grouping.first_members(hashes)  # type: ignore[arg-type]


def _read_index(folder: str) -> dict[str, np.ndarray]:
    """The index that `pack` writes; empty for other data sets."""
    path = paths.join(folder, INDEX_FILE)
    if not paths.exists(path):
        return {}
    try:
        with paths.open_binary(path) as file:
            packed = dict(np.load(io.BytesIO(file.read()), allow_pickle=False))
    except Exception as error:  # Zip, zlib and NumPy each have errors of their own.
        raise UserError(f"{path} is damaged. Pack the data again.") from error
    if packed["format"] > INDEX_FORMAT:
        raise UserError(f"{folder} was packed in a newer format. Upgrade hindsight-jax.")
    return packed


def _find_feature(info: Any, usual: str, kind: type) -> str:
    """The feature of a kind: the only one, the usual one, or the supervised one; else ""."""
    keys = []
    for key, feature in info.features.items():
        several = kind is tfds.features.ClassLabel and type(feature) is tfds.features.Sequence
        if isinstance(feature.feature if several else feature, kind):
            keys.append(key)
    preferred = [usual, *(info.supervised_keys or ()), *(keys if len(keys) == 1 else ())]
    return next((key for key in preferred if key in keys), "")


def open_tfds(spec: str, labels: LabelUse, data_dir: str) -> Records:
    """`tfds:NAME/SPLIT` from what is prepared on disk. Nothing is downloaded."""
    name, _, split = spec.removeprefix("tfds:").rpartition("/")
    if not name or not split:
        raise UserError(f"{spec} needs a name and a split, as in tfds:cifar10/train.")
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=data_dir or None)
    except tfds.core.DatasetNotFoundError as error:
        where = data_dir or tfds.core.constants.DATA_DIR
        raise UserError(
            f"The TFDS data set {name!r} is not prepared in {where} (data.tfds_dir). Preparing a "
            f"stock one needs TensorFlow: run {_EXTRA} and then tfds build {name} "
            f"--file_format=array_record --data_dir={where}"
        ) from error
    except ValueError as error:
        raise UserError(f"Can't open {spec}: {error}") from error
    return Records(builder, spec, split, labels)


def split_names(folder: str) -> list[str]:
    return list(_builder(folder).info.splits)


def open_prepared(folder: str, split: str, labels: LabelUse) -> Records:
    """A split of a packed folder, or of any folder that TFDS has prepared; "" is all of it."""
    builder = _builder(folder)
    names = list(builder.info.splits)
    if not split and len(names) > 1 and labels == "required":
        choices = " or ".join(paths.join(folder, name) for name in names)
        raise UserError(f"{folder} holds several splits. Give {choices}.")
    spec = paths.join(folder, split) if split else folder
    return Records(builder, spec, split or "+".join(names), labels)


def _builder(folder: str) -> Any:
    try:
        return tfds.builder_from_directory(folder)
    except Exception as error:  # TFDS passes on the errors of JSON, protobuf and its own checks.
        raise UserError(f"Can't open the data set in {folder}: {error}") from error
