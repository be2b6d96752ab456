"""Cuts this rank's share of a step into micro-batches, and cuts them smaller after memory has run out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tutti_trainer.data.plan import Group, Limits, deal, divided, members
from tutti_trainer.model import base
from tutti_trainer.objectives.objective import Work
from tutti_trainer.parallel.world import World
from tutti_trainer.planning import budget
from tutti_trainer.planning.budget import UNLIMITED, Budget
from tutti_trainer.runtime.coordination.store import RankView
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.config import Kernels, Train
from tutti_trainer.spec.errors import ExplainedError, is_out_of_memory
from tutti_trainer.training import memory
from tutti_trainer.training.prepared_model import PreparedModel

# Notes for the restart: the most tokens in a micro-batch, and the most without recomputation.
_TOKEN_LIMIT, _KEPT_LIMIT = "token-limit-", "kept-limit-"


class MicroBatches:
    """`longest` is the tokens of the longest row, and `step_tokens` those of a rank in a usual step."""

    def __init__(
        self,
        train: Train,
        kernels: Kernels,
        prepared: PreparedModel,
        optimizer: torch.optim.Optimizer,
        world: World,
        *,
        packing: bool,
        max_length: int,
        longest: int,
        step_tokens: int,
    ) -> None:
        self._prepared, self._mesh, self._shrinks = prepared, world.mesh, train.shrink_on_oom
        self._packing, self._max_length, self._world = packing, max_length, world
        self._on_gpu, self._view, asked = prepared.scorer.choice.on_gpu, RankView(), train.recompute
        if self._on_gpu:
            events.phase("Sizing micro-batches")
            costs, room = memory.measure(prepared, optimizer, world, longest, kernels.max_gpu_memory)
            sharded, context = prepared.strategy.lockstep, world.mesh.context
            chosen = budget.choose(costs, room, step_tokens, checkpointing=asked, sharded=sharded, context=context)
        else:
            chosen = budget.on_cpu(checkpointing=asked)
        tokens, kept = (
            min(world.gather(self._view.recall(note))[0], default=UNLIMITED) for note in (_TOKEN_LIMIT, _KEPT_LIMIT)
        )
        if tokens < UNLIMITED:
            events.notice(f"after running out of memory, micro-batches hold up to {tokens} tokens")
        self.budget = Budget(min(tokens, kernels.micro_batch_tokens or chosen.tokens), min(kept, chosen.kept))
        self.recomputes = max(longest, min(step_tokens, self.budget.tokens)) > self.budget.kept
        self._layers = base.recomputable_layers(prepared.model)
        if self.recomputes and not self._layers:
            events.notice(f"{type(prepared.model).__name__} does not support gradient checkpointing, so it is off")
            self.recomputes = False
        elif self.recomputes and self._on_gpu:
            past = f" past {self.budget.kept} tokens" if self.budget.kept > 1 else ""
            events.notice(f"activations are recomputed{past}, as they would not fit in memory")
        if graphs := prepared.scorer.graphs:
            # Steps vary in size, and a pass without a graph must still fit beside the graphs' own memory.
            largest = min(self.budget.kept, max(longest, min(self.budget.tokens, 2 * step_tokens)))
            graphs.allow(room - largest * costs.kept, costs.kept)

    def cut(self, work: Work, batch_size: int) -> list[list[Group]]:
        store, groups = work.store, work.groups
        heartbeat.expect_row(int(store.lengths[members(groups)].max(initial=0)))
        if work.divisible and groups:
            share = -(-int(store.lengths[members(groups)].sum()) // self._mesh.data_size)
            groups = divided(groups, store.lengths, min(share, self.budget.tokens))
        padded = not self._prepared.scorer.choice.flat
        if self._on_gpu:
            limits = Limits(UNLIMITED, self.budget.tokens, padded, even=True)
        else:
            # With packing, the batch size counts packs, so it limits tokens and not examples.
            rows = UNLIMITED if self._packing else batch_size
            limits = Limits(rows, min(batch_size * self._max_length, self.budget.tokens), padded)
        ranks = deal(groups, store.lengths, self._mesh.data_size, limits)
        mine = ranks[self._mesh.data_rank]
        # A rank that skipped a collective would deadlock the others.
        needed = max(map(len, ranks)) if self._prepared.strategy.lockstep else 1
        return mine + [[] for _ in range(max(1, needed) - len(mine))]

    @contextmanager
    def fitting(self, work: Work, groups: list[Group]) -> Iterator[None]:
        """For one micro-batch's passes. Carrying on after a failure would leave the other ranks in a collective."""
        lengths = work.store.lengths[members(groups)]
        tokens = int(lengths.sum() if self._prepared.scorer.choice.flat else len(lengths) * lengths.max(initial=0))
        recomputing = tokens > self.budget.kept
        if self._mesh.experts > 1:
            # Recomputing repeats the experts' exchanges, so all ranks do it or none.
            recomputing = bool(self._world.sum([recomputing])[0])
        for layer in self._layers:
            layer.gradient_checkpointing = recomputing
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            can_recompute = (
                self._on_gpu and bool(self._layers) and self._prepared.criterion.training and not recomputing
            )
            can_split = len(lengths if work.divisible else groups) > 1
            retry = self._shrinks and (can_split or can_recompute)
            if retry:
                self._view.remember(_TOKEN_LIMIT if can_split else _KEPT_LIMIT, tokens // 2)
            kind = "GPU" if isinstance(error, torch.OutOfMemoryError) else "host"
            message = f"out of {kind} memory in a micro-batch of {len(lengths)} rows and {tokens} tokens"
            raise ExplainedError("OutOfMemory", message, permanent=not retry) from error
