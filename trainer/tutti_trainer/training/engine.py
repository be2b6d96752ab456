"""One optimizer step, and one evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from tutti_trainer.coordination import heartbeat
from tutti_trainer.coordination.store import RankView
from tutti_trainer.data.dataset import Split
from tutti_trainer.data.plan import Limits, deal
from tutti_trainer.data.store import Store
from tutti_trainer.distributed.parallel import local
from tutti_trainer.distributed.world import World
from tutti_trainer.model.batch import FILLER, Batch, collate
from tutti_trainer.model.learner import Learner
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import ExplainedError, StoppedError

# Each micro-batch reads all weights again. Beyond this a CPU gains little, and needs more memory.
_CPU_MICRO_BATCH_TOKENS = 1280
_TOKEN_LIMIT = "token-limit-"


@dataclass(frozen=True)
class StepResult:
    loss: float
    grad_norm: float
    tokens: int


class Engine:
    """`stop_requests` grows when this rank is asked to stop. Work that this cuts short raises StoppedError."""

    def __init__(
        self,
        recipe: Recipe,
        learner: Learner,
        optimizer: torch.optim.Optimizer,
        world: World,
        max_length: int,
        stop_requests: list[int],
    ) -> None:
        self._recipe, self._learner, self._optimizer, self._world = recipe, learner, optimizer, world
        self._max_length, self._stop_requests = max_length, stop_requests
        self._parameters = list(learner.trainable().values())
        self._view = RankView()
        self._token_limit = min(world.gather(self._view.recall(_TOKEN_LIMIT))[0], default=1 << 40)
        if self._token_limit < 1 << 40:
            events.notice(f"after running out of memory, micro-batches hold up to {self._token_limit} tokens")
        if world.device.type == "cpu":
            self._token_limit = min(self._token_limit, _CPU_MICRO_BATCH_TOKENS)

    def step(self, number: int, store: Store, examples: list[int]) -> StepResult:
        # Seeding every step makes dropout and noise the same after a resume, with no state to save.
        torch.manual_seed(
            int(np.random.SeedSequence([self._recipe.train.seed, number, self._world.rank]).generate_state(1)[0])
        )
        strategy = self._learner.strategy
        self._learner.objective.train()
        # One denominator for the whole step, whatever the ranks and micro-batches.
        trained = max(1, int(store.trained_counts[examples].sum()))
        total, abandoned = torch.zeros((), device=self._world.device), False
        batches = self._micro_batches(store, examples, self._recipe.train.batch_size)
        for left, members in zip(reversed(range(len(batches))), batches, strict=True):
            abandoned = abandoned or (left < len(batches) - 1 and self._must_stop())
            # Under DDP the others meet this rank only in its last micro-batch, so that one must run, if empty.
            if abandoned and left:
                continue
            with self._fitting(store, members), strategy.micro_batch(last=not left):
                heartbeat.beat(steady=True, step=number, passes_left=2 * left + 2)
                loss = strategy.for_training(self._collate(store, [] if abandoned else members))
                heartbeat.beat(steady=True, passes_left=2 * left + 1)
                # DDP and FSDP average over ranks what must be summed.
                (loss * (self._world.size / trained)).backward()
            total += loss.detach()
        summed = self._sum_unless_abandoned(total, abandoned)
        grad_norm = self._clip()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return StepResult(summed / trained, grad_norm, int(store.lengths[examples].sum()))

    @torch.no_grad()
    def evaluate(self, split: Split) -> float:
        """The mean loss per trained token."""
        self._learner.objective.eval()
        total, abandoned = torch.zeros((), device=self._world.device), False
        batches = self._micro_batches(split.store, split.examples.tolist(), self._recipe.train.eval_batch_size)
        for done, members in enumerate(batches):
            if abandoned := self._must_stop():
                break
            heartbeat.beat(steady=True, passes_left=len(batches) - done)
            with self._fitting(split.store, members):
                total += self._learner.objective(self._collate(split.store, members))
        self._learner.strategy.rest()
        trained = max(1, int(split.store.trained_counts[split.examples].sum()))
        return self._sum_unless_abandoned(total, abandoned) / trained

    def _must_stop(self) -> bool:
        """Ranks in lockstep must agree, and wait for each other anyway."""
        asked = len(self._stop_requests)
        return bool(self._world.sum([asked])[0] if self._learner.strategy.lockstep else asked)

    def _sum_unless_abandoned(self, total: torch.Tensor, abandoned: bool) -> float:
        mine = total.item()
        heartbeat.beat(steady=True)
        summed, abandoning = self._world.sum([mine, abandoned])
        if abandoning:
            self._optimizer.zero_grad()
            raise StoppedError
        return summed

    @contextmanager
    def _fitting(self, store: Store, members: list[int]) -> Iterator[None]:
        """Halves the micro-batch for the restart. Carrying on here would leave the other ranks in a collective."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate" not in str(error):
                raise
            tokens = int(store.lengths[members].sum())
            if retry := self._recipe.train.shrink_on_oom and len(members) > 1:
                self._view.remember(_TOKEN_LIMIT, tokens // 2)
            memory = "GPU" if isinstance(error, torch.OutOfMemoryError) else "host"
            message = f"out of {memory} memory in a micro-batch of {len(members)} rows and {tokens} tokens"
            raise ExplainedError("OutOfMemory", message, permanent=not retry) from error

    def _micro_batches(self, store: Store, examples: list[int], batch_size: int) -> list[list[int]]:
        # With packing, the batch size counts packs, so it limits tokens and not examples.
        rows = len(examples) if self._recipe.data.packing else batch_size
        tokens = min(batch_size * self._max_length, self._token_limit)
        ranks = deal(examples, store.lengths, self._world.size, Limits(rows, tokens, not self._learner.objective.flat))
        mine = ranks[self._world.rank]
        # A rank that skipped a collective would deadlock the others.
        needed = max(map(len, ranks)) if self._learner.strategy.lockstep else 1
        return mine + [[] for _ in range(needed - len(mine))]

    def _collate(self, store: Store, members: list[int]) -> Batch:
        examples = [store[member] for member in members] or [FILLER]
        return collate(examples, self._world.device, padded=not self._learner.objective.flat)

    @torch.no_grad()
    def _clip(self) -> float:
        grads = [local(parameter.grad) for parameter in self._parameters if parameter.grad is not None]
        norms = torch._foreach_norm(grads, 2, dtype=torch.float32)
        norm = self._learner.strategy.norm(torch.stack(norms).norm()).item()
        limit = self._recipe.optimizer.max_grad_norm
        if 0 < limit < norm + 1e-6:
            torch._foreach_mul_(grads, limit / (norm + 1e-6))
        return float(norm)
