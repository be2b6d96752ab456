"""Samples completions. Each has a seed of its own, so it depends on no neighbour and on no rank, but for rounding."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.spec.config import Sampling


class Completion(NamedTuple):
    """`entropy` is the sum over its tokens. One that has `stopped` ends with its stop token."""

    ids: list[int]
    stopped: bool
    entropy: float


class Sampler(Protocol):
    def sample(self, prompts: list[list[int]], seeds: list[list[int]]) -> list[Completion]:
        """One for each prompt, from the weights as they are now. Every rank calls this, and gets all of them."""


class FromTrainedWeights:
    """Decodes with the very model that trains, so there is no copy that could be stale."""

    def __init__(self, generator: Generator, settings: Sampling) -> None:
        self._generator, self._settings = generator, settings

    def sample(self, prompts: list[list[int]], seeds: list[list[int]]) -> list[Completion]:
        settings, world = self._settings, self._generator.world
        uniform = np.stack([np.random.RandomState(seed).random_sample(settings.max_tokens) for seed in seeds])
        draws = torch.tensor(uniform, dtype=torch.float32, device=world.device)
        entropies = torch.zeros_like(draws)

        def pick(logits: torch.Tensor, numbers: list[int], positions: list[int]) -> torch.Tensor:
            logs = (logits.float() / settings.temperature).log_softmax(1)
            chances = logs.exp()
            entropies[numbers, positions] = -(chances * logs).nansum(1)
            return draw(narrowed(chances, settings), draws[numbers, positions])

        written = self._generator.write(prompts, settings.max_tokens, pick)
        own = zip(written, world.sum(entropies.sum(1).tolist()), strict=True)
        return [Completion(ids, ids[-1] in self._generator.stops, entropy) for ids, entropy in own]


def narrowed(chances: torch.Tensor, settings: Sampling) -> torch.Tensor:
    """Sets to 0 what top_k, top_p and min_p rule out, in transformers' order."""
    if settings.top_k:
        chances = chances * (chances >= chances.topk(min(settings.top_k, chances.shape[1])).values[:, -1:])
    if settings.top_p < 1:
        ordered = chances.sort(descending=True).values
        sums = ordered.cumsum(1)
        last = (sums < settings.top_p * sums[:, -1:]).sum(1, keepdim=True)
        chances = chances * (chances >= ordered.gather(1, last))
    if settings.min_p:
        chances = chances * (chances >= settings.min_p * chances.amax(1, keepdim=True))
    return chances


def draw(chances: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
    """The token at which each row's running sum passes its share of the total."""
    sums = chances.cumsum(1)
    # Rounding may have made a share 1, which no sum passes.
    marks = uniform[:, None].clamp(max=1 - 2**-23) * sums[:, -1:]
    return torch.searchsorted(sums, marks, right=True).clamp_(max=chances.shape[1] - 1)[:, 0]
