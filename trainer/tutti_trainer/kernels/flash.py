"""Attention over all of a row's examples in one kernel: the FlashAttention that PyTorch carries.

The operator is called directly, because its public wrapper takes grouped heads only from PyTorch 2.12 on.
"""

from typing import Any

import torch

from tutti_trainer.kernels.attention import per_example
from tutti_trainer.kernels.batch import Spans, take
from tutti_trainer.model.precision import compute_dtype

# Gemma 4's global layers have wider ones.
WIDEST_HEAD = 256


def all_examples(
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
    """The kernel aligns its causal mask at an example's end, so a shared prefix needs keys and no queries."""
    if query.shape[-1] > WIDEST_HEAD:
        options: dict[str, Any] = {"dropout": dropout, "scaling": scaling, "sliding_window": sliding_window}
        return per_example(module, query, key, value, None, spans=spans, **options)
    dtype = compute_dtype(value)
    # Indexing, in place of squeezing, would copy each gradient into a tensor of zeros.
    q, k, v = (states.transpose(1, 2).squeeze(0).to(dtype) for states in (query, key, value))
    if spans.key_source is not None:
        k, v = take(k, 0, spans.key_source), take(v, 0, spans.key_source)
    window = {"window_size_left": sliding_window - 1, "window_size_right": 0} if sliding_window else {}
    bounds = (spans.query_starts, spans.key_starts, spans.longest, spans.longest)
    results = torch.ops.aten._flash_attention_forward(q, k, v, *bounds, dropout, True, False, scale=scaling, **window)
    return results[0].unsqueeze(0), None
