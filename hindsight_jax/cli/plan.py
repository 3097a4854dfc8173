"""hindsight plan"""

import argparse
import json
from typing import Any

from hindsight_jax.cli.overrides import add_config_arguments, config_from
from hindsight_jax.training.accelerators import ACCELERATORS, GIB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--devices", type=int, default=1, help="chips in all (default: 1)")
    parser.add_argument(
        "--accelerator",
        type=str.lower,
        choices=ACCELERATORS,
        default="tpu-v4",
        help="default: %(default)s",
    )
    parser.add_argument("--hosts", type=int, help="default: one for 4 TPU chips or 8 GPUs")
    parser.add_argument(
        "--utilisation",
        "--utilization",
        type=float,
        default=0.4,
        help="the share of the peak FLOP/s that you expect (default: %(default)s)",
    )
    parser.add_argument("--images", type=int, help="the size of data that is not at hand")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    config = config_from(args)

    from hindsight_jax.training.planning import Cluster, plan

    cluster = Cluster(
        devices=args.devices,
        accelerator=args.accelerator,
        hosts=args.hosts,
        utilisation=args.utilisation,
    )
    figures = plan(config, cluster, args.images)
    print(json.dumps(figures) if args.json else _table(figures, config.accumulate))


def _advice(plan: dict[str, Any], accumulate: int) -> str:
    """The fewest micro-batches that fit, if any do."""
    parts, images = plan["memory_parts"], plan["images_per_device"]
    # Accumulating keeps a second copy of the gradients.
    fixed = plan["memory_per_device"] - parts["activations"] + parts["gradients"]
    for count in range(2, images + 1):
        if images % count == 0 and fixed + parts["activations"] / count <= plan["usable_memory"]:
            return f"--config.accumulate={count * accumulate}, or more devices"
    return "--config.mesh.fsdp=-1, --config.mesh.tensor or --config.remat"


def _table(plan: dict[str, Any], accumulate: int) -> str:
    mesh = " ".join(f"{axis}={size}" for axis, size in plan["mesh"].items())
    parts = ", ".join(
        f"{name.replace('_', ' ')} {size / GIB:.2f}" for name, size in plan["memory_parts"].items()
    )
    usable = f"{plan['usable_memory'] / GIB:.1f} GiB usable"
    rows = {
        "Parameters": f"{plan['parameters'] / 1e6:,.2f} M, "
        f"{plan['encoder_parameters'] / 1e6:,.2f} M in the encoder",
        "FLOPs an image": f"{plan['forward_flops_per_image'] / 1e9:,.2f} G forward, "
        f"{plan['training_flops_per_image'] / 1e9:,.2f} G in training, {plan['nodes']:,} nodes",
        "Devices": f"{plan['devices']} {plan['accelerator']} on {plan['hosts']} "
        f"host{'s' * (plan['hosts'] > 1)}, {mesh}, {plan['dtype']}",
        "Batch": f"{plan['batch_size']:,} images, {plan['images_per_device']} a device at a time",
        "Memory a device": f"{plan['memory_per_device'] / GIB:.2f} GiB ({parts})",
        "Fits": f"yes, {usable}"
        if plan["fits"]
        else f"no, {usable}: try {_advice(plan, accumulate)}",
        "Data": f"{plan['images']:,} images ({plan['data']})",
        "Input a host": f"{plan['host_images_per_second']:,.0f} images/s, "
        f"{plan['host_bytes_per_second'] / 1e6:,.0f} MB/s decoded at {plan['input_size']} pixels",
        "Time": f"{plan['hours']:,.2f} hours ({plan['device_hours']:,.0f} device-hours) for "
        f"{plan['steps']:,} steps at {plan['utilisation']:.0%} utilisation",
    }
    return "\n".join(f"{name:17}{text}" for name, text in rows.items())
