"""The configs of published models, or transformers' defaults for a family, with as many layers as a count asks for."""

import itertools
from typing import Any

Config = dict[str, Any]
_COMMON = {"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 1 << 23, "dtype": "bfloat16"}
_UNTIED = _COMMON | {"tie_word_embeddings": False}


def _sizes(kind: str, vocabulary: int, hidden: int, inner: int, layers: int, heads: int, **more: Any) -> Config:
    sizes = {"vocab_size": vocabulary, "hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return _UNTIED | {"model_type": kind, **sizes, "num_attention_heads": heads, **more}


LLAMA_8B = _sizes("llama", 128256, 4096, 14336, 32, 32)
LLAMA_70B = _sizes("llama", 128256, 8192, 28672, 80, 64)
QWEN_06B = _sizes("qwen3", 151936, 1024, 3072, 28, 16, tie_word_embeddings=True)
QWEN_30B = _sizes("qwen3_moe", 151936, 2048, 6144, 48, 32, num_key_value_heads=4, moe_intermediate_size=768)
QWEN_30B |= {"num_experts": 128, "num_experts_per_tok": 8}


def with_layers(config: Config, count: int) -> Config:
    """A pattern of layers repeats."""
    if "text_config" in config:
        return config | {"text_config": with_layers(config["text_config"], count)}
    patterns = config.keys() & {"layer_types", "layers_block_type"}
    repeated = {name: list(itertools.islice(itertools.cycle(config[name]), count)) for name in patterns}
    return config | repeated | ({} if "layers_block_type" in config else {"num_hidden_layers": count})


def _whole(kind: str, text: Config, **tower: Any) -> Config:
    tied = text["tie_word_embeddings"]
    parts = {"text_config": text, "vision_config": tower}
    return {"model_type": kind, "dtype": "bfloat16", "tie_word_embeddings": tied, **parts}


# These have the widths of real models. Their few layers would be lost beside a real vocabulary.
_WORDS = 32768
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 512}
_GEMMA = _WINDOWS | {"head_dim": 256, "num_key_value_heads": 4, "tie_word_embeddings": True}
_DELTA = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 256, "num_key_value_heads": 4}
_DELTA |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16}
_DELTA |= {"linear_num_value_heads": 32}
_SHARED = {"num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 512}
_SHARED |= {"shared_expert_intermediate_size": 512}
_TOWER = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 2, "num_attention_heads": 16}
_QWEN_TOWER = {"hidden_size": 1152, "intermediate_size": 4304, "depth": 2}
_GRANITE = {"layer_types": ["mamba", "attention"], "num_local_experts": 64, "num_experts_per_tok": 6}
_GRANITE |= {"shared_intermediate_size": 1024, "mamba_n_heads": 48, "mamba_d_state": 128, "num_key_value_heads": 4}
_NEMOTRON = {"layers_block_type": ["mamba", "moe", "attention", "mlp"], "mamba_num_heads": 64, "n_routed_experts": 32}
_NEMOTRON |= {"num_experts_per_tok": 6, "moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712}
_GPT2 = {"model_type": "gpt2", "vocab_size": _WORDS, "n_embd": 1600, "n_head": 25, "n_positions": 8192}
FAMILIES: dict[str, Config] = {
    "llama": LLAMA_8B | {"vocab_size": _WORDS},
    "qwen3": QWEN_06B | {"vocab_size": _WORDS},
    "olmo2": _sizes("olmo2", _WORDS, 2048, 8192, 16, 16, num_key_value_heads=16),
    "phi3": _sizes("phi3", _WORDS, 3072, 8192, 32, 24),
    "gpt2": _GPT2 | {"attn_pdrop": 0, "dtype": "bfloat16"},
    "gemma3": _whole("gemma3", _sizes("gemma3_text", _WORDS, 2560, 10240, 34, 8, **_GEMMA), **_TOWER),
    "gemma4": _whole(
        "gemma4",
        _sizes("gemma4_text", _WORDS, 2560, 10240, 42, 8, vocab_size_per_layer_input=_WORDS, **_GEMMA),
        **_TOWER,
    ),
    "mistral3": _whole("mistral3", _sizes("ministral3", _WORDS, 3072, 9216, 26, 32), **_TOWER),
    "qwen3_moe": QWEN_30B | {"vocab_size": _WORDS},
    "gpt_oss": _sizes("gpt_oss", _WORDS, 2880, 2880, 24, 64, head_dim=64, num_local_experts=32, **_WINDOWS),
    "qwen3_5": _whole("qwen3_5", _sizes("qwen3_5_text", _WORDS, 4096, 12288, 32, 16, **_DELTA), **_QWEN_TOWER),
    "qwen3_5_moe": _whole(
        "qwen3_5_moe", _sizes("qwen3_5_moe_text", _WORDS, 2048, 512, 40, 16, **_DELTA, **_SHARED), **_QWEN_TOWER
    ),
    "granitemoehybrid": _sizes("granitemoehybrid", _WORDS, 1536, 512, 40, 12, **_GRANITE),
    "nemotron_h": with_layers(_sizes("nemotron_h", _WORDS, 2688, 12544, 4, 32, **_NEMOTRON), 4),
    "lfm2": _sizes("lfm2", _WORDS, 2048, 12288, 16, 32, head_dim=64, layer_types=["conv", "full_attention"]),
    # These two train with padding.
    "qwen4": _whole(
        "qwen4",
        _sizes(
            "qwen4_text",
            _WORDS,
            2048,
            6144,
            40,
            16,
            **_DELTA | {"layer_types": ["linear_attention", "indexed_attention"]},
        ),
        **_QWEN_TOWER,
    ),
    "mixtral": _sizes("mixtral", _WORDS, 4096, 14336, 32, 32, num_local_experts=8, num_experts_per_tok=2),
}
