"""hindsight embed"""

import argparse
import json

from hindsight_jax.api.outputs import new_file
from hindsight_jax.cli import loading
from hindsight_jax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_model_arguments(parser)
    parser.add_argument("images", nargs="+", help="files, folders or other data sources")
    parser.add_argument("--out", required=True, help='a new .npz file of "paths" and "embeddings"')
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    loading.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    require(args.out.lower().endswith(".npz"), f"--out must end in .npz, and is {args.out!r}")

    from hindsight_jax.api.writing import write_embeddings
    from hindsight_jax.data.sources import open_files

    with new_file(args.out, args.overwrite) as file:
        model, broken = loading.model_from(args), loading.BrokenFiles()
        source = open_files(args.images, tfds_dir=args.tfds_dir)
        results = model.stream(source, on_broken=broken, progress=True)
        width = model.task.embedding_width(model.spec)
        count = write_embeddings(file, source, results, width)
        broken.require_some_of(len(source))
    print(json.dumps({"path": args.out, "count": count, "width": width}))
    broken.settle(args)
