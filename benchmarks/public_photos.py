"""Few-shot accuracy against time: a public ViT at several resolutions, and as quadtrees.

    python benchmarks/public_photos.py accuracy imagenette2-160/val --distilled=runs/tree
    python benchmarks/public_photos.py time imagenette2-160/val --distilled=runs/tree
    python benchmarks/public_photos.py plot docs/images/public-photos.png

The first two add to public_photos.json beside this file. `accuracy` skips what that holds.
"""

import argparse
import json
import pathlib
import statistics
import time

import numpy as np
from PIL import Image, ImageOps

import hindsight_jax as hs

RESULTS = pathlib.Path(__file__).with_suffix(".json")
FULL, CROPPED = "grid 16", "grid 16, centre crop"
LAYOUTS = {
    **{f"grid {side}": {"root_grid": side} for side in (16, 13, 11, 8)},
    **{f"{splits} splits": {"splits": splits} for splits in (10, 21, 35)},
    "16 splits, with parents": {"splits": 16, "parents": True},
    CROPPED: {},
}
DISTILLED = {f"{splits} splits, distilled": {"splits": splits} for splits in (15, 21)}
SHOTS, EPISODES, BATCH = 5, 1000, 8
TIMED_PHOTOS, ROUNDS = 16, 3


def read_photos(folder: pathlib.Path, each: int) -> list[np.ndarray]:
    """The first few of each class, class by class."""
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    return [hs.read_image(file) for path in classes for file in sorted(path.iterdir())[:each]]


def centre_crop(photo: np.ndarray) -> np.ndarray:
    """DINOv2's published preparation."""
    square = ImageOps.fit(Image.fromarray(photo), (256, 256), Image.Resampling.BICUBIC)
    return np.asarray(ImageOps.crop(square, 16))


def few_shot_hits(embeddings: np.ndarray, each: int) -> np.ndarray:
    """For each photo, how often the nearest mean of SHOTS others, by cosine, is of its class."""

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    points, numbers = unit(embeddings), np.arange(len(embeddings)).reshape(-1, each)
    random, (hits, asked) = np.random.default_rng(0), np.zeros((2, len(points)))
    for _ in range(EPISODES):
        support, queries = np.split(random.permuted(numbers, axis=1), [SHOTS], axis=1)
        guesses = np.argmax(points[queries] @ unit(points[support].mean(1)).T, axis=-1)
        hits[queries] += guesses == queries // each
        asked[queries] += 1
    return hits / asked


def open_models(args: argparse.Namespace, names: list[str]) -> dict[str, hs.LoadedModel]:
    return {
        name: hs.load(
            args.distilled if name in DISTILLED else args.model,
            batch_size=BATCH,
            **(LAYOUTS | DISTILLED)[name],
        )
        for name in names
    }


def measure_accuracy(args: argparse.Namespace, names: list[str], results: dict) -> None:
    photos = read_photos(args.path, args.each)
    for name, model in open_models(args, [n for n in names if n not in results]).items():
        embeddings = model.embed(map(centre_crop, photos) if name == CROPPED else photos)
        hits = few_shot_hits(embeddings, args.each)
        results[name] = {"nodes": model.spec.node_count, "accuracy": round(100 * hits.mean(), 2)}
        results[name]["hits"] = " ".join(f"{share:.2g}" for share in hits)
        save(results)


def measure_time(args: argparse.Namespace, names: list[str], results: dict) -> None:
    """The models take turns, so that a drift in the machine's speed falls on all alike."""
    photos = read_photos(args.path, 2)[:TIMED_PHOTOS]
    models = open_models(args, [name for name in names if name != CROPPED])
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for model in models.values():
        model.embed(photos[:BATCH])
    for _ in range(ROUNDS):
        for name, model in models.items():
            start = time.perf_counter()
            model.embed(photos)
            seconds[name].append((time.perf_counter() - start) / len(photos))
    for name, times in seconds.items():
        results[name]["milliseconds"] = round(1000 * statistics.median(times), 1)
    save(results)


def plot(out: pathlib.Path, results: dict) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes, full = figure.subplots(), results[FULL]
    target = [0, full["milliseconds"] / 2], full["accuracy"] - 1, 100
    axes.fill_between(*target, color="0.92", label="within a point, at twice the speed")
    timed = [name for name, result in results.items() if "milliseconds" in result]
    lines = {
        "plain ViT": ([n for n in LAYOUTS if n.startswith("grid") and n != CROPPED], "o-", -13),
        "quadtree of leaves": ([n for n in LAYOUTS if n.endswith("splits")], "s-", 6),
        "quadtree with parents": ([n for n in LAYOUTS if n.endswith("parents")], "^", -13),
        "quadtree of leaves, distilled": ([n for n in DISTILLED if n in timed], "D-", 6),
    }
    for label, (names, style, offset) in lines.items():
        points = [(results[name]["milliseconds"], results[name]["accuracy"]) for name in names]
        (line,) = axes.plot(*np.reshape(points, (-1, 2)).T, style, label=label)
        for name, point in zip(names, points, strict=True):
            placing = {"xytext": (0, offset), "textcoords": "offset points", "ha": "center"}
            axes.annotate(results[name]["nodes"], point, color=line.get_color(), **placing)
    accuracies = [result["accuracy"] for result in results.values()]
    axes.set(xlim=(0, None), ylim=(min(accuracies) - 1, min(max(accuracies) + 1, 100)))
    axes.set(xlabel="milliseconds an image", ylabel=f"{SHOTS}-shot accuracy, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, title="Numbers are counts of nodes")
    figure.savefig(out, dpi=130)


def save(results: dict) -> None:
    RESULTS.write_text(json.dumps(results, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("accuracy", "time", "plot"))
    parser.add_argument("path", type=pathlib.Path, help="class folders, or the plot's file")
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--distilled", help="a run that adapted the model to 21 splits")
    parser.add_argument("--each", type=int, default=30, help="photos of each class")
    args = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    names = [*LAYOUTS, *(DISTILLED if args.distilled else [])]
    if args.job == "plot":
        plot(args.path, results)
    else:
        (measure_accuracy if args.job == "accuracy" else measure_time)(args, names, results)
    for name, result in results.items():
        # Of the difference from the full model, over the same photos.
        gaps = np.subtract(*(np.array(x["hits"].split(), float) for x in (result, results[FULL])))
        figures = (f"{key} {value}" for key, value in result.items() if key != "hits")
        print(
            name, *figures, f"standard error {100 * gaps.std() / len(gaps) ** 0.5:.2f}", sep=" | "
        )


if __name__ == "__main__":
    main()
