"""Context parallelism in the manner of Ulysses: ranks trade a slice of the tokens for a slice of the heads and back."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from tutti_trainer.parallel.exchange import exchange


@dataclass(frozen=True)
class ContextGroup:
    """The `size` ranks that share their micro-batches, and this one's place among them."""

    group: Any
    rank: int
    size: int

    def slices(self, tokens: int) -> "Slices":
        return Slices(self, [(tokens + self.size - 1 - rank) // self.size for rank in range(self.size)])

    def repeats(self, heads: int, shared: int) -> int:
        """How often to repeat each of `shared` heads, which serve `heads`, so that the two divide alike."""
        served = heads // shared
        return served // math.gcd(served, heads // self.size)

    def any(self, true_here: bool) -> bool:
        dist.all_reduce(count := torch.tensor([int(true_here)]), group=self.group)
        return bool(count)

    def sum(self, *terms: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Each over the ranks. All of them must compute the same loss from the sums."""
        sums: tuple[torch.Tensor, ...] = _Sum.apply(self, *terms)
        return sums


@dataclass(frozen=True)
class Slices:
    """A micro-batch's tokens, dealt to the ranks in runs of `sizes`.

    A model cannot run on no tokens. So a rank whose run is empty works on one that nobody reads.
    """

    ranks: ContextGroup
    sizes: list[int]

    @property
    def size(self) -> int:
        return self.sizes[self.ranks.rank]

    @property
    def start(self) -> int:
        return sum(self.sizes[: self.ranks.rank])

    @property
    def own(self) -> slice:
        return slice(self.start, self.start + self.size) if self.size else slice(0, 1)

    def to_heads(self, states: torch.Tensor) -> torch.Tensor:
        """From (this rank's tokens, all heads, ...) to (all tokens, this rank's heads, ...)."""
        count = self.ranks.size
        by_receiver = (states if self.size else states[:0]).unflatten(1, (count, -1)).transpose(0, 1)
        return exchange(by_receiver.flatten(0, 1), [self.size] * count, self.sizes, self.ranks.group)

    def to_tokens(self, states: torch.Tensor) -> torch.Tensor:
        """The way back."""
        count = self.ranks.size
        by_sender = exchange(states, self.sizes, [self.size] * count, self.ranks.group)
        own = by_sender.unflatten(0, (count, self.size)).transpose(0, 1).flatten(1, 2)
        return own if self.size else own.sum(0, keepdim=True)


class _Sum(torch.autograd.Function):
    """The gradient is a sum over the ranks too. Its terms are equal, so nothing needs sending."""

    @staticmethod
    def forward(ctx: Any, ranks: ContextGroup, *terms: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.size = ranks.size
        # The head has a cheaper backward pass if only its total has a gradient.
        ctx.set_materialize_grads(False)
        joined = torch.cat([term.flatten() for term in terms])
        dist.all_reduce(joined, group=ranks.group)
        sums = joined.split([term.numel() for term in terms])
        return tuple(own.view_as(term).clone() for own, term in zip(sums, terms, strict=True))

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return None, *(None if grad is None else grad * ctx.size for grad in grads)
