"""Do several levels need fewer graph layers?"""

from experiments import twins
from experiments.report import Answer, curves, panels, table
from experiments.sweep import Sweep, Trial
from experiments.variants import FINEST, model, vit

DEPTHS = ("0", "1", "2", "4")
FAMILIES = {"all levels": {}, "finest level alone": FINEST, "ViT": vit()}


def trials() -> dict[str, Trial]:
    return {
        f"{family}, depth {depth}": twins.trial().varied(changes | model(depth=int(depth)))
        for family, changes in FAMILIES.items()
        for depth in DEPTHS
    }


def study(sweep: Sweep) -> Answer:
    runs = sweep(trials())
    figure, axes = panels(2)
    tables = []
    for each, score, title in zip(axes, ("0", "twins"), ("Ten classes", "Twins"), strict=True):
        results = {
            family: {depth: runs[f"{family}, depth {depth}"][score] for depth in DEPTHS}
            for family in FAMILIES
        }
        curves(each, results, DEPTHS, "graph layers", title)
        tables.append(table(results))
    return Answer(tables, figure)
