"""Tiny hybrids, mixtures of experts and multimodal models, stored as their makers publish them."""

import json
from pathlib import Path

import torch
import transformers

import tiny

_IDS = {"vocab_size": tiny.VOCABULARY, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 0}
_TEXT = {**tiny.SIZES, **_IDS, "initializer_range": 0.2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SHARED = {**_EXPERTS, "shared_expert_intermediate_size": 16}
_DELTA = {
    **_TEXT,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]},
}
_INDEXED = {
    **_DELTA,
    "layer_types": ["linear_attention", "indexed_attention"],
    "hc_count": 2,
    "hc_lowrank": 8,
    # With few heads many blocks score 0, and which of them are picked is chance.
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 8,
    "indexer_compress_ratio": 2,
}
_NGRAMS = {"ple_layer_ids": [1], "ple_embed_dim": 16, "heads_per_ngram": 2, "ngram_vocab_size_base": 50}
_NGRAMS |= {"make_ngram_vocab_size_divisible_by": 4, "split_ngram_parts": 4}
_WINDOWS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
_QWEN_TOWER |= {"patch_size": 2, "num_position_embeddings": 4}
_YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 256.0, "original_max_position_embeddings": 8}


def _qwen(text):
    return {"text_config": text, "vision_config": _QWEN_TOWER}


SETTINGS = {
    "qwen3_5": _qwen(_DELTA),
    "qwen3_5_moe": _qwen(_DELTA | _SHARED),
    "qwen3_moe": _TEXT | _EXPERTS | {"norm_topk_prob": True},
    "qwen4": _qwen(_INDEXED),
    "qwen4_moe": _qwen(_INDEXED | _SHARED | _NGRAMS),
    "qwen4_exp": _qwen(_INDEXED | _SHARED | _NGRAMS),
    "gemma3": {
        "text_config": _TEXT | _WINDOWS,
        "vision_config": _TOWER | {"image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": {
            **_TEXT,
            "num_hidden_layers": 4,
            "sliding_window": 6,
            "layer_types": _WINDOWS["layer_types"] * 2,
            "num_kv_shared_layers": 2,
            "global_head_dim": 272,
            "final_logit_softcapping": 3.0,
            "use_bidirectional_attention": "vision",
            "vocab_size_per_layer_input": tiny.VOCABULARY,
            "hidden_size_per_layer_input": 8,
            "pad_token_id": 0,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 16,
        },
        "vision_config": _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
    },
    "gpt_oss": _TEXT | _WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": _YARN},
    "mistral3": {
        "text_config": _TEXT | {"model_type": "ministral3", "rope_parameters": _YARN | {"llama_4_scaling_beta": 0.3}},
        "vision_config": _TOWER | {"model_type": "pixtral", "head_dim": 8, "image_size": 8, "patch_size": 4},
    },
    "granitemoehybrid": {
        **_TEXT,
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 4,
        "shared_intermediate_size": 16,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
        "logits_scaling": 2.0,
        "attention_multiplier": 0.2,
    },
    "lfm2": _TEXT | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "nemotron_h": {
        **{name: value for name, value in _TEXT.items() if name != "num_hidden_layers"},
        "layers_block_type": ["mamba", "moe", "attention", "mlp"],
        "mamba_num_heads": 4,
        "mamba_head_dim": 8,
        "n_groups": 2,
        "ssm_state_size": 8,
        "chunk_size": 8,
        "n_routed_experts": 4,
        "moe_intermediate_size": 16,
        "moe_shared_expert_intermediate_size": 16,
    },
}
MULTIMODAL = [name for name, settings in SETTINGS.items() if "vision_config" in settings]
PROCESSOR = {"image_processor_type": "Any", "size": 8}


def model(folder, family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(SETTINGS[family])))
    # The plain loops that these models are compared with add no load-balancing loss.
    if hasattr(config.get_text_config(), "router_aux_loss_coef"):
        config.get_text_config().router_aux_loss_coef = 0.0
    loader = transformers.AutoModelForImageTextToText if family in MULTIMODAL else transformers.AutoModelForCausalLM
    made = loader.from_config(config)
    with torch.no_grad():
        # Many start at zero or one, where a part that is left out or misplaced would not show.
        for parameter in made.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    made.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    if family in MULTIMODAL:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return str(folder)
