"""hindsight predict"""

import argparse
import contextlib
import sys

from hindsight_jax.api.outputs import new_file
from hindsight_jax.cli import loading
from hindsight_jax.data.paths import WORKBOOKS
from hindsight_jax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_model_arguments(parser)
    parser.add_argument("images", nargs="+", help="files, folders or other data sources")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="the K likeliest guesses")
    parser.add_argument(
        "--format", choices=("jsonl", "csv"), help="default: jsonl, or csv for --out=NAME.csv"
    )
    parser.add_argument("--out", help="a new .csv or .jsonl file (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    loading.add_reading_arguments(parser)
    loading.add_task_arguments(parser, *loading.WISHES, "images")


def run(args: argparse.Namespace) -> None:
    name = (args.out or "").lower()
    require(
        not name.endswith(WORKBOOKS),
        f"{args.out} names a workbook: end --out in .csv, which every spreadsheet opens",
    )

    from hindsight_jax.api.writing import csv_lines, json_lines

    as_csv = args.format == "csv" if args.format else name.endswith(".csv")
    out = new_file(args.out, args.overwrite) if args.out else contextlib.nullcontext()
    with out as file:
        model, broken = loading.model_from(args), loading.BrokenFiles()
        source = model.open_inputs(args.images, args.question, args.image_folder, args.tfds_dir)
        # Results on a terminal show the progress themselves.
        progress = bool(args.out) or not sys.stdout.isatty()
        batches = model.predictions(
            source, args.top_k, **loading.wishes_from(args), on_broken=broken, progress=progress
        )
        for text in (csv_lines if as_csv else json_lines)(batches):
            encoded = text.encode("utf-8", "backslashreplace")
            if file:
                file.write(encoded)
            else:
                print(encoded.decode(), end="", flush=True)
        broken.require_some_of(len(source))
    broken.settle(args)
