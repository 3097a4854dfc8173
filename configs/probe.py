"""A linear classifier on a frozen encoder.

    hindsight train --config=probe:tiny --workdir=runs/probe --config.init=facebook/dinov2-small \\
        --config.data.train=photos/train --config.data.eval=photos/val

`init` is public weights, a run or an export. Without it this probes the preset's random weights,
which is the baseline.

`tiny`, `small` and `paper` augment nothing, so each image is encoded once. With DINOv2-small,
`tiny` reaches 97.6% on 1,500 flower photos in 3 min 43 s on two CPU cores (docs/public-weights.md).
`small` and `paper`: not measured.

`base` and `large` are for ImageNet-1k, with the length and the augmentation of MAE's linear probe:
90 epochs of random resized crops and flips, so every step encodes. Not measured.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("classify", preset)
    config.task.update(frozen_share=1.0, divergence=0.0, balance=0.0)
    config.optimizer.update(learning_rate=5e-3, weight_decay=0.0, b2=0.999)

    if preset == "tiny":
        config.update(steps=2000, batch_size=32, log_every=200)
        config.checkpoint.every = 2000
    elif preset in ("small", "paper"):
        config.update(epochs=90, batch_size=256)
    else:
        config.update(epochs=90, batch_size=4096, eval_every=2500)
        config.augment.update(crop_area=0.08, flip=True)
        config.optimizer.update(learning_rate=3e-3, warmup=10 / 90)
    return config
