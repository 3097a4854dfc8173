"""Learned weighted pooling: a k-means codebook, pooling maps and a multilayer perceptron.

    hindsight train --config=pooling:base --workdir=runs/pool \\
        --config.data.train=photos/train --config.data.eval=photos/val

`paper` follows the paper's protocol. `base` is the best recipe for its 400 codewords, and `large`
has 1,600 and is not tuned. On CIFAR-10's test set they reach 68.4%, 83.4% and 82.5%.
docs/pooling.md gives the method, and explains every field.
"""

from ml_collections import ConfigDict

from hindsight_jax.training.config_files import default_config


def get_config(preset: str = "base") -> ConfigDict:
    config = default_config("pooling", preset)

    if preset == "paper":
        # 250,000 examples for the classifier, then 15,000 for the maps, checked every 500.
        config.update(steps=26_500, batch_size=10, log_every=500)
        config.task.map_eval_every = 50
        config.data.holdout = 0.2
        config.checkpoint.every = 10_000
        config.optimizer.update(name="sgd", learning_rate=0.02, schedule="constant", warmup=0.0)
        config.optimizer.update(b1=0.0, weight_decay=0.0, clip_norm=0.0)
        return config

    # Ten epochs of CIFAR-10. In steps, so that a folder of a few hundred photos gets enough.
    config.update(steps=650, batch_size=768, log_every=20)
    config.task.update(maps=16, softmax_maps=True, square_root=True, jitter=0.1)
    config.task.update(rank=112, hidden_units=512, activation="relu", dropout=0.1)
    config.task.update(loss="cross_entropy", training="simultaneous", map_rate=0.008)
    config.augment.label_smoothing = 0.1
    config.optimizer.update(name="muon", learning_rate=0.015, schedule="linear")
    config.optimizer.update(weight_decay=0.2, b2=0.99, clip_norm=0.0)
    return config
