"""What the makers state of their chips, and which precision a device is fastest in."""

import re
from typing import Any, NamedTuple


class Accelerator(NamedTuple):
    kind: str  # a pattern for JAX's `device_kind`
    memory: float  # bytes
    flops: float  # dense bfloat16, a second; NVIDIA prints twice this, "with sparsity"
    per_host: int  # in the usual machine

    @property
    def usable_memory(self) -> float:
        """JAX takes three quarters of a GPU by default. A TPU's runtime keeps a little."""
        return self.memory * (0.95 if self.kind.startswith("TPU") else 0.75)


DTYPES = ("auto", "float32", "bfloat16")
GIB = 2**30
# One entry is one JAX device. The first match wins, so special cases come first.
ACCELERATORS = {
    "tpu-v4": Accelerator("TPU v4$", 32 * GIB, 275e12, 4),
    "tpu-v5e": Accelerator("TPU v5 lite|TPU v5e", 16 * GIB, 197e12, 4),
    "tpu-v5p": Accelerator("TPU v5p?", 95 * GIB, 459e12, 4),
    "tpu-v6e": Accelerator("TPU v6e?", 32 * GIB, 918e12, 4),
    "a100-40gb": Accelerator("A100.*40GB", 40 * GIB, 312e12, 8),
    "a100": Accelerator("A100", 80 * GIB, 312e12, 8),
    "h100-pcie": Accelerator("H100 PCIe", 80 * GIB, 756e12, 8),
    "h100-nvl": Accelerator("H100 NVL", 94e9, 835e12, 8),
    "h100": Accelerator("H100", 80 * GIB, 989e12, 8),
    "h200": Accelerator("H200$", 141e9, 989e12, 8),
}


def peak_flops(device: Any) -> float | None:
    known = (a for a in ACCELERATORS.values() if re.search(rf"\b({a.kind})\b", device.device_kind))
    return next((accelerator.flops for accelerator in known), None)


def fastest_dtype(device: Any) -> str:
    """NVIDIA's GPUs have bfloat16 units from compute capability 8."""
    if device.platform == "gpu":
        major = str(device.compute_capability).partition(".")[0]
        return "float32" if major.isdigit() and int(major) < 8 else "bfloat16"
    return "bfloat16" if device.platform == "tpu" else "float32"
