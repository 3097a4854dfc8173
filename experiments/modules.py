"""What does each module add? One change to `tiny` at a time, on CIFAR-10."""

from experiments.report import Answer, dots, panels, table
from experiments.scoring import accuracy
from experiments.sweep import Scores, Sweep, Trial
from experiments.variants import FINEST, model, task, vit
from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.sources import parts_of
from hindsight_jax.data.splits import open_splits
from hindsight_jax.models.model import Model
from hindsight_jax.tasks.task import Task

VARIANTS = {
    "tiny": {},
    "1 extractor": model(extractors=1),
    "3 extractors": model(extractors=3),
    "3 extractors, own_level": model(extractors=3, routing="own_level"),
    "no graph queries": model(query_every=0),
    "no divergence loss": task(divergence=0.0, balance=0.0),
    "divergence without balance": task(balance=0.0),
    "trainable encoding": model(encoding="trainable"),
    "periodic encoding": model(encoding="periodic"),
    "root readout": task(readout="root"),
    "class token": model(class_token=True),
    "learned pooling": task(readout="pooling"),
    "finest level alone": FINEST,
    "ViT": vit(),
}


def trials(cifar10: str) -> dict[str, Trial]:
    # The presets follow these scores, so they come from training images that are held out.
    splits = open_splits(DataConfig(train=parts_of(cifar10)[0]), labelled=True, seed=0)

    def measure(task: Task, model: Model) -> Scores:
        assert splits.eval
        return {"accuracy": accuracy(task, model, splits.eval)}

    trial = Trial(splits.train, measure, 0.8, {"batch_size": 64, "augment.shift": 1 / 16})
    return {name: trial.varied(changes) for name, changes in VARIANTS.items()}


def study(sweep: Sweep, cifar10: str) -> Answer:
    results = sweep(trials(cifar10))
    figure, (axes,) = panels(1, height=4.2)
    dots(axes, results, "accuracy", "Accuracy on held-out CIFAR-10 images")
    return Answer([table(results)], figure)
