"""The architectures whose layers tutti may run in its own way. Each is tested against transformers' own loss."""

import re
from typing import Any

# Text model types that train without padding: they mix tokens only in causal attention or in kernels/recurrent.py.
UNPADDED = (
    "gemma",
    "gemma3_text",
    "gemma4_text",
    "gpt2",
    "gpt_oss",
    "granite",
    "granitemoehybrid",
    "lfm2",
    "llama",
    "ministral3",
    "mistral",
    "nemotron_h",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_5_moe_text",
    "qwen3_5_text",
    "qwen3_moe",
    "smollm3",
)
# Their attention picks among blocks of tokens, which would straddle two examples, so only the head is tutti's.
PADDED = ("qwen4_exp_text", "qwen4_moe_text", "qwen4_text")
# Multimodal models that hand text to their text model as it is.
_WRAPPERS = ("gemma3", "gemma4", "mistral3", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_exp", "qwen4_moe")
_INEXACT_OPTIONS = (
    "attn_logit_softcapping",
    "use_bidirectional_attention",
    "reorder_and_upcast_attn",
    "add_cross_attention",
)


def is_multimodal(config: Any) -> bool:
    return config.get_text_config() is not config


def is_known(config: Any) -> bool:
    """Whether the logits are the head's output for the text model's last states, but for `scaling` and `cap`."""
    text = config.get_text_config()
    built_in = all(type(part).__module__.startswith("transformers.") for part in (config, text))
    # Attention that is bidirectional only within images is causal for text.
    inexact = any(getattr(text, option, None) not in (None, False, 0, "vision") for option in _INEXACT_OPTIONS)
    listed = text.model_type in UNPADDED + PADDED and (text is config or config.model_type in _WRAPPERS)
    return built_in and listed and not inexact


def is_unpadded(config: Any) -> bool:
    return is_known(config) and config.get_text_config().model_type in UNPADDED


def scaling(config: Any) -> float:
    """What the logits are divided by."""
    return float(config.logits_scaling) if config.model_type in ("granite", "granitemoehybrid") else 1.0


def cap(config: Any) -> float:
    """The soft cap on the logits, or 0."""
    capped = config.model_type in ("gemma3_text", "gemma4", "gemma4_text")
    return float((capped and config.get_text_config().final_logit_softcapping) or 0)


def text_model(model: Any) -> Any:
    """The embeddings and layers that text goes through, without the head."""
    return model.get_decoder() if is_multimodal(model.config) else model.base_model


def is_experts(module: Any) -> bool:
    """Whether a module holds all of a layer's experts, in the form that transformers gives them in common."""
    return (
        hasattr(type(module), "_apply_gate") and hasattr(module, "is_transposed") and "down_proj" in module._parameters
    )


def name_in_whole_model(name: str) -> str:
    """From a name in a text model that was loaded by itself to that in the multimodal model around it."""
    return re.sub(r"\bmodel\.(?!model\.|lm_head|language_model\.)", "model.language_model.", name, count=1)
