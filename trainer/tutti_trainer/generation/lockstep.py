"""Decoding with a model whose weights the ranks gather together, as under FSDP, so that all must make each pass."""

from collections.abc import Callable
from typing import Any

import torch

from tutti_trainer.generation import capacity
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.runner import Runner
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.parallel.strategies import Single
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.errors import StoppedError


class _FittedDecoder(Decoder):
    """It may not run out of memory and try again, so it takes only the rows that fit, given their length."""

    def __init__(self, runner: Runner, stops: list[int], fitting: Callable[[int], int]) -> None:
        super().__init__(runner.model, stops, runner.device, runner, retries=False)
        self._fitting = fitting

    def room(self, length: int) -> int:
        usual = super().room(length)
        return max(1, min(usual, self._fitting(length))) if usual > 1 else usual


class Lockstep:
    """Each rank decodes its own prompts, and then calls `wait_for_the_others`.

    Once `wants_to_stop` holds on any rank, those that still decode raise StoppedError. With a strategy that needs no
    lockstep, each rank goes at its own pace.
    """

    def __init__(
        self, model: Any, strategy: Single, world: World, wants_to_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self._model, self._strategy, self._world, self._wants_to_stop = model, strategy, world, wants_to_stop
        self._capacity: Callable[[int], int] | None = None

    def decoder(self, stops: list[int], *, graphs: bool = True) -> Decoder:
        # A rank that tried a batch again, or recorded a step, would leave the others in a collective.
        alone, device = not self._strategy.lockstep, self._world.device
        runner = Runner(
            self._model, device, self._call, before_pass=self._before_pass, idle=self.idle, replayable=graphs and alone
        )
        return Decoder(self._model, stops, device, runner) if alone else _FittedDecoder(runner, stops, self._fitting)

    def _fitting(self, length: int) -> int:
        """Each rank asks its own card, before a round's first batch. An optimizer may take more between rounds."""
        if self._capacity is None:
            itemsize = compute_dtype(self._model.get_input_embeddings().weight).itemsize
            free = self._world.free_gpu_memory() - self._strategy.passing_bytes()
            self._capacity = capacity.rows_that_fit(self._model.config, itemsize, free)
        return self._capacity(length)

    def _before_pass(self) -> None:
        heartbeat.beat(steady=False)
        stopping = self._wants_to_stop()
        if self._world.sum([1, stopping, 0])[1] if self._strategy.lockstep else stopping:
            raise StoppedError

    def _call(self, **arguments: Any) -> Any:
        return self._strategy.gathered(lambda: self._model(**arguments))

    def idle(self, holds_up: bool) -> bool:
        """For a rank that waits for tools. It joins a pass that others make, and says so, unless it `holds_up` them."""
        if not self._strategy.lockstep:
            self._before_pass()
            return False
        heartbeat.beat(steady=False)
        passes, stopping, _ = (0, 0, 0) if holds_up else self._world.sum([0, self._wants_to_stop(), 1])
        if stopping:
            raise StoppedError
        if passes:
            self._fill_in()
        return bool(passes)

    def wait_for_the_others(self) -> None:
        self._capacity = None
        while self._strategy.lockstep:
            passes, stopping, idling = self._world.sum([0, 0, 0])
            if stopping or not (passes or idling):
                return
            heartbeat.beat(steady=False)
            if passes:
                self._fill_in()

    @torch.no_grad()
    def _fill_in(self) -> None:
        """A pass with a token that nobody reads."""
        self._call(input_ids=torch.zeros((1, 1), dtype=torch.long, device=self._world.device), use_cache=True)
