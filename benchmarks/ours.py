"""Our contender: the trainer's own step. Cases come from the shipped configs, so from here too."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.case import Arrays, Case
from hindsight_jax.data.augment import to_canvas
from hindsight_jax.models.extractors import convolutions
from hindsight_jax.models.model import Model, Skeleton
from hindsight_jax.models.natural_images import whitening_matrix
from hindsight_jax.models.presets import preset
from hindsight_jax.models.spec import EncoderSpec
from hindsight_jax.patches.masks import Masking
from hindsight_jax.tasks.task import Batch, Labels, Phase, example_keys
from hindsight_jax.training import sharding
from hindsight_jax.training.config import Config
from hindsight_jax.training.config_files import load_config
from hindsight_jax.training.evaluation import Inference
from hindsight_jax.training.step import Controls, TrainStep

# The peers use AdamW, do not augment, and keep no average of the weights.
_COMMON = {
    "augment.randaugment_ops": 0,
    "augment.shift": 0.0,
    "augment.mixup": 0.0,
    "augment.cutmix": 0.0,
    "task.readout": "level_mean",
    "optimizer.name": "adamw",
    "optimizer.average": 0.0,
    "optimizer.learning_rate": 1e-4,
}
# They pretrain as section 6 says, without what the sized presets add to it.
_MASKED_PIXELS = {"task.drop_masked": False, "task.mask_ratio": 0.25} | {
    f"task.{loss}": float(loss == "pixels") for loss in ("pixels", "histograms", "wholes", "parts")
}


def _resolve(
    source: str, overrides: Mapping[str, Any], classes: int, dtype: str
) -> tuple[Config, EncoderSpec, Skeleton[Model]]:
    config = load_config(source, overrides)
    spec = preset(config.preset, **config.model)
    labels = Labels(tuple(map(str, range(classes)))) if config.task.labelled else Labels()
    return config, spec, config.task.skeleton(spec, labels, dtype, config.remat)


def make_case(
    name: str,
    layout: str,
    work: str,
    batch: int,
    dtype: str = "float32",
    changes: Mapping[str, Any] | None = None,
) -> Case:
    """A quadtree is the paper's Figure 4: the grid's count of nodes, and one more level."""
    masked = work in ("pretrain", "masking")
    source = f"{'pretrain' if masked else 'finetune'}:{name}"
    overrides = _COMMON | (_MASKED_PIXELS if masked else {}) | dict(changes or {})
    if layout == "quadtree":
        grid = preset(name, **load_config(source, overrides).model)
        overrides["model.levels"], overrides["model.area_levels"] = grid.levels + 1, grid.levels
        overrides["model.splits"] = grid.node_count // 4
    classes = 10 if name == "tiny" else 1000
    config, spec, skeleton = _resolve(source, overrides, classes, dtype)
    task, layers = dataclasses.asdict(config.task), [layer for _, layer in convolutions(spec)]
    return Case(
        work=work,
        batch=batch,
        dtype=dtype,
        config=source,
        overrides=overrides,
        model=dataclasses.asdict(spec),
        task=task,
        optimizer=dataclasses.asdict(config.optimizer),
        label_smoothing=config.augment.label_smoothing,
        classes=classes,
        target_count=Masking(spec, task["mask_ratio"]).target_count if "mask_ratio" in task else 0,
        pools=[layer.pool for layer in layers],
        stem=len(layers) - 1 if spec.shared_stem else 0,
        whitening=whitening_matrix(layers[0].kernel).tolist() if spec.whiten else [],
        shapes={name: list(weight.shape) for name, weight in skeleton.shapes.items()},
        flops=batch * config.task.flops(spec) * (3 if work in ("pretrain", "finetune") else 1),
    )


def _rows(case: Case) -> Arrays:
    seeds = np.arange(2 * case.batch, dtype=np.uint32).reshape(-1, 2)
    return case.examples() | {"seed": seeds, "valid": np.ones(case.batch, bool)}


def draw_of(case: Case) -> Arrays:
    """The masks and targets that our step takes from the batch's seeds, for the peers to share."""
    config = load_config(case.config, case.overrides)
    masking = Masking(preset(config.preset, **config.model), case.task["mask_ratio"])

    def draw(mask_key: jax.Array, target_key: jax.Array) -> dict[str, jax.Array]:
        priority = jax.random.uniform(target_key, (masking.layout.cell_count,))
        return {"mask": masking.draw(mask_key), "priority": priority}

    draw_all = jax.jit(lambda rows: jax.vmap(draw)(example_keys(rows, 1), example_keys(rows, 2)))
    return jax.device_get(draw_all(_rows(case)))


class Contender:
    def __init__(self, case: Case, form: str = "") -> None:
        config, spec, skeleton = _resolve(case.config, case.overrides, case.classes, case.dtype)
        mesh, rows = sharding.build_mesh(config.mesh, jax.devices()[:1]), _rows(case)
        self.step = None
        self.last: Any = None
        if case.work not in ("pretrain", "finetune"):
            del rows["label"]
        self.batch: Any = sharding.put_batch(mesh, rows, case.batch)
        places = sharding.shardings_of(sharding.with_shardings(mesh, skeleton.shapes))
        weights = {
            name: jax.device_put(case.weight(name), place)
            for name, place in places.items()
            if case.work not in ("masking", "cutting")
        }
        if "label" in rows:
            config = dataclasses.replace(config, batch_size=case.batch, dtype=case.dtype)
            self.step = TrainStep(config, skeleton, mesh, Phase(1))
            self.trained = self.step.start(weights, {})
            rate = np.float32(config.optimizer.learning_rate)
            self.controls = Controls(rate, np.float32(0), jax.device_put(np.zeros(1, bool)))
            return

        def cut(canvases: jax.Array, batch: Batch) -> Any:
            return skeleton(skeleton.shapes).encoder.cut(canvases, batch["aspect"])

        def cutting(_: Any, batch: Batch) -> Any:
            return cut(to_canvas(batch["image"], spec.canvas), batch)

        def masking(_: Any, batch: Batch) -> Any:
            masks = Masking(spec, case.task["mask_ratio"])
            canvases = to_canvas(batch["image"], spec.canvas)
            drawn = jax.vmap(masks.draw)(example_keys(batch, 1))
            return (
                cut(jax.vmap(masks.hide)(canvases, drawn), batch),
                jax.vmap(masks.blanks)(drawn),
                jax.vmap(masks.targets)(example_keys(batch, 2), canvases, drawn, batch["aspect"]),
            )

        parts: dict[str, Callable[[Any, Any], Any]] = {
            "encoder": lambda weights, patches: skeleton(weights).encoder(patches).nodes,
            "cutting": cutting,
            "masking": masking,
        }
        if case.work == "encoder":
            self.batch = jax.jit(cutting)(None, self.batch)
        inference = Inference(config.task.evaluate, skeleton, mesh, config.task)
        self.weights, self.infers = weights, case.work == "infer"
        self.part: Callable[[Any, Any], Any] = (
            inference if self.infers else jax.jit(parts[case.work])
        )

    def run(self, draw: Arrays | None = None) -> None:
        """`draw` is what the step draws anyway."""
        if self.step:
            self.trained, self.last = self.step(self.trained, [self.batch], self.controls)
        else:
            self.last = self.part(self.weights, self.batch)

    def outputs(self) -> Arrays:
        if self.step:
            jax.block_until_ready(self.trained)
            return {name: np.asarray(self.last[name]) for name in ("loss", "gradient_norm")}
        if self.infers:
            return {"probabilities": np.concatenate([part["probabilities"] for part in self.last])}
        jax.block_until_ready(self.last)
        return {}

    def state(self) -> tuple[Arrays, Arrays]:
        return jax.device_get((self.trained.weights, optax.tree.get(self.trained.optimizer, "mu")))
