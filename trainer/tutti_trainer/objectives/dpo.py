"""Direct preference optimisation: raise the chosen answer over the rejected one, each measured from the reference."""

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from tutti_trainer.data.plan import Group, Indexes
from tutti_trainer.data.store import Examples
from tutti_trainer.kernels.batch import Batch, send
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.objectives.objective import Context, Objective, Policy, Sums, Work, column, totals
from tutti_trainer.spec import config

PAIR_METRICS = (
    *("rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies"),
    *("logps/chosen", "logps/rejected"),
)


def pair_metrics(rewards: torch.Tensor, log_probs: torch.Tensor) -> dict[str, torch.Tensor]:
    """Both have a pair's chosen example, and then its rejected one."""
    chosen, rejected = rewards[0::2], rewards[1::2]
    values = (chosen, rejected, chosen - rejected, chosen > rejected, log_probs[0::2], log_probs[1::2])
    return {name: value.sum() for name, value in zip(PAIR_METRICS, values, strict=True)}


class Dpo(Objective):
    uses_reference = True
    metrics = PAIR_METRICS
    headline = "rewards/accuracies"

    def __init__(self, settings: config.Objective) -> None:
        self._settings = settings
        self._types = settings.loss_types or ["sigmoid"]

    @classmethod
    def create(cls, context: Context) -> Objective:
        return cls(context.settings)

    def groups(self, examples: Indexes) -> Indexes:
        return np.arange(len(examples)) // 2

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        work = Work(store, groups, len(groups))
        self._reference = policy.reference_totals(work)
        self._chosen_length = float(np.mean([store.trained_counts[chosen] for chosen, _ in groups]))
        return work

    def sums(self, log_probs: LogProbs, batch: Batch) -> Sums:
        own = totals(log_probs.each, batch)
        gains = own - column(self._reference, batch)
        per_token = gains / send(np.array(batch.trained_counts), gains.device)
        weights = self._settings.loss_weights or [1.0] * len(self._types)
        losses = [
            weight * self._loss(kind, gains, per_token[0::2] - per_token[1::2], own[0::2]).sum()
            for kind, weight in zip(self._types, weights, strict=True)
        ]
        return Sums(torch.stack(losses).sum(), pair_metrics(self._settings.beta * gains, own))

    def _loss(self, kind: str, gains: torch.Tensor, gap_per_token: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        beta, flipped = self._settings.beta, self._settings.label_smoothing
        gap = gains[0::2] - gains[1::2]
        match kind:
            case "sigmoid":
                return -logsigmoid(beta * gap)
            case "sigmoid_norm":
                return -logsigmoid(beta * gap_per_token)
            case "hinge":
                return (1 - beta * gap).relu()
            case "ipo":
                return (gap_per_token - 1 / (2 * beta)).square()
            case "robust":
                return (flipped * logsigmoid(-beta * gap) - (1 - flipped) * logsigmoid(beta * gap)) / (1 - 2 * flipped)
            case "apo_zero":
                return 1 - (beta * gains[0::2]).sigmoid() + (beta * gains[1::2]).sigmoid()
            case "apo_down":
                return (beta * gains[0::2]).sigmoid() + 1 - (beta * gap).sigmoid()
            case "sft":
                # The mean over the whole step's chosen tokens.
                return -chosen / self._chosen_length
        raise ValueError(f"unknown loss type {kind}")
