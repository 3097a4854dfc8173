"""Scene graphs: set detection, and a predicate for pairs of objects.

    hindsight train --config=scene_graph:tiny --workdir=runs/scene_graph

As it stands, `tiny` reaches recall@20 0.88 on synthetic scenes in 2.4 minutes of CPU time, on one
core of an AMD EPYC (docs/tasks.md). For your own data, add --config.init and
--config.data.train=genome/scene_graphs.json. The other presets: not measured.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("scene_graph", preset)
    # No flip: it changes what "left of" means, and only English names can be swapped for it.

    if preset == "tiny":
        config.update(steps=600, batch_size=32)
        config.task.update(decoder_width=64, decoder_depth=2, decoder_heads=4)
        config.optimizer.update(name="muon", learning_rate=5e-3, b2=0.99, schedule="linear")
        return config

    config.update(epochs=50, batch_size=64, eval_every=5000)
    config.augment.crop_area = 0.5
    config.task.update(decoder_depth=6, detections=200)
    config.optimizer.update(learning_rate=3e-4, scaling="sqrt", reference_batch=64, b2=0.999)
    config.optimizer.layer_decay = 0.8  # applies only with `init`
    if preset == "paper":
        config.task.balance = 0.0
    return config
