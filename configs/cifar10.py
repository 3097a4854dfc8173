"""CIFAR-10 with `tiny`, and the ViT and MAE that it is compared with.

    hindsight train --config=cifar10:scratch --workdir=runs/scratch \\
        --config.data.train=cifar10/train --config.data.eval=cifar10/test

Test accuracy, and minutes on one core of an AMD EPYC. docs/results.md has each command.

    scratch             85.6% in 47, or about 24 on two cores; 82.4% in 15 with steps=4000
    vit                 82.3% in 41
    pretrain            a linear probe of 67.4% after 35; 64.2% after 13, with steps=1800
    mae                 a linear probe of 52.9% after 13
    few_labels          73.8% in 2.5, on 5,000 labels, with `pretrain` as its init
    few_labels_scratch  69.6% in 6.8, on the same labels
    gpu                 not measured; sized for about ten minutes on one large GPU
"""

from ml_collections import ConfigDict

from hindsight_jax.configs import finetune, pretrain
from hindsight_jax.errors import require_choice

RECIPES = ("scratch", "vit", "pretrain", "mae", "few_labels", "few_labels_scratch", "gpu")
# One level, one linear extractor and no queries make our encoder a ViT.
VIT = {
    "levels": 1,
    "root_grid": 8,
    "patch_size": 4,
    "extractor": "linear",
    "extractors": 1,
    "query_every": 0,
    "depth": 3,
}


def get_config(recipe: str = "scratch") -> ConfigDict:
    require_choice("the recipe", recipe, RECIPES)
    config = (pretrain if recipe in ("pretrain", "mae") else finetune).get_config("tiny")
    config.update(batch_size=128, eval_every=0, log_every=100)
    if recipe not in ("pretrain", "mae"):
        config.augment.crop_area = 1.0  # a crop would blur images this small, so they shift

    if recipe in ("scratch", "vit"):
        config.update(steps=12_000, eval_every=2000)
        config.augment.shift = 0.1
        config.optimizer.learning_rate = 8e-3
        if recipe == "vit":
            config.steps = 4000
            config.model.update(VIT)
    elif recipe == "pretrain":
        config.steps = 5000
        config.optimizer.learning_rate = 1e-2
    elif recipe == "mae":
        config.steps = 3100
        config.model.update(VIT)
        config.task.update(mask_ratio=0.75, histograms=0.0, wholes=0.0, parts=0.0, decoder_width=48)
        config.augment.crop_area = 0.6
        config.optimizer.learning_rate = 1e-2
    elif recipe == "few_labels":
        config.update(steps=1400, batch_size=64)
        config.augment.shift = 0.125
        config.optimizer.learning_rate = 3e-3
    elif recipe == "few_labels_scratch":
        config.update(steps=4000, batch_size=64)
        config.augment.shift = 0.125
    else:
        config.update(steps=None, epochs=200, batch_size=512, eval_every=2000)
        config.model.update(levels=4, patch_size=4, channels=256, aggregator_width=64)
        config.model.update(width=256, depth=8, heads=4, ffn_width=768, query_every=4)
        config.augment.update(shift=0.125, randaugment_ops=2, mixup=0.2, cutmix=1.0)
        config.optimizer.update(learning_rate=3e-3, weight_decay=0.1)
    return config
