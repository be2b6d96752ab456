"""A draw that rounding cannot change, so that a run's tokens do not depend on how long its tools take.

Timing decides which rows share a batch, and that changes the last bits of their logits. Here each token runs a race
with a random time of its own. Only a close finish could go another way, and that one is run again on the logits that
the row has when it is read alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tutti_trainer.spec.config import Sampling

# Logits in float32 differ between batches by far less than this.
MARGIN = 2e-3

Narrow = Callable[[torch.Tensor, Sampling], torch.Tensor]


def times(seeds: list[list[int]], vocabulary: int) -> torch.Tensor:
    """The token with the most chance for its time is a sample."""
    drawn = [np.random.default_rng(seed).standard_exponential(vocabulary, dtype=np.float32) for seed in seeds]
    return torch.from_numpy(np.stack(drawn)).clamp_(min=1e-12)


def race(chances: torch.Tensor, times: torch.Tensor, settings: Sampling, narrowed: Narrow) -> list[int | None]:
    """Each row's token, or None where rounding might have a say in it."""
    margin = MARGIN / settings.temperature
    possible = certain = chances
    if settings.top_k or settings.top_p < 1 or settings.min_p:
        slack = margin * (settings.top_p < 1)
        wide = narrowed(chances, replace(settings, top_p=settings.top_p + slack, min_p=settings.min_p * (1 - margin)))
        tight = narrowed(chances, replace(settings, top_p=settings.top_p - slack, min_p=settings.min_p * (1 + margin)))
        least_kept = wide.masked_fill(wide == 0, 1).amin(1, keepdim=True)
        possible = chances * (chances >= least_kept * (1 - margin))
        certain = tight * (chances > (chances - tight).amax(1, keepdim=True) * (1 + margin))
    speeds, tokens = (possible / times).topk(2)
    is_sure = (speeds[:, 0] > speeds[:, 1] * (1 + margin)) & (certain.gather(1, tokens[:, :1])[:, 0] > 0)
    return [token if sure else None for token, sure in zip(tokens[:, 0].tolist(), is_sure.tolist(), strict=True)]
