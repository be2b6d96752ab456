"""FlashAttention for TRL's padding-free batches, through the copy of that kernel that PyTorch contains.

transformers wants the flash-attn package or a kernel from the Hub, and the machine has neither. Its fallback, a dense
mask over the whole batch, would be unfair to TRL.
"""

import functools
from typing import Any

import torch


@functools.lru_cache(maxsize=1)
def _rows(position_ids: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Where the rows begin and end, and the longest's length. A tensor hashes by identity, so layers share this."""
    positions = position_ids.flatten()
    starts = (positions == 0).nonzero().flatten()
    bounds = torch.nn.functional.pad(starts, (0, 1), value=len(positions))
    return bounds.int(), int(bounds.diff().max())


def flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bounds: torch.Tensor, longest: int, scale: float) -> Any:
    kernel = torch.ops.aten._flash_attention_forward
    return kernel(q, k, v, bounds, bounds, longest, longest, 0.0, True, False, scale=scale)[0]


def _row_by_row(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bounds: torch.Tensor, scale: float) -> torch.Tensor:
    """For the rehearsal: a CPU has no such kernel."""
    sdpa = torch.nn.functional.scaled_dot_product_attention
    attend = functools.partial(sdpa, is_causal=True, scale=scale, enable_gqa=True)
    parts = (tensor.transpose(0, 1).split(bounds.diff().tolist(), dim=1) for tensor in (q, k, v))
    rows = [attend(*row) for row in zip(*parts, strict=True)]
    return torch.cat(rows, dim=1).transpose(0, 1)


def attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    """In the form of transformers' AttentionInterface, for a batch that is one flat row."""
    bounds, longest = _rows(options["position_ids"])
    # squeeze, because the gradient of an index is a copy.
    q, k, v = (tensor.squeeze(0).transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    scale = options["scaling"]
    attended = flash(q, k, v, bounds, longest, scale) if q.is_cuda else _row_by_row(q, k, v, bounds, scale)
    return attended.unsqueeze(0), None
