"""Visual question answering, over a vocabulary of answers.

    hindsight train --config=vqa:tiny --workdir=runs/vqa

As it stands, `tiny` reaches an accuracy of 98% on synthetic scenes in 8.0 minutes of CPU time, on
one core of an AMD EPYC (docs/tasks.md). For your own data, add --config.init and
--config.data.train=questions.jsonl. The other presets: not measured.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "tiny") -> ConfigDict:
    config = default_config("vqa", preset)
    # No flip or crop: either can make an answer false.

    if preset == "tiny":
        config.update(steps=2400, batch_size=32)
        config.task.update(decoder_width=64, decoder_depth=2, decoder_heads=4)
        config.optimizer.update(name="muon", learning_rate=5e-3, b2=0.99, schedule="linear")
        return config

    config.update(epochs=15, batch_size=128, eval_every=5000)
    config.task.update(decoder_width=512, decoder_depth=6)
    config.optimizer.update(learning_rate=3e-4, scaling="sqrt", reference_batch=128, b2=0.999)
    config.optimizer.layer_decay = 0.8  # applies only with `init`
    if preset == "paper":
        config.task.balance = 0.0
    return config
