"""An all-to-all through which gradients flow back."""

from typing import Any

import torch
import torch.distributed as dist


def exchange(rows: torch.Tensor, sent: list[int], received: list[int], group: Any) -> torch.Tensor:
    """Sends `sent[r]` of the rows to the group's rank r, and gives those that arrive, in the order of their senders."""
    arrived: torch.Tensor = _Exchange.apply(rows, sent, received, group)
    return arrived


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, sent: list[int], received: list[int], group: Any) -> torch.Tensor:
        ctx.way_back = (received, sent, group)
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group=group)
        return arrived

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return exchange(grads[0], *ctx.way_back), None, None, None
