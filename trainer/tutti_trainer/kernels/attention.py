"""Attention over examples laid end to end, each seeing only itself, in plain PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tutti_trainer.kernels import attention_cpu
from tutti_trainer.kernels.batch import Spans, take

_QUERIES = 1024
# A GPU's kernels take only such heads.
_WIDTH_MULTIPLE = 8
# In PyTorch 2.8, heads that share keys take the kernel that keeps all scores.
_CPU_TAKES_GROUPS = torch.__version__ >= "2.9"
# Takes queries, keys, values, and which keys each query sees, or None for all up to its own.
_Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]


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
    scaling = scaling or query.shape[-1] ** -0.5

    def plain(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, seen: torch.Tensor | None) -> torch.Tensor:
        if seen is None and not dropout and attention_cpu.suits(q, k, v):
            return attention_cpu.causal(q, k, v, scaling)
        if seen is None and q.is_cpu and not _CPU_TAKES_GROUPS:
            k, v = (states.repeat_interleave(q.shape[1] // states.shape[1], dim=1) for states in (k, v))
            attended = functional.scaled_dot_product_attention(q, k, v, None, dropout, is_causal=True, scale=scaling)
            return attended.transpose(1, 2)
        return sdpa_attention_forward(module, q, k, v, seen, dropout=dropout, scaling=scaling)[0]

    attend: _Attend = plain if s_aux is None else partial(_with_sinks, plain, s_aux / scaling)
    outputs, two_way = [], spans.two_way_in(sliding_window)
    examples = zip(*(states.split(spans.lengths, dim=2) for states in (query, key, value)), strict=True)
    for number, (q, k, v) in enumerate(examples):
        if sliding_window and q.shape[2] > sliding_window:
            own = _in_windows(attend, q, k, v, sliding_window)
        else:
            own = [attend(q, k, v, None)]
        outputs += _both_ways(attend, q, k, v, own, two_way[number], sliding_window) if two_way else own
    attended = torch.cat(outputs, dim=1)
    return attended if spans.kept is None else attended.index_select(1, spans.kept), None


def _in_windows(attend: _Attend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int) -> list[torch.Tensor]:
    """A block of queries at a time, with the keys that it sees, so that masks grow only as the length does."""
    outputs = []
    for number, queries in enumerate(q.split(_QUERIES, dim=2)):
        start, count = number * _QUERIES, queries.shape[2]
        before = min(start, window - 1)
        seen = q.new_ones(1, 1, count, before + count, dtype=torch.bool).tril(before).triu(before + 1 - window)
        keys = slice(start - before, start + count)
        outputs.append(attend(queries, k[:, :, keys], v[:, :, keys], seen))
    return outputs


def _both_ways(
    attend: _Attend,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: list[torch.Tensor],
    stretches: list[tuple[int, int]],
    window: int | None,
) -> list[torch.Tensor]:
    """Replaces the `causal` outputs within each stretch, whose tokens also see its later ones."""
    whole, outputs, done = torch.cat(causal, dim=1), [], 0
    for start, end in stretches:
        before = min(start, window - 1) if window else start
        seen = q.new_ones(1, 1, end - start, before + end - start, dtype=torch.bool)
        keys, seen = slice(start - before, end), seen.triu(before + 1 - window) if window else seen
        outputs += [whole[:, done:start], attend(q[:, :, start:end], k[:, :, keys], v[:, :, keys], seen)]
        done = end
    return [*outputs, whole[:, done:]]


def _with_sinks(
    attend: _Attend, sinks: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, seen: torch.Tensor | None
) -> torch.Tensor:
    """A sink is one more key, with a value of zero and a score that is learned for each head.

    The score would need a mask for each head. So each query carries it in a further dimension, which only that key has.
    """
    _, heads, length, width = q.shape
    spare = _WIDTH_MULTIPLE - width % _WIDTH_MULTIPLE
    scores = sinks.to(q.dtype).view(1, heads, 1, 1).expand(1, heads, length, 1)
    q = torch.cat((q, functional.pad(scores, (0, spare - 1))), dim=3)
    k, v = (functional.pad(states, (0, spare, 1, 0)) for states in (k, v))
    k[:, :, 0, width] = 1
    if seen is None:
        # The causal mask needs a query for each key.
        return attend(functional.pad(q, (0, 0, 1, 0)), k, v, None)[:, 1:, :, :width]
    return attend(q, k, v, functional.pad(seen, (1, 0), value=True))[..., :width]
