"""hindsight eval"""

import argparse
import json

from hindsight_jax.cli import loading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_model_arguments(parser)
    parser.add_argument("data", help="class folders, an annotation file, or any other data source")
    loading.add_reading_arguments(parser)
    loading.add_task_arguments(parser, "images", "beams", "wrong-images")


def run(args: argparse.Namespace) -> None:
    model, broken = loading.model_from(args), loading.BrokenFiles()
    scores = model.evaluate(
        args.data,
        on_broken=broken,
        progress=True,
        tfds_dir=args.tfds_dir,
        images=args.image_folder,
        beams=args.beams,
        wrong_images=args.wrong_images,
    )
    if broken.indices:
        scores["broken_files"] = len(broken.indices)
    print(json.dumps({"step": model.description.step, **scores}))
    broken.settle(args)
