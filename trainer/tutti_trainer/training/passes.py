"""Puts a step's examples through the model without a gradient: with its weights of now, or with the reference's.

The reference is a copy of only the weights that train, as they were before the first step, which takes their place
for a pass. So it is right for any adapter, new or tuned, and needs no second model.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.plan import Group, Plan, members
from tutti_trainer.data.store import Examples
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.objectives.objective import Work
from tutti_trainer.parallel.strategies import local
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.errors import StoppedError
from tutti_trainer.training.micro_batches import MicroBatches
from tutti_trainer.training.prepared_model import PreparedModel


def collate(prepared: PreparedModel, store: Examples, groups: list[Group], seed: int = 0) -> Batch:
    batch = prepared.scorer.collate([[store[example] for example in group] for group in groups], seed)
    return replace(batch, examples=members(groups))


def images_in(work: Work, batches: list[list[Group]]) -> Iterator[Image]:
    return (image for groups in batches for example in members(groups) for image in work.store[example].images)


def must_stop(prepared: PreparedModel, world: World, stop_requests: list[int]) -> bool:
    """Ranks in lockstep must agree, and so must those that share a micro-batch. Both wait for each other anyway."""
    asked = len(stop_requests)
    if prepared.strategy.lockstep:
        return bool(world.sum([asked])[0])
    return prepared.scorer.context.any(bool(asked)) if prepared.scorer.context else bool(asked)


class _Unscored:
    """The same examples with no token trained, which spares a pass the output head."""

    def __init__(self, store: Examples) -> None:
        self._store, self.lengths, self.trained_counts = store, store.lengths, np.zeros_like(store.trained_counts)

    def __getitem__(self, index: int) -> Tokens:
        tokens = self._store[index]
        return replace(tokens, trained=np.zeros(len(tokens), np.bool_))


class Passes:
    """An objective's `Policy`. Without a `plan` it is for the held-out rows."""

    def __init__(
        self,
        prepared: PreparedModel,
        micro_batches: MicroBatches,
        world: World,
        stop_requests: list[int],
        batch_size: int,
        plan: Plan | None,
    ) -> None:
        self._prepared, self._micro_batches, self._world = prepared, micro_batches, world
        self._stop_requests, self._batch_size, self._plan = stop_requests, batch_size, plan
        self._totals: dict[int, float] = {}

    def log_probs(self, work: Work, *, reference: bool = False) -> dict[int, NDArray[np.float32]]:
        with self._as_reference() if reference else nullcontext():
            results, abandoned = self._run(work, each_token=True)
        mine = {
            example: values.numpy()
            for batch, each in results
            for example, values in zip(batch.examples, each.cpu().split(batch.trained_counts), strict=False)
        }
        return {example: values for share in self._gather(mine, abandoned) for example, values in share.items()}

    def expert_picks(self, work: Work) -> torch.Tensor | None:
        if self._world.mesh.data_size == 1 and len(self._micro_batches.cut(work, self._batch_size)) == 1:
            return None
        results, abandoned = self._run(replace(work, store=_Unscored(work.store)), routing=True)
        # A rank without examples has run a filler.
        mine = [picks.tolist() for batch, (_, picks) in results if batch.examples]
        everyone = [picks for share in self._gather(mine, abandoned) for picks in share]
        return torch.tensor(everyone, dtype=torch.float64).sum(0).float().to(self._world.device)

    def _run(self, work: Work, **wanted: bool) -> tuple[list[tuple[Batch, torch.Tensor]], bool]:
        """This rank's micro-batches with what the criterion gives for them, and whether it was asked to stop."""
        prepared, abandoned = self._prepared, False
        batches, results = self._micro_batches.cut(work, self._batch_size), []
        if prepared.scorer.tower:
            prepared.scorer.tower.expect(images_in(work, batches))
        prepared.criterion.eval()
        with torch.no_grad():
            for done, groups in enumerate(batches):
                if abandoned := must_stop(prepared, self._world, self._stop_requests):
                    break
                heartbeat.beat(steady=True, passes_left=len(batches) - done)
                with self._micro_batches.fitting(work, groups):
                    batch = collate(prepared, work.store, groups)
                    results.append((batch, prepared.criterion(batch, **wanted)))
            prepared.strategy.rest()
        return results, abandoned

    def _gather(self, mine: Any, abandoned: bool) -> list[Any]:
        shares, abandoning = zip(*self._world.gather((mine, abandoned)), strict=True)
        if any(abandoning):
            raise StoppedError
        return self._world.mesh.by_data_rank(list(shares))

    def reference_totals(self, work: Work) -> dict[int, float]:
        for group in work.groups:
            if group[0] not in self._totals:
                # Rounding depends on the batch, so a resumed run uses the first epoch's batch to get the same bits.
                neighbours = self._plan.first_batch_of(group[0]) if self._plan else work.groups
                each = self.log_probs(replace(work, groups=neighbours), reference=True)
                self._totals |= {example: float(values.sum(dtype=np.float64)) for example, values in each.items()}
        return self._totals

    @contextmanager
    def _as_reference(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, other in self._prepared.reference:
            own = local(parameter.detach())
            held = own.clone()
            own.copy_(other)
            other.copy_(held)
