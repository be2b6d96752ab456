"""The model types whose layers tutti may run in its own way. The kernels and the model of memory both read them."""

from collections.abc import Callable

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
    "qwen3_vl_moe_text",
    "qwen3_vl_text",
    "smollm3",
)
# Their attention picks among blocks of tokens, which would straddle two examples, so only the head is tutti's.
PADDED = ("qwen4_exp_text", "qwen4_moe_text", "qwen4_text")
# Multimodal models that hand text to their text model as it is.
WRAPPERS: tuple[str, ...] = (
    "gemma3",
    "gemma4",
    "mistral3",
    "qwen3_5",
    "qwen3_5_moe",
    "qwen4",
    "qwen4_exp",
    "qwen4_moe",
)
WRAPPERS += ("idefics3", "qwen3_vl", "qwen3_vl_moe", "smolvlm")
INEXACT_OPTIONS = (
    "attn_logit_softcapping",
    "use_bidirectional_attention",
    "reorder_and_upcast_attn",
    "add_cross_attention",
)
# The class of a model type's MLP, where that computes down_proj(act_fn(gate_proj(x)) * up_proj(x)).
GATED_MLPS = {
    "gemma": "GemmaMLP",
    "gemma3_text": "Gemma3MLP",
    "gemma4_text": "Gemma4TextMLP",
    "granite": "GraniteMLP",
    "llama": "LlamaMLP",
    "ministral3": "Ministral3MLP",
    "mistral": "MistralMLP",
    "olmo2": "Olmo2MLP",
    "qwen2": "Qwen2MLP",
    "qwen3": "Qwen3MLP",
    "qwen3_5_text": "Qwen3_5MLP",
    "qwen3_vl_text": "Qwen3VLTextMLP",
    "smollm3": "SmolLM3MLP",
}


def is_known(model_type: str, text_type: str, option: Callable[[str], object]) -> bool:
    """`option` looks a name up in the text model's config. Attention that is bidirectional only in images is causal."""
    inexact = any(option(name) not in (None, False, 0, "vision") for name in INEXACT_OPTIONS)
    return text_type in UNPADDED + PADDED and model_type in (text_type, *WRAPPERS) and not inexact
