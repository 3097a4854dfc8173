"""hindsight show"""

import argparse
import pathlib

from hindsight_jax.cli import loading
from hindsight_jax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [model] image"
    loading.add_model_arguments(parser)
    # With nargs="?", argparse would refuse a flag between the two.
    parser.add_argument("image").required = False
    parser.add_argument(
        "--out", help="a page (.html) or a figure (.png, .jpg, .pdf, .svg); default: IMAGE.html"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--node", type=int, help="the node to select, as the page numbers them")
    parser.add_argument("--patch-size", type=int, help="without a model (default: 64, in 5 levels)")
    loading.add_task_arguments(parser, *loading.WISHES)


def run(args: argparse.Namespace) -> None:
    if args.image is None:
        args.model, args.image = None, args.model
    image = pathlib.Path(args.image).expanduser()
    out = args.out or f"{image.stem}.html"
    require(not image.is_dir(), f"{image} is a folder: write hindsight show [MODEL] IMAGE")
    require(pathlib.Path(out).expanduser().resolve() != image.resolve(), "--out is the image")

    from hindsight_jax.api.showing import check_name, show
    from hindsight_jax.data.paths import expand
    from hindsight_jax.patches.layout import Layout

    check_name(out, args.overwrite)
    options = {"node": args.node, "overwrite": args.overwrite, **loading.wishes_from(args)}
    if args.model is None:
        size = 64 if args.patch_size is None else args.patch_size
        layout = Layout(**{"levels": 5, "patch_size": size, **loading.layout_from(args)})
        show(layout, expand(args.image), out, **options)
    else:
        require(args.patch_size is None, "--patch-size is fixed by the model's weights")
        loading.model_from(args).show(expand(args.image), out, **options)
    print(out)
