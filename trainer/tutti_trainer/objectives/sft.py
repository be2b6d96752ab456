"""Supervised fine-tuning: the mean negative log-probability of a step's trained tokens."""

import numpy as np

from tutti_trainer.data.plan import Group, Indexes, members
from tutti_trainer.data.store import Store
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.objective import Sums


class Sft:
    summed = True
    metrics: tuple[str, ...] = ()

    def groups(self, examples: Indexes) -> Indexes:
        return np.arange(len(examples))

    def weight(self, store: Store, groups: list[Group]) -> int:
        return int(store.trained_counts[members(groups)].sum())

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        return Sums(-log_probs.total, {})
