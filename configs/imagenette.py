"""Imagenette from scratch at 128 pixels, sized for about ten minutes on one large GPU.

    hindsight train --config=imagenette --workdir=runs/imagenette \\
        --config.data.train=imagenette2-160/train --config.data.eval=imagenette2-160/val

Not measured.
"""

from ml_collections import ConfigDict

from hindsight_jax.configs import finetune


def get_config(preset: str = "small") -> ConfigDict:
    config = finetune.get_config(preset)
    config.update(epochs=300, steps=None, batch_size=256, eval_every=2000)
    config.augment.update(crop_area=0.25, mixup=0.2)
    config.optimizer.update(name="muon", learning_rate=2e-3, scaling="none", b2=0.99)
    config.optimizer.update(schedule="linear", weight_decay=0.2)
    return config
