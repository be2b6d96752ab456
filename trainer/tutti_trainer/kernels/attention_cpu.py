"""One example's causal attention in float32, through oneDNN's products.

PyTorch's fused kernel calls MKL itself, so replacing operators does not reach it. It also multiplies each query with up
to 511 keys that come after it. Like that kernel, this one keeps no scores for the backward pass.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from tutti_trainer.model import cpu_products
from tutti_trainer.model.cpu_products import ROWS_MULTIPLE

# A block holds this many queries, counting those of all heads that share a key head.
_BLOCK_ROWS = 384
# With fewer multiplications in a key head's product, the calls cost more than they save.
_SMALLEST = 1 << 22


def suits(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> bool:
    if not q.is_cpu or q[0].numel() // k.shape[1] * k.shape[2] < _SMALLEST or q.shape[2] != k.shape[2]:
        return False
    in_float32 = q.dtype == k.dtype == v.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_float32 and cpu_products.use_fastest_library() is not None


def causal(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scaling: float) -> torch.Tensor:
    """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width)."""
    attended: torch.Tensor = _Causal.apply(q, k, v, scaling)
    return attended


def _by_key_head(states: torch.Tensor, key_heads: int) -> torch.Tensor:
    """From (1, heads, tokens, width) to a padded matrix for each key head, with a token's heads in adjacent rows."""
    _, heads, length, width = states.shape
    padded = states.new_zeros(key_heads, length + -length % ROWS_MULTIPLE, heads // key_heads, width)
    padded[:, :length] = states[0].unflatten(0, (key_heads, -1)).transpose(1, 2)
    return padded.flatten(1, 2)


def _by_token(matrices: torch.Tensor, heads: int, length: int) -> torch.Tensor:
    """Back from `_by_key_head`, to (1, tokens, heads, width)."""
    grouped = matrices.unflatten(1, (-1, heads // len(matrices)))[:, :length]
    return grouped.transpose(0, 1).contiguous().view(1, length, heads, -1)


@functools.lru_cache(maxsize=32)
def _future(tokens: int, group: int) -> torch.Tensor:
    return torch.full((tokens, tokens), -torch.inf, dtype=torch.float32).triu_(1).repeat_interleave(group, 0)


def _blocks(queries: torch.Tensor, keys: torch.Tensor) -> Iterator[tuple[int, slice, slice, torch.Tensor]]:
    """Yields a key head, some of its queries' rows, the keys that they see, and their attention weights."""
    length, group = keys.shape[1], queries.shape[1] // keys.shape[1]
    tokens = max(1, _BLOCK_ROWS // group // ROWS_MULTIPLE) * ROWS_MULTIPLE
    # The last block takes a short remainder too.
    for start, end in itertools.pairwise([0, *range(tokens, length - tokens // 2, tokens), length]):
        rows, mask = slice(start * group, end * group), _future(end - start, group)
        for head in range(len(keys)):
            scores = cpu_products.linear(queries[head, rows], keys[head, :end])
            scores[:, start:].add_(mask)
            yield head, rows, slice(end), torch.softmax(scores, 1, out=scores)


class _Causal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scaling: float) -> torch.Tensor:
        queries, keys, values = (_by_key_head(states, k.shape[1]) for states in (q, k, v))
        attended = values.new_empty(*queries.shape[:2], values.shape[2])
        for head, rows, seen, weights in _blocks(queries, keys.mul_(scaling)):
            attended[head, rows] = cpu_products.linear(weights, values[head, seen].T)
        ctx.save_for_backward(queries, keys, values)
        ctx.scaling = scaling
        return _by_token(attended, *q.shape[1:3])

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (queries, keys, values), (_, length, heads, _), linear = ctx.saved_tensors, grads[0].shape, cpu_products.linear
        grad, grad_queries = _by_key_head(grads[0].transpose(1, 2), len(keys)), torch.empty_like(queries)
        # These two are summed transposed, or oneDNN would make a transposed copy of each block's weights.
        grad_keys, grad_values = keys.new_zeros(keys.mT.shape), values.new_zeros(values.mT.shape)
        for head, rows, seen, weights in _blocks(queries, keys):
            own = grad[head, rows]
            grad_values[head, :, seen].add_(linear(own.T, weights.T))
            grad_scores = torch._softmax_backward_data(linear(own, values[head, seen]), weights, 1, weights.dtype)
            grad_queries[head, rows] = linear(grad_scores, keys[head, seen].T)
            grad_keys[head, :, seen].add_(linear(queries[head, rows].T, grad_scores.T))
        return (
            _by_token(grad_queries, heads, length).transpose(1, 2),
            grad_keys.mul_(ctx.scaling).mT[None, :, :length],
            grad_values.mT[None, :, :length],
            None,
        )
