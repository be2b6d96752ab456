"""A small hybrid and a small mixture of experts, with random weights and the usual model's tokenizer."""

from pathlib import Path
from typing import Any

import torch
import transformers

import workload

_COMMON = {
    "hidden_size": 512,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
_HYBRID = {
    "model_type": "qwen3_5_text",
    "intermediate_size": 1792,
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "rope_parameters": {"rope_theta": 1e6, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]},
}
_EXPERTS = {"model_type": "qwen3_moe", "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
# Each model's config, and what its recipe changes. peft refuses dropout beside adapters on experts.
FAMILIES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "hybrid": (_COMMON | _HYBRID, {}),
    "experts": (_COMMON | _EXPERTS, {"lora_dropout": 0, "router_aux_loss_coef": 0.001}),
}


def write(folder: Path, settings: dict[str, Any]) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.MODEL)
    ids = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**settings, **ids)).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)
