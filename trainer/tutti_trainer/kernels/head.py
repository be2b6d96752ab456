"""The output head and its log-probabilities, a chunk at a time, so that full logits never exist."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tutti_trainer.kernels import token_rows
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.spec.limits import CHUNK_LOGITS

_CACHED_LOGITS = 1 << 20


class LogProbs(NamedTuple):
    """Of each trained token, and their sum. Both have gradients; a trained head's is cheaper through the sum."""

    each: torch.Tensor
    total: torch.Tensor
    # See routers.routing. It is there if the objective asks.
    routing: torch.Tensor | None = None


class Chunk(NamedTuple):
    """A log-probability is `picked - log_sums`. `grad` is that of its negative with respect to the logits."""

    picked: torch.Tensor
    log_sums: torch.Tensor
    grad: torch.Tensor | None


# Takes logits, which it may overwrite, their targets, the soft cap on them or 0, and whether `grad` is wanted.
CrossEntropy = Callable[[torch.Tensor, torch.Tensor, float, bool], Chunk]


def plain_cross_entropy(logits: torch.Tensor, targets: torch.Tensor, cap: float, gradient: bool) -> Chunk:
    wide, wanted, slope = logits.float(), targets[:, None], None
    if cap:
        slope = 1 - wide.div_(cap).tanh_().square()
        wide *= cap
    wide -= wide.amax(1, keepdim=True)
    picked = wide.gather(1, wanted)
    sums = wide.exp_().sum(1, keepdim=True)
    if not gradient:
        return Chunk(picked, sums.log(), None)
    grad = wide.div_(sums).scatter_add_(1, wanted, -torch.ones_like(sums))
    return Chunk(picked, sums.log(), logits.copy_(grad if slope is None else grad.mul_(slope)))


def is_matrix(layer: nn.Module) -> bool:
    """Whether the layer is a product with its `weight` and no more. Some of that may be the rows of new tokens."""
    if new := token_rows.inside(layer):
        layer = new.base_layer
    return type(layer) is nn.Linear and layer.bias is None


def of_logits(logits: torch.Tensor, targets: torch.Tensor) -> LogProbs:
    logs = functional.log_softmax(logits.float(), dim=1)
    return LogProbs(logs.gather(1, targets[:, None])[:, 0], -functional.nll_loss(logs, targets, reduction="sum"))


@dataclass(frozen=True)
class Head:
    """`summed` says that the objective will use only the total. Were that untrue, it would cost time and no more."""

    vocabulary: int
    cap: float = 0.0
    summed: bool = True
    cross_entropy: CrossEntropy = plain_cross_entropy

    def rows_at_once(self, device: torch.device) -> int:
        return max(1, CHUNK_LOGITS[device.type] // self.vocabulary)

    def log_probs(self, layer: Any, hidden: torch.Tensor, targets: torch.Tensor) -> LogProbs:
        training = torch.is_grad_enabled()
        if not is_matrix(layer):
            return self._recomputed(layer, hidden, targets)
        weight, new = layer.weight, token_rows.inside(layer)
        rows, ids = (new.rows, new.ids) if new and training else (None, None)
        in_float32 = hidden.is_cpu and compute_dtype(weight) == torch.float32
        if in_float32 and self.cross_entropy is plain_cross_entropy and not (weight.requires_grad or self.cap):
            each = _FrozenOnCpu.apply(hidden, weight, targets, training, rows, ids)
            return LogProbs(each, each.sum())
        return LogProbs(*_Linear.apply(hidden, weight, targets, self, training, rows, ids))

    def _recomputed(self, layer: nn.Module, hidden: torch.Tensor, targets: torch.Tensor) -> LogProbs:
        """An adapted or quantised head is a black box, so each chunk is computed again in the backward pass."""

        def of_chunk(states: torch.Tensor, wanted: torch.Tensor) -> LogProbs:
            logits = layer(states)
            return of_logits(self.cap * (logits / self.cap).tanh() if self.cap else logits, wanted)

        rows = self.rows_at_once(hidden.device)
        chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
        parts = [checkpoint(of_chunk, *chunk, use_reentrant=False) for chunk in chunks]
        return LogProbs(torch.cat([part[0] for part in parts]), torch.stack([part[1] for part in parts]).sum())

    def chunks(
        self, hidden: torch.Tensor, matrix: torch.Tensor, targets: torch.Tensor, gradient: bool
    ) -> Iterator[tuple[slice, torch.Tensor, Chunk]]:
        rows = self.rows_at_once(hidden.device)
        # One buffer serves all chunks, or the last would still be held while the next is made.
        buffer = matrix.new_empty(min(rows, len(hidden)), len(matrix))
        for start in range(0, len(hidden), rows):
            part = slice(start, start + rows)
            states = hidden[part].to(matrix.dtype)
            logits = torch.mm(states, matrix.T, out=buffer[: len(states)])
            yield part, states, self.cross_entropy(logits, targets[part], self.cap, gradient)


class _Linear(torch.autograd.Function):
    """Takes gradients while a chunk's logits are at hand, which saves computing them twice.

    A token's gradient for the hidden state can be weighed afterwards. The matrix's is a sum over tokens and cannot,
    so where they get weights of their own the backward pass does compute the logits again. `rows` train in a frozen
    matrix, which has their values at `ids`. Their logits are few, so their gradient is kept for each token.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        targets: torch.Tensor,
        head: Head,
        training: bool,
        rows: torch.Tensor | None,
        ids: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        matrix = weight.to(compute_dtype(weight))
        grad_hidden = torch.empty_like(hidden) if training else None
        grad_weight = None
        if training and weight.requires_grad and head.summed:
            grad_weight = torch.zeros_like(weight, dtype=torch.float32)
        grad_logits = None if ids is None else matrix.new_empty(len(hidden), len(ids))
        each = hidden.new_empty(len(hidden), dtype=torch.float32)
        total = hidden.new_zeros((), dtype=torch.float32)
        for part, states, chunk in head.chunks(hidden, matrix, targets, training):
            each[part] = (chunk.picked - chunk.log_sums)[:, 0]
            total += chunk.picked.sum()
            total -= chunk.log_sums.sum()
            if grad_hidden is not None and chunk.grad is not None:
                grad_hidden[part] = chunk.grad @ matrix
                if grad_weight is not None:
                    grad_weight += chunk.grad.T @ states
                if grad_logits is not None:
                    grad_logits[part] = chunk.grad[:, ids]
        kept = hidden if weight.requires_grad or rows is not None else None
        ctx.save_for_backward(grad_hidden, grad_weight, grad_logits, kept, weight, targets)
        ctx.head, ctx.dtype = head, matrix.dtype
        ctx.set_materialize_grads(False)
        return each, total

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[torch.Tensor | None, ...]:
        grad_hidden, grad_weight, grad_logits, hidden, weight, targets = ctx.saved_tensors
        of_each, of_total = grads
        # The saved gradients are those of the negative log-probabilities.
        factor = -of_total if of_each is None else -(of_each if of_total is None else of_each + of_total)[:, None]
        if of_each is None and grad_weight is not None:
            grad_weight.mul_(factor)
        elif ctx.needs_input_grad[1]:
            grad_weight = torch.zeros_like(weight, dtype=torch.float32)
            factors = factor.expand(len(hidden), 1)
            for part, states, chunk in ctx.head.chunks(hidden, weight.to(ctx.dtype), targets, True):
                grad_weight += chunk.grad.T @ (states * factors[part]).to(ctx.dtype)
        return grad_hidden * factor, grad_weight, None, None, None, _rows_gradient(grad_logits, factor, hidden), None


def _rows_gradient(grad_logits: torch.Tensor | None, factor: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor | None:
    return None if grad_logits is None else (grad_logits.float() * factor).T @ hidden.float()


class _FrozenOnCpu(torch.autograd.Function):
    """Goes through the vocabulary and not the positions, so the matrix is read once and the logits stay in the cache.

    The sums are rescaled whenever a larger logit turns up. A trained head could not do so: its own gradient needs them
    complete.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        targets: torch.Tensor,
        training: bool,
        rows: torch.Tensor | None,
        ids: torch.Tensor | None,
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
        wanted, grad_logits = weight[targets], None
        if ids is not None:
            grad_logits = (hidden @ weight[ids].T - largest).exp_().div_(sums) - (targets[:, None] == ids).float()
        ctx.save_for_backward(expected.div_(sums).sub_(wanted), grad_logits, None if rows is None else hidden)
        return -(largest - (hidden * wanted).sum(1, keepdim=True) + sums.log())[:, 0]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (grad_hidden, grad_logits, hidden), factor = ctx.saved_tensors, -grads[0][:, None]
        return grad_hidden * factor, None, None, None, _rows_gradient(grad_logits, factor, hidden), None
