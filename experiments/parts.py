"""Do all the levels know parts and wholes better than the finest alone?"""

from experiments import part_probe, twins
from experiments.refinements import Refined
from experiments.report import Answer, curves, dots, panels, table
from experiments.sweep import Sweep, Trial
from experiments.variants import FINEST, model, task, vit
from hindsight_jax.data.scene_source import open_scenes

_STRONGEST = task(kind=Refined, strongest=True)
VARIANTS = {
    "all levels": {},
    "finest level alone": FINEST,
    "ViT": vit() | model(depth=2),
    "all levels, max readout": _STRONGEST,
    "finest alone, max readout": FINEST | _STRONGEST,
}


def trials() -> dict[str, Trial]:
    return {name: twins.trial().varied(changes) for name, changes in VARIANTS.items()}


def probe_trials() -> dict[str, Trial]:
    spec = f"scenes:{part_probe.SCENES}"
    unlabelled = open_scenes(spec, labelled=False)
    pretrained = Trial(unlabelled, part_probe.measure, 0.7, recipe="pretrain:tiny")
    return {
        "untrained": Trial(
            open_scenes(spec), part_probe.measure, 0, {"optimizer.learning_rate": 0}
        ),
        "classifier": Trial(open_scenes(spec), part_probe.measure, 0.7, {"augment.shift": 0.0}),
        "pretrained": pretrained,
    }


def study(sweep: Sweep) -> Answer:
    results, probes = sweep(trials()), sweep(probe_trials())
    probed = {"positions alone": {"part of": probes["untrained"]["positions"]}}
    probed |= {name: {"part of": row["positions and nodes"]} for name, row in probes.items()}
    figure, axes = panels(3)
    dots(axes[0], results, "twins", "Twins")
    curves(axes[1], results, twins.OCCLUDERS, "shapes in front of the object", "Ten classes")
    dots(axes[2], probed, "part of", 'A probe for "part of"')
    return Answer([table(results), table(probed)], figure)
