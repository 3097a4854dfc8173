"""A student learns to give a frozen teacher's features, on images without labels.

    hindsight train --config=distill:tiny --workdir=runs/student --config.data.train=photos/ \\
        --config.task.teacher=facebook/dinov2-small

The student is the preset, from scratch. To adapt the teacher itself to a small quadtree, add
--config.init=facebook/dinov2-small --config.model.splits=21.

`tiny` augments nothing, so the teacher sees each image once. 200 steps on 2,000 CIFAR-10 images,
with the teacher at 98 pixels, take 107 s on one CPU core, and a linear probe then reaches 50.7%
(docs/public-weights.md).
The others crop and flip, so the teacher runs at every step. Not measured.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("distill", preset)
    config.optimizer.update(public_rate=2e-5, additions_rate=6e-4)

    if preset == "tiny":
        config.update(steps=600, batch_size=64)
        config.optimizer.update(name="muon", learning_rate=6e-3)
        return config

    config.update(epochs=100, batch_size=256 if preset == "paper" else 1024, eval_every=2500)
    config.augment.update(crop_area=0.2, flip=True)
    config.optimizer.update(learning_rate=5e-4, scaling="sqrt", reference_batch=256)
    if preset == "paper":
        config.task.balance = 0.0
    return config
