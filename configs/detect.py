"""Object detection: nodes give boxes relative to their patches, and repeats are suppressed.

    hindsight train --config=detect:tiny --workdir=runs/detect

As it stands, `tiny` reaches AP50 0.98 on synthetic scenes in 1.6 minutes of CPU time, on one core
of an AMD EPYC (docs/tasks.md). For your own data, add --config.init and
--config.data.train=photos/data.yaml. The other presets: not measured.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("detect", preset)
    config.augment.flip = True

    if preset == "tiny":
        config.update(steps=600, batch_size=32)
        config.task.update(decoder_width=96, decoder_depth=1)
        config.optimizer.update(name="muon", learning_rate=5e-3, b2=0.99, schedule="linear")
        return config

    config.update(epochs=50, batch_size=64, eval_every=5000)
    config.augment.crop_area = 0.3
    config.optimizer.update(learning_rate=3e-4, scaling="sqrt", reference_batch=64, b2=0.999)
    config.optimizer.layer_decay = 0.8  # applies only with `init`
    if preset == "paper":
        config.task.balance = 0.0
    return config
