"""One optimizer step, and one evaluation."""

from dataclasses import dataclass

import numpy as np
import torch

from tutti_trainer.config import Recipe
from tutti_trainer.data.dataset import Split
from tutti_trainer.data.plan import Limits, deal
from tutti_trainer.data.store import Store
from tutti_trainer.model.batch import FILLER, Batch, collate
from tutti_trainer.model.learner import Learner
from tutti_trainer.model.parallel import local
from tutti_trainer.world import World

# A CPU is no faster with more tokens at once, and needs more memory.
_CPU_MICRO_BATCH_TOKENS = 768


@dataclass(frozen=True)
class StepResult:
    loss: float
    grad_norm: float
    tokens: int


class Engine:
    def __init__(
        self, recipe: Recipe, learner: Learner, optimizer: torch.optim.Optimizer, world: World, max_length: int
    ) -> None:
        self._recipe, self._learner, self._optimizer, self._world = recipe, learner, optimizer, world
        self._max_length = max_length
        self._parameters = list(learner.trainable().values())

    def step(self, number: int, store: Store, examples: list[int]) -> StepResult:
        # Seeding every step makes dropout and noise the same after a resume, with no state to save.
        torch.manual_seed(
            int(np.random.SeedSequence([self._recipe.train.seed, number, self._world.rank]).generate_state(1)[0])
        )
        strategy = self._learner.strategy
        self._learner.objective.train()
        # One denominator for the whole step, whatever the ranks and micro-batches.
        trained = max(1, int(store.trained_counts[examples].sum()))
        total = torch.zeros((), device=self._world.device)
        batches = self._micro_batches(store, examples, self._recipe.train.batch_size)
        for count, members in enumerate(batches, 1):
            with strategy.micro_batch(last=count == len(batches)):
                loss = strategy.for_training(self._collate(store, members))
                # DDP and FSDP average over ranks what must be summed.
                (loss * (self._world.size / trained)).backward()
            total += loss.detach()
        grad_norm = self._clip()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return StepResult(self._world.sum([total.item()])[0] / trained, grad_norm, int(store.lengths[examples].sum()))

    @torch.no_grad()
    def evaluate(self, split: Split) -> float:
        """The mean loss per trained token."""
        self._learner.objective.eval()
        total = torch.zeros((), device=self._world.device)
        for members in self._micro_batches(split.store, split.examples.tolist(), self._recipe.train.eval_batch_size):
            total += self._learner.objective(self._collate(split.store, members))
        self._learner.strategy.rest()
        return self._world.sum([total.item()])[0] / max(1, int(split.store.trained_counts[split.examples].sum()))

    def _micro_batches(self, store: Store, examples: list[int], batch_size: int) -> list[list[int]]:
        # With packing, the batch size counts packs, so it limits tokens and not examples.
        rows = len(examples) if self._recipe.data.packing else batch_size
        tokens = batch_size * self._max_length
        if self._world.device.type == "cpu":
            tokens = min(tokens, _CPU_MICRO_BATCH_TOKENS)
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
