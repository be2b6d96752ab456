"""Expert parallelism: each rank of a group works with some of each layer's experts, on all the group's tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

from tutti_trainer.parallel import strategies
from tutti_trainer.parallel.exchange import exchange
from tutti_trainer.parallel.strategies import local
from tutti_trainer.parallel.world import World
from tutti_trainer.spec.config import Fsdp


@dataclass(frozen=True)
class Route:
    """How rows that are sorted by expert travel. `counts` are of those that arrive, by rank and by expert."""

    group: Any
    sent: list[int]
    received: list[int]
    counts: torch.Tensor

    def ids(self) -> torch.Tensor:
        """The expert of each row that `there` gives."""
        numbers = torch.arange(self.counts.numel(), device=self.counts.device) % self.counts.shape[1]
        if not any(self.received):
            return numbers[:1]
        return numbers.repeat_interleave(self.counts.flatten(), output_size=sum(self.received))

    def there(self, rows: torch.Tensor) -> torch.Tensor:
        """A rank that receives nothing works on a row of zeros, so that it runs the same passes as the others."""
        arrived = exchange(rows, self.sent, self.received, self.group)
        return arrived if any(self.received) else functional.pad(arrived, (0, 0, 0, 1))

    def back(self, rows: torch.Tensor) -> torch.Tensor:
        return exchange(rows if any(self.received) else rows[:0], self.received, self.sent, self.group)


class Spread:
    """Where the experts' weights are. Every rank must make this, and call its methods in the same order.

    A weight is dealt by rows to `holders` neighbouring ranks, just as FSDP would deal it, so that checkpoints and the
    optimizer know only one kind of shard. Without FSDP the holders are the group, and a rank's shard is its experts.
    With FSDP there may be more, and a rank fetches its experts from them for each product.
    """

    def __init__(self, world: World, fsdp: Fsdp | None) -> None:
        self.degree, self._world = world.mesh.experts, world
        self.holders = math.lcm(self.degree, strategies.shard_count(world, fsdp) if fsdp else 1)
        self._group, self.holding = world.neighbours(self.degree), world.neighbours(self.holders)
        self._home = torch.device("cpu") if fsdp and fsdp.offload else world.device
        self._mesh = strategies.device_mesh(world, self.holders, self._home)
        self.weights: list[nn.Parameter] = []

    def shard(self, module: nn.Module) -> None:
        """Replaces the module's own weights."""
        from torch.distributed.tensor import DTensor, Replicate, Shard

        placements = [*[Replicate()] * (self._mesh.ndim - 1), Shard(0)]
        for name, whole in list(module.named_parameters(recurse=False)):
            held = self._held(len(whole), self._world.rank)
            part = whole.detach()[held.start : held.stop].to(self._home, copy=True)
            shards = DTensor.from_local(part, self._mesh, placements, shape=whole.shape, stride=whole.stride())
            self.weights.append(nn.Parameter(shards, whole.requires_grad))
            setattr(module, name, self.weights[-1])

    def _held(self, rows: int, rank: int) -> range:
        each = -(-rows // self.holders)
        return range(rows)[rank % self.holders * each :][:each]

    def _worked(self, rows: int, rank: int) -> range:
        each = rows // self.degree
        return range(rows)[rank % self.degree * each :][:each]

    def copies(self, weight: torch.Tensor, dtype: torch.dtype) -> bool:
        """Whether `own` gives anything but the shard itself."""
        return self.holders > self.degree or self._home != self._world.device or weight.dtype != dtype

    def own(self, weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """The rows of this rank's experts, of a weight that has them one after another."""
        part, me, rows = local(weight).to(self._world.device, dtype), self._world.rank, len(weight)
        if self.holders == self.degree:
            return part
        held, worked = self._held(rows, me), self._worked(rows, me)
        sent = [_common(held, self._worked(rows, rank)) for rank in range(self.degree)]
        return self._fetch(part, sent, [_common(self._held(rows, rank), worked) for rank in range(self.holders)])

    def own_columns(self, weight: torch.Tensor, dtype: torch.dtype, experts: int) -> torch.Tensor:
        """The columns of this rank's `experts`, of a weight whose columns go to all experts in turn."""
        part = local(weight).to(self._world.device, dtype)
        by_rank = part.unflatten(1, (weight.shape[1] // (self.degree * experts), self.degree, experts)).movedim(2, 0)
        received = [len(self._held(len(weight), rank)) for rank in range(self.holders)]
        return self._fetch(by_rank.flatten(2).flatten(0, 1), [len(part)] * self.degree, received)

    def _fetch(self, rows: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
        """Each group among the holders is sent the same."""
        groups = self.holders // self.degree
        return exchange(rows.expand(groups, *rows.shape).flatten(0, 1), sent * groups, received, self.holding)

    def route(self, picks: torch.Tensor, experts: int) -> Route:
        """For the router's `picks`. A rank has `experts` of its own."""
        picks, each = picks.flatten(), [1] * self.degree
        leaving = picks.new_zeros(self.degree * experts).scatter_add_(0, picks, torch.ones_like(picks))
        arriving = exchange(leaving.view(self.degree, experts), each, each, self._group)
        return Route(self._group, *self._on_host(leaving.view_as(arriving), arriving), arriving)

    def _on_host(self, leaving: torch.Tensor, arriving: torch.Tensor) -> tuple[list[int], list[int]]:
        """The rows that go to each rank, and those that come from each. Here a layer waits for the device."""
        sent, received = torch.stack((leaving, arriving)).sum(2).tolist()
        return sent, received


def _common(one: range, other: range) -> int:
    return max(0, min(one.stop, other.stop) - max(one.start, other.start))


class ExpertParallel(strategies.Single):
    """`dense` is the strategy for all other weights."""

    lockstep = True

    def __init__(self, dense: strategies.Single, spread: Spread, world: World) -> None:
        kind = dense.name if dense.lockstep else strategies.Replicated.name
        self.name, self.for_training = f"{kind} with expert parallelism", dense.for_training
        self._dense, self._spread, self._world = dense, spread, world
        self._weights = set(spread.weights)
        self._copies = world.counterparts(spread.holders) if spread.holders < world.size else None

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        with self._dense.micro_batch(last=last):
            yield
        # The holders have summed over their ranks' tokens. Like DDP and FSDP, this leaves the average over all ranks.
        if last and (grads := strategies.gradients(self._spread.weights)):
            for reduction in [dist.all_reduce(g, group=self._copies, async_op=True) for g in grads if self._copies]:
                reduction.wait()
            torch._foreach_div_(grads, self._world.size)

    def norm(self, parameters: Sequence[nn.Parameter]) -> torch.Tensor:
        dense = self._dense.norm([parameter for parameter in parameters if parameter not in self._weights])
        own = strategies.norm_over(self._spread.holding, self._spread.weights, self._world.device)
        return torch.hypot(dense.to(own.device), own)

    def gathered(self, work: Callable[[], Any]) -> Any:
        return self._dense.gathered(work)

    def rest(self) -> None:
        self._dense.rest()

    def passing_bytes(self) -> int:
        """One matrix's experts in bf16 and their gradient, each with the buffer that it is sent from."""
        fetched = [8 * w.numel() // self._spread.degree for w in self._weights if self._spread.copies(w, w.dtype)]
        return self._dense.passing_bytes() + max(fetched, default=0)
