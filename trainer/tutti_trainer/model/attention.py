"""Attention over examples laid end to end, each seeing only itself."""

from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tutti_trainer.model import varlen
from tutti_trainer.model.openings import Shared

NAME = "tutti_per_example"

# Architectures in which tokens meet only in plain causal attention, and whose logits are the head's output times
# a constant. Each is tested against transformers' own loss.
EXACT = ("gemma", "gemma3_text", "gpt2", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")
_INEXACT_OPTIONS = (
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
    "reorder_and_upcast_attn",
    "add_cross_attention",
)


def is_exact_for(config: Any) -> bool:
    built_in = type(config).__module__.startswith("transformers.")
    return built_in and config.model_type in EXACT and not any(getattr(config, o, None) for o in _INEXACT_OPTIONS)


def _per_example(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    example_lengths: list[int],
    shared: Shared | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    if value.is_cuda and value.dtype == torch.bfloat16 and not dropout and varlen.is_verified(query.shape[-1]):
        return varlen.attend(query, key, value, example_lengths, scaling, sliding_window), None
    if shared:
        by_token = (states.transpose(1, 2) for states in (query, key, value))
        query, key, value = (states.index_select(1, shared.source).transpose(1, 2) for states in by_token)
    outputs = []
    for q, k, v in zip(*(states.split(example_lengths, dim=2) for states in (query, key, value)), strict=True):
        window = None
        if sliding_window and (length := q.shape[2]) > sliding_window:
            window = q.new_ones(1, 1, length, length, dtype=torch.bool).tril().triu(1 - sliding_window)
        outputs.append(sdpa_attention_forward(module, q, k, v, window, dropout=dropout, scaling=scaling)[0])
    attended = torch.cat(outputs, dim=1)
    return attended.index_select(1, shared.kept) if shared else attended, None


AttentionInterface.register(NAME, _per_example)
