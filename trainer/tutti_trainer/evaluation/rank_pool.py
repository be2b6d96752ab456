"""Shares answering among the ranks of a job. Rank 0 runs the command; the others only do what it hands them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.sources import Access
from tutti_trainer.evaluation import local_ranks
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.images import tower_of
from tutti_trainer.generation.lockstep import Lockstep
from tutti_trainer.model import precision, sharded, tuned
from tutti_trainer.model.tuned_images import processor_of
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events

# Rank 0 saves the answers after each round.
_ROWS_OF_A_RANK = 512


@dataclass(frozen=True)
class Answering:
    limit: int

    def __call__(self, decoder: Decoder, prompts: list[list[int]]) -> Iterator[tuple[int, list[int]]]:
        return decoder.tokens(prompts, self.limit)


@dataclass(frozen=True)
class Preferring:
    """Whether the first of a pair has on average the more likely tokens."""

    def __call__(self, decoder: Decoder, pairs: list[tuple[Tokens, ...]]) -> Iterator[tuple[int, float | None]]:
        for number, pair in enumerate(pairs):
            means = [decoder.mean_log_prob(tokens) for tokens in pair]
            yield number, float(means[0] > means[1]) if means else None


# Yields the number and the result of each item, in any order. It is a dataclass, since functions cannot be sent.
Task = Callable[[Decoder, list[Any]], Iterator[tuple[int, Any]]]
Result = tuple[int, Any]


@dataclass(frozen=True)
class Weights:
    model: tuned.TunedModel
    stops: list[int]


class _Held(NamedTuple):
    weights: Weights
    model: Any
    decoder: Decoder
    # None for a whole model.
    lockstep: Lockstep | None


class RankPool:
    """Each rank holds one model at a time: all of it, or a shard if its card is too small.

    Without a world this process works alone, and starts a rank on each other card only for such a model.
    """

    def __init__(self, world: World | None = None) -> None:
        self._world = world if world and world.size > 1 else None
        self._held: _Held | None = None
        self._local_ranks: local_ranks.Ranks | None = None

    def holds(self, weights: Weights) -> bool:
        return self._held is not None and self._held.weights == weights

    def free(self) -> None:
        self._held = None
        if self._local_ranks:
            self.dismiss()
            self._local_ranks.close()
            self._world = self._local_ranks = None

    def map(self, weights: Weights, task: Task, items: list[Any]) -> Iterator[Result]:
        if not items:
            return
        spread = self._prepare(weights)
        if not self._world:
            yield from task(self._hold(weights, spread=False).decoder, items)
            return
        size = _ROWS_OF_A_RANK * self._world.size
        for start in range(0, len(items), size):
            order = weights, spread, task, items[start : start + size]
            self._world.gather(order)
            yield from ((start + number, result) for number, result in self._round(self._world, *order))

    @contextmanager
    def lend(self, weights: Weights) -> Iterator[tuple[Any, bool]]:
        """Gives the model for calls on this rank alone, and whether it is sharded. Then the others follow each call."""
        if not self._prepare(weights):
            yield self._hold(weights, spread=False).model, False
            return
        assert self._world
        self._world.gather((weights, True, Preferring(), []))
        held = self._hold(weights, spread=True)
        with held.decoder.runner.direct_calls():
            yield held.model, True
        self._round(self._world, weights, True, Preferring(), [])

    def _prepare(self, weights: Weights) -> bool:
        """Returns whether the model is to be sharded, and has ranks for that."""
        if self._held and self.holds(weights):
            return self._held.lockstep is not None
        self.free()
        if (not self._world and local_ranks.cards() < 2) or not sharded.is_needed(weights.model):
            return False
        if not self._world:
            self._local_ranks = local_ranks.Ranks(_serve)
            self._world = self._local_ranks.world
        events.notice(f"the model does not fit one card, so it is sharded over {self._world.size}")
        return True

    def _hold(self, weights: Weights, *, spread: bool) -> _Held:
        if self._held and self.holds(weights):
            return self._held
        self._held = None
        if self._world and spread:
            model, strategy = sharded.load(weights.model, self._world)
            lockstep = Lockstep(model, strategy, self._world)
            self._held = _Held(weights, model, lockstep.decoder(weights.stops), lockstep)
        else:
            model = weights.model.load()
            self._held = _Held(weights, model, Decoder(model, weights.stops, precision.for_answering()[1]), None)
        self._held.decoder.runner.tower = tower_of(model, processor_of(weights.model, Access(files=True)))
        # lm-evaluation-harness stops at these tokens. Without them, a batched answer would run past its end.
        model.generation_config.eos_token_id = weights.stops
        return self._held

    def _round(self, world: World, weights: Weights, spread: bool, task: Task, items: list[Any]) -> list[Result]:
        mine, results = items[world.rank :: world.size], list[Result]()
        if mine or spread:
            held = self._hold(weights, spread=spread)
            results = [(number * world.size + world.rank, result) for number, result in task(held.decoder, mine)]
            if held.lockstep:
                held.lockstep.wait_for_the_others()
        return [result for share in world.gather(results) for result in share]

    def serve(self) -> None:
        """For the other ranks, until rank 0 dismisses them."""
        while self._world and (order := self._world.gather(None)[0]):
            self._round(self._world, *order)

    def dismiss(self) -> None:
        if self._world:
            self._world.gather(None)


def _serve(world: World) -> None:
    RankPool(world).serve()
