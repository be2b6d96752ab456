"""The family of each model type."""

from typing import Any

from tutti_trainer.data.image_families.family import Family
from tutti_trainer.data.image_families.gemma3 import Gemma3
from tutti_trainer.data.image_families.gemma4 import Gemma4
from tutti_trainer.data.image_families.mistral3 import Mistral3
from tutti_trainer.data.image_families.other import Other
from tutti_trainer.data.image_families.qwen import PaddedQwen, Qwen
from tutti_trainer.data.image_families.smolvlm import SmolVlm

FAMILIES: dict[str, type[Family]] = {
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), Qwen),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen4", "qwen4_exp", "qwen4_moe"), PaddedQwen),
    **dict.fromkeys(("idefics3", "smolvlm"), SmolVlm),
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "mistral3": Mistral3,
}


def of(config: Any) -> type[Family]:
    return FAMILIES.get(config.model_type, Other)


def can_see(config: Any) -> bool:
    """A checkpoint that declares itself a text model loads without its tower."""
    text_only = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    return getattr(config, "vision_config", None) is not None and hasattr(config, "image_token_id") and not text_only
