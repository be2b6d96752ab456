"""Samples completions. Each has a seed of its own, so it depends on no neighbour and on no rank, but for rounding."""

from typing import Protocol

import numpy as np
import torch

from tutti_trainer.generation.batch import Batch, can_batch
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.generation.turn_decoding import TurnDecoder, Writing
from tutti_trainer.generation.turns import Completion, Turns
from tutti_trainer.objectives.rollouts import steady_draw
from tutti_trainer.spec.config import Sampling


class Sampler(Protocol):
    def sample(self, prompts: list[list[int]], seeds: list[list[int]]) -> list[Completion]:
        """One for each prompt, from the weights as they are now. Every rank calls this, and gets all of them."""

    def converse(self, turns: Turns) -> None:
        """Answers turns as they come, until they are finished. Every rank calls this with its own, maybe none."""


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
            chances, entropies[numbers, positions] = self._chances(logits)
            return draw(narrowed(chances, settings), draws[numbers, positions])

        written = self._generator.write(prompts, settings.max_tokens, pick)
        own = zip(written, world.sum(entropies.sum(1).tolist()), strict=True)
        return [Completion(ids, ids[-1] in self._generator.stops, entropy) for ids, entropy in own]

    def _chances(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """With each row's entropy."""
        logs = (logits.float() / self._settings.temperature).log_softmax(1)
        chances = logs.exp()
        return chances, -(chances * logs).nansum(1)

    def converse(self, turns: Turns) -> None:
        """On a CPU the tools' timing changes no token: the draws are proof against it, or else turns go in waves."""
        generator, on_cpu = self._generator, self._generator.world.device.type == "cpu"
        steady = on_cpu and generator.rounds_finely

        def choose(logits: torch.Tensor, rows: list[Writing]) -> list[int]:
            (chances, entropies), seeds = self._chances(logits), [[*row.turn.seed, len(row.ids)] for row in rows]
            for row, entropy in zip(rows, entropies.tolist(), strict=True):
                row.entropy += entropy
            if steady:
                return self._steadily(chances, seeds, rows)
            uniform = torch.tensor([np.random.default_rng(seed).random() for seed in seeds], device=chances.device)
            return draw(narrowed(chances, self._settings), uniform).tolist()

        decoder = TurnDecoder(generator.decoder, turns, choose, in_waves=on_cpu and not steady)
        generator.run(decoder.run, turns.rollouts)

    def _steadily(self, chances: torch.Tensor, seeds: list[list[int]], rows: list[Writing]) -> list[int]:
        runner, times = self._generator.decoder.runner, steady_draw.times(seeds, chances.shape[1])

        def alone(place: int) -> int:
            row, own = rows[place], chances[place : place + 1]
            if can_batch(runner.model.config, len(row.turn.tokens) + row.turn.limit):
                own = self._chances(Batch(runner, [row.tokens], 1).logits)[0]
            return int((narrowed(own, self._settings) / times[place]).argmax())

        tokens = steady_draw.race(chances, times, self._settings, narrowed)
        return [alone(place) if token is None else token for place, token in enumerate(tokens)]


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
