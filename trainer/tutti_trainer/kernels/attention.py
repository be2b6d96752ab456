"""Attention over examples laid end to end, each seeing only itself, in plain PyTorch."""

from typing import Any

import torch
from torch.nn import functional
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
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width), as transformers asks. `s_aux` are sinks."""
    if spans.source is not None:
        by_token = (states.transpose(1, 2) for states in (query, key, value))
        query, key, value = (take(states, 1, spans.source).transpose(1, 2) for states in by_token)
    outputs = []
    for q, k, v in zip(*(states.split(spans.lengths, dim=2) for states in (query, key, value)), strict=True):
        window = None
        if sliding_window and (length := q.shape[2]) > sliding_window:
            window = q.new_ones(1, 1, length, length, dtype=torch.bool).tril().triu(1 - sliding_window)
        if s_aux is None:
            outputs.append(sdpa_attention_forward(module, q, k, v, window, dropout=dropout, scaling=scaling)[0])
        else:
            outputs.append(_with_sinks(q, k, v, s_aux, window, dropout, scaling))
    attended = torch.cat(outputs, dim=1)
    return attended if spans.kept is None else attended.index_select(1, spans.kept), None


def _with_sinks(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    sinks: torch.Tensor,
    window: torch.Tensor | None,
    dropout: float,
    scaling: float | None,
) -> torch.Tensor:
    """A sink is one more key, with a value of zero and a score that is learned for each head."""
    _, heads, length, _ = q.shape
    seen = q.new_ones(1, 1, length, length, dtype=torch.bool).tril() if window is None else window
    bias = q.new_zeros(seen.shape).masked_fill_(~seen, -torch.inf).expand(1, heads, length, length)
    bias = torch.cat((bias, sinks.to(q.dtype).view(1, heads, 1, 1).expand(1, heads, length, 1)), dim=3)
    k, v = (functional.pad(states, (0, 0, 0, 1)).repeat_interleave(heads // k.shape[1], dim=1) for states in (k, v))
    return functional.scaled_dot_product_attention(q, k, v, bias, dropout, scale=scaling).transpose(1, 2)
