"""What the loop asks of an objective, and the module that joins one to the kernels."""

from typing import NamedTuple, Protocol

import torch
from torch import nn

from tutti_trainer.data.plan import Group, Indexes
from tutti_trainer.data.store import Store
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.kernels.scorer import Scorer


class Sums(NamedTuple):
    """Over a micro-batch. The loop adds them up over the step, and divides them by its weight."""

    loss: torch.Tensor
    metrics: dict[str, torch.Tensor]


class Objective(Protocol):
    # Whether the loss needs only the total of the log-probabilities.
    summed: bool
    # Whether it needs the imbalances of a mixture's routers.
    routers: bool
    # The names of its metrics, which a rank without examples must know too.
    metrics: tuple[str, ...]

    def groups(self, examples: Indexes) -> Indexes:
        """A number for each example. Those with the same one stay together, in order, in one micro-batch."""

    def weight(self, store: Store, groups: list[Group]) -> int:
        """One denominator for a whole step, so that ranks and micro-batches do not change what is learned."""

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums: ...


class Criterion(nn.Module):
    """DDP and FSDP wrap this module, so no part of the loss escapes them."""

    def __init__(self, scorer: Scorer, objective: Objective) -> None:
        super().__init__()
        self.scorer, self._objective = scorer, objective

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The summed loss, and the same with the metrics after it, as one vector without a gradient."""
        log_probs = self.scorer(batch)
        if batch.group_sizes:
            loss, metrics = self._objective.sums(log_probs, batch)
        else:
            # The filler trains no token, so this is a zero through which every gradient is still reduced.
            loss, metrics = log_probs.total, dict.fromkeys(self._objective.metrics, log_probs.total)
        return loss, torch.stack([loss, *(metrics[name] for name in self._objective.metrics)]).detach()
