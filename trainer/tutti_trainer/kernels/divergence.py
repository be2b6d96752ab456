"""How far a student's next-token distributions are from a teacher's, a chunk at a time, so no full logits exist."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tutti_trainer.kernels import token_rows
from tutti_trainer.kernels.head import is_matrix
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.spec.limits import CHUNK_LOGITS

# A chunk has this many tensors of its logits' size at once, where cross-entropy has one.
_TENSORS = 4


@dataclass(frozen=True)
class States:
    """A model's last states at some positions. Their logits are `head(hidden) / divisor`, under a soft `cap` or 0."""

    hidden: torch.Tensor
    head: nn.Module
    divisor: float = 1.0
    cap: float = 0.0

    def logits(self, hidden: torch.Tensor, vocabulary: int) -> torch.Tensor:
        """For some of its states, in float32."""
        logits: torch.Tensor = self.head(hidden)[:, :vocabulary].float()
        logits = logits if self.divisor == 1 else logits / self.divisor
        return self.cap * (logits / self.cap).tanh() if self.cap else logits


class Divergence(NamedTuple):
    """`total` is the sum of `each`, and only it has a gradient. `entropy` is the student's, at each position."""

    total: torch.Tensor
    each: torch.Tensor
    entropy: torch.Tensor


def divergence(student: States, teacher: States, beta: float, vocabulary: int) -> Divergence:
    """The generalised Jensen-Shannon divergence over the first `vocabulary` tokens, since heads may be padded unlike.

    `beta` 0 is KL(teacher || student), and 1 the reverse. Between them, with m = beta teacher + (1 - beta) student, it
    is beta KL(teacher || m) + (1 - beta) KL(student || m).
    """
    rows = max(1, CHUNK_LOGITS[student.hidden.device.type] // (_TENSORS * vocabulary))
    chunks = _Chunks(student, teacher, beta, vocabulary, rows)
    if is_matrix(student.head) and not token_rows.inside(student.head):
        return Divergence(*_Linear.apply(student.hidden, student.head.weight, chunks, torch.is_grad_enabled()))

    # An adapted or quantised head is a black box, so each chunk is computed again in the backward pass.
    def of_chunk(own: torch.Tensor, taught: torch.Tensor) -> Any:
        return _OfLogits.apply(student.logits(own, vocabulary), chunks.taught(taught), beta)

    totals, each, entropy = zip(*(checkpoint(of_chunk, *pair, use_reentrant=False) for pair in chunks), strict=True)
    return Divergence(torch.stack(totals).sum(), torch.cat(each), torch.cat(entropy))


@dataclass(frozen=True)
class _Chunks:
    student: States
    teacher: States
    beta: float
    vocabulary: int
    rows: int

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return zip(self.student.hidden.split(self.rows), self.teacher.hidden.split(self.rows), strict=True)

    @torch.no_grad()
    def taught(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.teacher.logits(hidden, self.vocabulary).log_softmax(1)


def _compare(own: torch.Tensor, taught: torch.Tensor, beta: float) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """From both log-probabilities, which it overwrites, to the divergences, the entropies and the logits' gradient."""
    chances = own.exp()
    entropy = -torch.linalg.vecdot(chances, own)
    if beta == 0:
        gaps = own.neg_().add_(taught)
        return torch.linalg.vecdot(taught.exp_(), gaps), entropy, chances.sub_(taught)
    if beta == 1:
        each = torch.linalg.vecdot(chances, own.sub_(taught))
        return each, entropy, own.sub_(each[:, None]).mul_(chances)
    # Where both chances have vanished, the floor keeps the logarithm finite. Those terms are 0 whatever it is.
    mixed = taught.exp().lerp_(chances, 1 - beta).clamp_(min=torch.finfo(own.dtype).tiny).log_()
    of_student = torch.linalg.vecdot(chances, own.sub_(mixed))
    gaps = mixed.neg_().add_(taught)
    each = beta * torch.linalg.vecdot(taught.exp_(), gaps) + (1 - beta) * of_student
    return each, entropy, own.sub_(of_student[:, None]).mul_(chances).mul_(1 - beta)


def _in_float32(like: torch.Tensor) -> torch.autocast:
    """Autocast would round the sums over the vocabulary."""
    return torch.autocast(like.device.type, enabled=False)


class _OfLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, taught: torch.Tensor, beta: float) -> tuple[torch.Tensor, ...]:
        with _in_float32(logits):
            each, entropy, grad = _compare(logits.log_softmax(1), taught, beta)
        ctx.save_for_backward(grad)
        ctx.mark_non_differentiable(each, entropy)
        return each.sum(), each, entropy

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return ctx.saved_tensors[0] * grads[0], None, None


class _Linear(torch.autograd.Function):
    """Takes gradients while a chunk's logits are at hand, which saves computing both models' logits twice."""

    @staticmethod
    def forward(
        ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, chunks: _Chunks, training: bool
    ) -> tuple[torch.Tensor, ...]:
        matrix, student = weight[: chunks.vocabulary].to(compute_dtype(weight)), chunks.student
        grad_weight = torch.zeros_like(weight, dtype=torch.float32) if training and weight.requires_grad else None
        grads, divergences, entropies = [], [], []
        for own, theirs in chunks:
            states = (own / student.divisor).to(matrix.dtype)
            logits, taught, slope = (states @ matrix.T).float(), chunks.taught(theirs), None
            with _in_float32(logits):
                if student.cap:
                    slope = 1 - logits.div_(student.cap).tanh_().square()
                    logits *= student.cap
                logits = logits.log_softmax(1)
                each, entropy, grad = _compare(logits, taught, chunks.beta)
            divergences.append(each)
            entropies.append(entropy)
            if training:
                grad = (grad if slope is None else grad.mul_(slope)).to(matrix.dtype)
                grads.append((grad @ matrix).to(hidden.dtype) / student.divisor)
                if grad_weight is not None:
                    grad_weight[: chunks.vocabulary] += grad.T @ states
            # Or they would still be held while the next chunk's are made.
            del logits, taught, slope, grad
        each, entropy = torch.cat(divergences), torch.cat(entropies)
        ctx.save_for_backward(torch.cat(grads) if training else None, grad_weight)
        ctx.mark_non_differentiable(each, entropy)
        return each.sum(), each, entropy

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grad_hidden, grad_weight = ctx.saved_tensors
        return grad_hidden * grads[0], None if grad_weight is None else grad_weight.mul_(grads[0]), None, None
