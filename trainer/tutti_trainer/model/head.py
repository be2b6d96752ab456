"""The output head and its cross-entropy, a chunk at a time, so that full logits never exist."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tutti_trainer.model.precision import compute_dtype

_CHUNK_LOGITS = {"cpu": 1 << 23, "cuda": 1 << 27}
_CACHED_LOGITS = 1 << 20


def summed_loss(head: nn.Module, hidden: torch.Tensor, targets: torch.Tensor, vocabulary: int) -> torch.Tensor:
    loss: torch.Tensor
    rows, training = max(1, _CHUNK_LOGITS[hidden.device.type] // vocabulary), torch.is_grad_enabled()
    if type(head) is nn.Linear and head.bias is None:
        if hidden.is_cpu and not head.weight.requires_grad and compute_dtype(head.weight) == torch.float32:
            loss = _FrozenLoss.apply(hidden, head.weight, targets, training)
        else:
            loss = _LinearLoss.apply(hidden, head.weight, targets, rows, training)
        return loss

    # An adapted or quantised head is a black box: recompute each chunk in the backward pass.
    def chunk_loss(states: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(head(states).float(), wanted, reduction="sum")

    chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
    return torch.stack([checkpoint(chunk_loss, *chunk, use_reentrant=False) for chunk in chunks]).sum()


class _LinearLoss(torch.autograd.Function):
    """Takes the gradient while a chunk's logits are at hand, which saves computing them twice."""

    @staticmethod
    def forward(
        ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, rows: int, training: bool
    ) -> torch.Tensor:
        dtype = compute_dtype(weight)
        grad_hidden = torch.empty_like(hidden) if training else None
        grad_weight = torch.zeros_like(weight, dtype=torch.float32) if training and weight.requires_grad else None
        total = hidden.new_zeros((), dtype=torch.float32)
        matrix = weight.to(dtype)
        for start in range(0, len(hidden), rows):
            states, wanted = hidden[start : start + rows].to(dtype), targets[start : start + rows, None]
            logits = (states @ matrix.T).float()
            logits -= logits.amax(1, keepdim=True)
            total -= logits.gather(1, wanted).sum()
            sums = logits.exp_().sum(1, keepdim=True)
            total += sums.log().sum()
            if grad_hidden is not None:
                grad = logits.div_(sums).scatter_add_(1, wanted, -torch.ones_like(sums)).to(dtype)
                grad_hidden[start : start + rows] = grad @ matrix
                if grad_weight is not None:
                    grad_weight += grad.T @ states
        ctx.save_for_backward(grad_hidden, grad_weight)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grad_hidden, grad_weight = (None if saved is None else saved * grads[0] for saved in ctx.saved_tensors)
        return grad_hidden, grad_weight, None, None, None


class _FrozenLoss(torch.autograd.Function):
    """Goes through the vocabulary and not the positions, so the matrix is read once and the logits stay in the cache.

    The sums are rescaled whenever a larger logit turns up. A trained head could not do so: its own gradient needs them
    complete.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, training: bool
    ) -> torch.Tensor:
        largest, sums = hidden.new_full((len(hidden), 1), -torch.inf), hidden.new_zeros(len(hidden), 1)
        expected = torch.zeros_like(hidden)
        for words in weight.split(max(1, _CACHED_LOGITS // max(1, len(hidden)))):
            logits = hidden @ words.T
            before, largest = largest, logits.amax(1, keepdim=True).maximum(largest)
            shrink, odds = (before - largest).exp_(), logits.sub_(largest).exp_()
            sums.mul_(shrink).add_(odds.sum(1, keepdim=True))
            if training:
                expected.mul_(shrink).addmm_(odds, words)
        wanted = weight[targets]
        ctx.save_for_backward(expected.div_(sums).sub_(wanted))
        return (largest - (hidden * wanted).sum(1, keepdim=True) + sums.log()).sum()

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return ctx.saved_tensors[0] * grads[0], None, None, None
