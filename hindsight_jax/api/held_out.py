"""Whether data that is to be scored is what the run itself split and trained on."""

import contextlib
import pathlib

from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.splits import Splits
from hindsight_jax.errors import UserError
from hindsight_jax.storage.checkpoints import Meta
from hindsight_jax.tasks.task import BaseTask


def own_splits(
    task: BaseTask, meta: Meta | None, name: str, tfds_dir: str, images: str
) -> Splits | None:
    if meta is None or not task.labelled:
        return None
    trained = meta.config["data"]
    # Splitting may read every file, so only data of the same name is compared.
    names = {pathlib.Path(path).resolve().name for path in (name, trained["train"])}
    if len(names) > 1 or trained["eval"]:
        return None
    with contextlib.suppress(UserError):  # data that cannot be split was not trained on
        data = DataConfig(train=name, holdout=trained["holdout"], tfds_dir=tfds_dir, images=images)
        splits = task.open_data(data, meta.config["seed"])
        if splits.fingerprint == meta.fingerprint:
            return splits
    return None
