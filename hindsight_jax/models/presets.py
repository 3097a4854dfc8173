"""The named architectures. docs/training.md has their sizes."""

from typing import Any

from hindsight_jax.errors import require_choice
from hindsight_jax.models.spec import EncoderSpec

_STEM = {"shared_stem": True, "whiten": True}

# fmt: off
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "levels": 5, "patch_size": 64, "score": "deviation",
        "extractors": 5, "channels": 32, "aggregator_width": 512,
        "width": 512, "depth": 6, "heads": 8, "ffn_width": 2048,
        "norm": "post", "activation": "relu", "frequency_base": 1.0, "spread_frequencies": False,
    },
    "tiny": {
        "levels": 3, "patch_size": 8,
        "extractors": 2, "channels": 64, "aggregator_width": 32, **_STEM,
        "width": 96, "depth": 2, "heads": 3, "ffn_width": 192, "activation": "relu",
    },
    "small": {
        "levels": 4, "patch_size": 16,
        "extractors": 2, "channels": 64, "aggregator_width": 128, **_STEM,
        "width": 384, "depth": 12, "heads": 6, "ffn_width": 1536, "query_every": 3,
    },
    # These two cost what ViT-B/16 and ViT-L/16 do. They are narrower, since they have more nodes.
    "base": {
        "levels": 5, "patch_size": 16,
        "extractors": 2, "channels": 64, "aggregator_width": 128, **_STEM,
        "width": 512, "depth": 12, "heads": 8, "ffn_width": 2048, "query_every": 3,
    },
    "large": {
        "levels": 5, "patch_size": 16,
        "extractors": 2, "channels": 128, "aggregator_width": 256, **_STEM,
        "width": 768, "depth": 20, "heads": 12, "ffn_width": 3072, "query_every": 4,
    },
}
# fmt: on


def preset(name: str, **changes: Any) -> EncoderSpec:
    require_choice("the preset", name, PRESETS)
    return EncoderSpec(**{**PRESETS[name], **changes})
