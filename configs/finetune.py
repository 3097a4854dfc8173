"""Classification: from a pretrained run if `init` is set, and from scratch if it is not.

    hindsight train --config=finetune:tiny --workdir=runs/ft --config.init=runs/pre \\
        --config.data.train=photos/train --config.data.eval=photos/val

With `init`, the architecture is the checkpoint's and the preset chooses only this recipe.
`tiny` from scratch with steps=500 reaches 64.2% on 300 flower photos, in 1.4 minutes of one core.
For images as small as its canvas, shift rather than crop, as cifar10.py does.
`base` and `large` are for ImageNet-1k, on MAE's schedules for ViT-B and ViT-L, without its
stochastic depth. Not measured; nor are `small` and `paper`.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("classify", preset)
    config.augment.update(flip=True, label_smoothing=0.1)

    if preset == "tiny":
        config.update(steps=3000, batch_size=64, eval_every=1000)
        config.augment.crop_area = 0.5
        config.optimizer.update(name="muon", learning_rate=6e-3, b2=0.99, schedule="linear")
        return config

    config.update(epochs=100, batch_size=256 if preset == "paper" else 1024, eval_every=2500)
    config.augment.update(crop_area=0.08, randaugment_ops=2, mixup=0.8, cutmix=1.0)
    config.optimizer.update(learning_rate=5e-4, scaling="linear", reference_batch=256, b2=0.999)
    config.optimizer.layer_decay = 0.65  # applies only with `init`
    if preset == "large":
        config.epochs = 50
        config.optimizer.update(learning_rate=1e-3, layer_decay=0.75, warmup=0.1)
    if preset == "paper":
        config.task.balance = 0.0
    return config
