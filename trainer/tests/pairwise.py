"""An objective that is as unlike SFT as preference tuning is: groups, a weight for each token, and metrics."""

import numpy as np
import torch

from tutti_trainer.objectives.objective import Objective, Sums


class Pairs(Objective):
    """Prefers each even row to the one after it."""

    metrics = ("rewards/margins", "rewards/accuracies")

    def groups(self, examples):
        return np.arange(len(examples)) // 2

    def sums(self, log_probs, batch):
        assert set(batch.group_sizes) == {2}
        means = torch.stack([part.mean() for part in log_probs.each.split(batch.trained_counts)])
        margins = means[0::2] - means[1::2]
        metrics = {"rewards/margins": margins.sum(), "rewards/accuracies": (margins > 0).sum()}
        return Sums(-torch.nn.functional.logsigmoid(margins).sum(), metrics)
