"""The architectures whose layers tutti may run in its own way. Each is tested against transformers' own loss."""

from typing import Any

# Tokens meet only in plain causal attention, and the logits are the head's output times a constant.
EXACT = ("gemma", "gemma3_text", "gpt2", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")
_INEXACT_OPTIONS = (
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
    "reorder_and_upcast_attn",
    "add_cross_attention",
)


def is_exact(config: Any) -> bool:
    built_in = type(config).__module__.startswith("transformers.")
    return built_in and config.model_type in EXACT and not any(getattr(config, o, None) for o in _INEXACT_OPTIONS)
