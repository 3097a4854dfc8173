"""Run studies, print their tables and draw their figures. The same command again goes on.

python -m experiments parts scale megapixels depth modules --cifar10=cifar10/train
"""

import argparse
import importlib
import logging
import pathlib
import sys

from hindsight_jax.cli.process import prepare_process
from hindsight_jax.errors import UserError

STUDIES = ("parts", "scale", "megapixels", "depth", "modules")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--cifar10", help="its class folders, or tfds:cifar10/train; for `modules`")
    parser.add_argument("--workdir", type=pathlib.Path, default="runs/experiments")
    parser.add_argument("--seeds", type=int, default=3, help="how many (default 3)")
    parser.add_argument("--compute", type=float, default=1.0, help="a factor on each run's length")
    args = parser.parse_args(arguments)
    if "modules" in args.studies and not args.cifar10:
        parser.error("modules needs --cifar10=FOLDER")
    if args.seeds < 1 or not args.compute > 0:
        parser.error("--seeds and --compute must be above 0")

    from experiments.sweep import Sweep  # JAX must not be imported before `prepare_process`

    sweep = Sweep(args.workdir.expanduser(), range(args.seeds), args.compute)
    # This one goes first, so that a wrong path shows at once.
    for name in sorted(args.studies, key=lambda name: name != "modules"):
        data = [args.cifar10] if name == "modules" else []
        answer = importlib.import_module(f"experiments.{name}").study(sweep, *data)
        answer.figure.savefig(figure := sweep.folder / f"{name}.png")
        print(f"## {name}", *answer.tables, f"Figure: {figure}\n", sep="\n\n", flush=True)


if __name__ == "__main__":
    prepare_process()
    logging.getLogger("hindsight_jax").setLevel(logging.WARNING)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("experiments").setLevel(logging.INFO)
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from the last finished run.")
