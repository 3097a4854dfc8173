"""The accuracy tables of docs/pooling.md, as JSON Lines.

    python -m benchmarks.pooling_accuracy TABLE CIFAR10 [--workdir DIR]

CIFAR10 holds the folders train and test, or is tfds:cifar10. Every run is `fit` on a shipped
config. The runs of one table share their codebook and their encoded images, so only the first one's
time is a whole run's.
"""

import argparse
import contextlib
import dataclasses
import json
import resource
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import hindsight_jax as hs
from hindsight_jax.data.pipeline import eval_batches
from hindsight_jax.data.sources import open_source
from hindsight_jax.models.codebook import Codebook
from hindsight_jax.models.model import weights_of
from hindsight_jax.tasks.pooling import Pooling
from hindsight_jax.tasks.task import Labels
from hindsight_jax.training import loop, sharding
from hindsight_jax.training.evaluation import Inference
from hindsight_jax.training.feed import Feed

TRIALS = 5
SMALL = {"model.codewords": 200, "task.maps": 4, "task.rank": 64, "task.hidden_units": 128}
SMALL |= {"model.both_signs": False, "task.map_rate": 0.04, "epochs": 4, "batch_size": 512}
OPEN_ENDS: dict[str, dict[str, Any]] = {
    "simultaneous": {},
    "fixed": {"task.training": "fixed"},
    "alternate": {"task.training": "alternate", "task.rounds": 2, "task.map_share": 0.1},
    "p-norm": {"task.p_norm": True},
    "diversity": {"task.diversity": 1.0},
    "non-linear units": {"task.nonlinear_units": True},
    "9 maps trimmed to 4": {"task.maps": 9, "task.keep_maps": 4},
    "simultaneous, another seed": {"seed": 1},
}


def once(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    results = {}

    def first_result(*arguments: Any) -> Any:
        if name not in results:
            results[name] = function(*arguments)
        return results[name]

    return first_result


@contextlib.contextmanager
def shared_front_end() -> Iterator[None]:
    """For runs on the same images that differ only after the codes."""
    prepare = Pooling.prepare

    def learn(task: Pooling, model: Any, batches: Any) -> Any:
        prepare(task, model, batches)
        return jax.device_get(weights_of(model.encoder))

    def share(task: Pooling, model: Any, batches: Any) -> None:
        encoder: Codebook = model.encoder
        for name, value in learned(task, model, batches).items():
            getattr(encoder, name).set_value(jnp.asarray(value))

    learned = once("codebook", learn)
    with (
        mock.patch.object(Pooling, "prepare", share),
        mock.patch.object(Feed, "_compute", once("table", Feed._compute)),
    ):
        yield


def twins(preset: str, data: dict[str, Any], workdir: str | None) -> None:
    """Test accuracy with the maps learned, and with them fixed."""
    for training, folder in (("simultaneous", workdir), ("fixed", None)):
        start = time.process_time()
        config = hs.load_config(f"pooling:{preset}", data | {"task.training": training})
        report(
            training,
            accuracy=100 * hs.fit(config, folder).records[-1]["eval/accuracy"],
            cpu_seconds=time.process_time() - start,
            peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        )


def report(name: str, **figures: Any) -> None:
    rounded = {key: np.round(x, 3).tolist() for key, x in figures.items()}
    print(json.dumps({"run": name, **rounded}), flush=True)


def open_ends(data: dict[str, Any]) -> None:
    """Validation accuracy in a small setting."""
    small = data | SMALL | {"data.eval": "", "data.holdout": 0.2}
    first = hs.load_config("pooling:base", small)
    splits = first.task.open_data(first.data, first.seed)

    def encode(model: Any) -> list[tuple[jax.Array, np.ndarray]]:
        codes = jax.jit(Codebook.__call__)
        batches = eval_batches(
            splits.eval, size=model.encoder.spec.canvas, batch_size=250, workers=0
        )
        return [
            (codes(model.encoder, b["image"]), np.where(b["valid"], b["label"], -1))
            for b in batches
        ]

    validation = once("validation", encode)
    guess = jax.jit(lambda model, codes: model.logits(model.views_of_codes(codes)).argmax(1))
    for name, changes in OPEN_ENDS.items():
        config = hs.load_config("pooling:base", small | changes)
        model, _, records = hs.fit(config, splits=dataclasses.replace(splits, eval=None))
        right = sum(np.sum(guess(model, codes) == labels) for codes, labels in validation(model))
        report(
            name,
            accuracy=100 * float(right) / len(splits.eval),
            overlap=float(model.head.pooling.overlap(model.head.kept[...])),
            power=records[-1].get("power", 1),
        )


def paper(data: dict[str, Any], trials: int = TRIALS) -> None:
    """The protocol's 31 looks, scored after training, so that each image is encoded only once."""
    config = hs.load_config("pooling:paper", data | {"data.eval": ""})
    splits, looks = config.task.open_data(config.data, config.seed), []

    def look(_: Any, record: Any, state: Any) -> None:
        looks[-1].append(jax.device_get(state.weights))

    for seed in range(trials):
        looks.append([])
        with mock.patch.object(loop.Review, "__call__", look):
            trained = hs.fit(dataclasses.replace(config, seed=seed), splits=splits)
    spec = trained.model.encoder.spec
    skeleton = config.task.skeleton(spec, Labels(splits.classes))

    def accuracies(source: Any, chosen: list[list[dict[str, Any]]]) -> np.ndarray:
        """(trials, looks), in per cent. Within a trial, only the maps differ."""
        maps = np.array([[weights["head.pooling.maps"] for weights in trial] for trial in chosen])
        maps = maps.reshape(-1, spec.node_count)

        def right(model: Any, batch: Any) -> dict[str, jax.Array]:
            pooled = model.encoder(batch["image"], lambda codes: model.head.pooling(codes, maps))
            pooled = pooled.reshape(len(pooled), trials, len(chosen[0]), 1, -1, spec.codewords)
            guesses = [
                skeleton(trial[0]).logits(jax.lax.collapse(pooled[:, index], 0, 2)).argmax(1)
                for index, trial in enumerate(chosen)
            ]
            guessed = jnp.stack([guess.reshape(len(pooled), -1) for guess in guesses], 1)
            return {"right": guessed == batch["label"][:, None, None]}

        mesh = sharding.build_mesh(config.mesh)
        outputs = Inference(right, skeleton, mesh, config.task).over_source(
            chosen[0][0], source, size=spec.canvas, batch_size=16, workers=0
        )
        return 100 * np.concatenate([rows["right"] for rows in outputs]).mean(0)

    validation = accuracies(splits.eval, looks)
    best = 1 + validation[:, 1:].argmax(1)
    test = accuracies(
        open_source(data["data.eval"], labels="required", classes=splits.classes),
        [[trial[0], trial[index], trial[-1]] for trial, index in zip(looks, best, strict=True)],
    )
    validation = np.stack([validation[:, 0], validation[:, 1:].max(1), validation[:, -1]], 1)
    for part, table in (("validation", validation), ("test", test)):
        for name, values in zip(("before", "best look", "last look"), table.T, strict=True):
            report(f"{part}, {name}", mean=values.mean(), spread=values.std(ddof=1), trials=values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("paper", "base", "large", "open-ends"))
    parser.add_argument("cifar10")
    parser.add_argument("--workdir", help="keep the learned run of base or large here")
    args = parser.parse_args()
    folders = {"data.train": f"{args.cifar10}/train", "data.eval": f"{args.cifar10}/test"}
    data = folders | {"data.workers": 0}  # so that this process's CPU time is all of it
    with shared_front_end():
        if args.table == "paper":
            paper(data)
        elif args.table == "open-ends":
            open_ends(data)
        else:
            twins(args.table, data, args.workdir)


if __name__ == "__main__":
    main()
