"""Attention over examples laid end to end, each seeing only itself, in plain PyTorch."""

from typing import Any

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tutti_trainer.kernels.batch import Spans, take


def per_example(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    spans: Spans,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width), as transformers asks."""
    if spans.source is not None:
        by_token = (states.transpose(1, 2) for states in (query, key, value))
        query, key, value = (take(states, 1, spans.source).transpose(1, 2) for states in by_token)
    outputs = []
    for q, k, v in zip(*(states.split(spans.lengths, dim=2) for states in (query, key, value)), strict=True):
        window = None
        if sliding_window and (length := q.shape[2]) > sliding_window:
            window = q.new_ones(1, 1, length, length, dtype=torch.bool).tril().triu(1 - sliding_window)
        outputs.append(sdpa_attention_forward(module, q, k, v, window, dropout=dropout, scaling=scaling)[0])
    attended = torch.cat(outputs, dim=1)
    return attended if spans.kept is None else attended.index_select(1, spans.kept), None
