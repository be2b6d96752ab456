"""Causal attention over all of a flat batch's examples in one CUDA kernel."""

import functools
import itertools
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from tutti_trainer.protocol import events

_verified: set[int] = set()


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    lengths: list[int],
    scale: float | None,
    window: int | None,
) -> torch.Tensor:
    """Takes (1, heads, tokens, width), and gives (1, tokens, heads, width) in bfloat16."""
    from torch.nn.attention.varlen import varlen_attn

    q, k, v = (states[0].transpose(0, 1).bfloat16() for states in (query, key, value))
    starts, longest = _starts(tuple(lengths), query.device), max(lengths)
    reach = (window - 1 if window else -1, 0)
    attended = varlen_attn(q, k, v, starts, starts, longest, longest, scale=scale, window_size=reach, enable_gqa=True)
    assert isinstance(attended, torch.Tensor)
    return attended[None]


@functools.lru_cache(1)
def _starts(lengths: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)


def is_verified(width: int) -> bool:
    return width in _verified


def verify(config: Any, device: torch.device) -> None:
    """The kernel depends on the GPU and on PyTorch's release, so it must first agree with plain attention."""
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    lengths, window, generator = [5, 9], 4, torch.Generator().manual_seed(0)
    states = [torch.randn(1, heads, sum(lengths), width, generator=generator) for heads in (4, 2, 2)]
    q, k, v = (state.bfloat16().float().to(device).requires_grad_() for state in states)
    mask = torch.block_diag(*(torch.ones(n, n).tril().triu(1 - window) for n in lengths)).bool().to(device)
    try:
        with torch.enable_grad():
            plain = scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2).float()
            fused = attend(q, k, v, lengths, None, window).float()
            results = ([out, *torch.autograd.grad(out.square().sum(), (q, k, v))] for out in (fused, plain))
            torch.testing.assert_close(*results, atol=0.15, rtol=0.05)
    except (AssertionError, ImportError, RuntimeError, TypeError, ValueError) as error:
        events.notice(f"attention runs one example at a time, which is slower: {str(error).partition(chr(10))[0]}")
    else:
        _verified.add(width)
