"""Pretraining without labels: masked prediction, and agreement between two views of an image.

    hindsight train --config=pretrain:tiny --workdir=runs/pre --config.data.train=photos/train

`tiny` at this length: not measured. cifar10.py has it for longer.
`base` and `large` are for ImageNet-1k on many accelerators, on MAE's schedule for ViT-B and ViT-L:
800 views of each image, 4,096 a step, with 5% of the steps to warm up. Not measured; nor are
`small` and `paper`.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("pretrain", preset)
    config.augment.flip = True
    # These losses wear a public ViT's features away, so only what is added to it learns.
    config.optimizer.update(public_rate=0.0, additions_rate=3e-5)

    if preset == "paper":
        config.update(epochs=400, batch_size=256, eval_every=5000)
        config.augment.crop_area = 0.2
        config.task.balance = 0.0
        config.optimizer.update(learning_rate=1.5e-4, scaling="linear")
        return config

    config.task.update(drop_masked=True, normalise_targets=True)
    config.task.update(histograms=1.0, wholes=1.0, parts=1.0)
    if preset == "tiny":
        config.update(steps=600, batch_size=64, eval_every=300)
        config.task.update(view_area=0.4, view_colour=0.3)
        config.task.update(decoder_width=64, decoder_depth=1, decoder_heads=2)
        config.optimizer.update(name="muon", learning_rate=8e-3, b2=0.99, schedule="linear")
        return config

    # Each image gives two views, so the epochs and the batch are half of MAE's.
    config.update(epochs=400, batch_size=2048, eval_every=5000)
    config.task.update(mask_ratio=0.5, view_area=0.2)
    config.optimizer.update(learning_rate=1.5e-4, scaling="linear", reference_batch=128)
    if preset == "small":
        config.batch_size = 512
        config.task.update(decoder_width=256, decoder_heads=4)
    return config
