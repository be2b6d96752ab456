"""Restates a config as its makers wrote it. llama.cpp's converter does not know transformers' later names."""

from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]


def _granite_hybrid(text: Settings) -> None:
    names = {"full_attention": "attention", "linear_attention": "mamba"}
    text["layer_types"] = [names.get(kind, kind) for kind in text.get("layer_types") or ()]


def _nemotron_h(text: Settings) -> None:
    letters = {"linear_attention": "M", "mamba": "M", "full_attention": "*", "attention": "*", "moe": "E", "mlp": "-"}
    pattern = text.get("hybrid_override_pattern") or "".join(letters[kind] for kind in text["layers_block_type"])
    text.update(hybrid_override_pattern=pattern, num_hidden_layers=len(pattern))
    text.setdefault("rms_norm_eps", text["layer_norm_epsilon"])
    if "E" not in pattern:
        # transformers gives these defaults, which the converter takes as signs of experts.
        for name in ("num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"):
            text.pop(name, None)


def _gemma4(text: Settings) -> None:
    global_layer: Settings = next(iter((text.get("per_layer_config") or {}).values()), {})
    text.setdefault("global_head_dim", global_layer.get("head_dim", text["head_dim"]))
    text.setdefault("num_global_key_value_heads", global_layer.get("num_key_value_heads"))


def _gpt2(text: Settings) -> None:
    text.setdefault("n_ctx", text["n_positions"])


_BY_TYPE: dict[str, Callable[[Settings], None]] = {
    "gpt2": _gpt2,
    "granitemoehybrid": _granite_hybrid,
    "nemotron_h": _nemotron_h,
    "gemma4_text": _gemma4,
}


def of_images(settings: Settings, model: Settings) -> Settings:
    """An image processor's. llama.cpp cuts SmolVLM's images into tiles, besides the whole, unless they have no size."""
    if tokens := model.get("mm_tokens_per_image"):
        # Gemma 3's converter would assume 256.
        settings = settings | {"image_seq_length": tokens}
    is_whole = settings.get("do_image_splitting") is False and "max_image_size" in settings
    return settings | {"size": {"longest_edge": 0}} if is_whole else settings


def restate(settings: Settings) -> None:
    text = settings.get("text_config") or settings
    rope = text.get("rope_parameters") or {}
    # Some converters look for these outside rope_parameters, and otherwise take a default.
    for name in rope.keys() & {"partial_rotary_factor", "rope_theta", "original_max_position_embeddings"}:
        text[name] = rope[name]
    if settings.get("model_type") in ("idefics3", "smolvlm") and text.get("model_type") == "llama":
        # The converter finds the text model by this name, which transformers does not write.
        text["architectures"] = text.get("architectures") or ["VLlama3ForCausalLM"]
    if change := _BY_TYPE.get(text.get("model_type", "")):
        change(text)
