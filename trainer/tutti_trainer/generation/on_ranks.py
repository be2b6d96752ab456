"""Generates with the model that is being trained, each rank its share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch

from tutti_trainer.data.images.processor import Processor
from tutti_trainer.generation.decoding import Pick
from tutti_trainer.generation.lockstep import Lockstep
from tutti_trainer.kernels.scorer import Scorer
from tutti_trainer.model import architectures
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.parallel.strategies import Single
from tutti_trainer.parallel.world import World
from tutti_trainer.runtime.coordination.store import RankView
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.errors import ExplainedError, StoppedError, is_out_of_memory

# A note for the restart: the most prompts to decode at once.
_ROW_LIMIT = "decoded-rows-"


def can_generate_sharded(config: Any, processor: Processor | None) -> bool:
    """`processor` is for data that has images."""
    return architectures.is_unpadded(config) and (processor is None or processor.family.unpadded)


@contextmanager
def generating(scorer: Scorer) -> Iterator[Any]:
    """The model with an attention that keeps a cache."""
    model = scorer.model.eval()
    text_model = architectures.text_model(model)
    attention, flat = text_model.config._attn_implementation, scorer.choice.flat
    if flat:
        text_model.set_attn_implementation("sdpa" if text_model._supports_sdpa else "eager")
    try:
        with scorer.autocast() if scorer.choice.on_gpu else nullcontext():
            yield model
    finally:
        if flat:
            text_model.set_attn_implementation(attention)


class GenerationError(ExplainedError):
    """Every rank raises this together."""


class Generator:
    """`stop_requests` grows when this rank is asked to stop, and then all raise StoppedError."""

    def __init__(
        self, scorer: Scorer, strategy: Single, stops: list[int], world: World, stop_requests: list[int]
    ) -> None:
        self._scorer, self._strategy = scorer, strategy
        self.stops, self.world, self.stop_requests = stops, world, stop_requests
        self._view, self._stoppable = RankView(), True
        self._lockstep = Lockstep(scorer.model, strategy, world, lambda: self._stoppable and bool(stop_requests))
        self.decoder = self._lockstep.decoder(stops, graphs=scorer.choice.decoding_graphs)
        if tower := scorer.tower:
            self.decoder.runner.tower = lambda: tower
        self.decoder.rows = min([self.decoder.rows, *world.gather(self._view.recall(_ROW_LIMIT))[0]])

    def write(
        self, prompts: list[list[int]], limit: int, pick: Pick | None = None, *, stoppable: bool = True
    ) -> list[list[int]]:
        """The tokens that follow each prompt. Neighbours go to one rank, so that equal prompts are read once."""
        world = self.world
        start, end = (len(prompts) * rank // world.size for rank in (world.rank, world.rank + 1))
        own_pick: Pick | None = (lambda logits, own, at: pick(logits, [start + n for n in own], at)) if pick else None
        written = dict[int, list[int]]()

        def decode() -> None:
            for number, tokens in self.decoder.tokens(prompts[start:end], limit, own_pick):
                heartbeat.beat(steady=False)
                written[start + number] = tokens

        hint = "" if pick else "Remove tutti.metrics, and use `tutti eval` afterwards."
        self.run(decode, end - start, stoppable=stoppable, remedy=hint)
        return [tokens for share in world.gather(written) for _, tokens in sorted(share.items())]

    def run(self, decode: Callable[[], None], rows: int, *, stoppable: bool = True, remedy: str = "") -> None:
        """Each rank uses the decoder for its own `rows`. A failure for which there is a `remedy` gets no restart."""
        world, strategy, self._stoppable = self.world, self._strategy, stoppable
        stopping, problem = False, ""
        with generating(self._scorer), nullcontext() if strategy.lockstep else keepalive_barrier(world):
            try:
                decode()
                self._lockstep.wait_for_the_others()
            except StoppedError:
                stopping = True
            except Exception as error:
                if strategy.lockstep:
                    raise self._explained(error, rows) from error
                problem = f"generating failed with {type(error).__name__}: {error}"
        strategy.rest()
        stops, problems = zip(*world.gather((stopping, problem)), strict=True)
        if any(stops):
            raise StoppedError
        if any(problems):
            raise GenerationError("Exception", max(problems), remedy, permanent=bool(remedy))

    @cached_property
    def rounds_finely(self) -> bool:
        """Whether a row's neighbours change only the last bits of its logits. They may tip a router's choice."""
        model = self._scorer.model
        with self._scorer.autocast():
            in_float32 = all(compute_dtype(weight) == torch.float32 for weight in model.parameters())
        return in_float32 and not architectures.expert_count(model.config)

    def _explained(self, error: Exception, prompts: int) -> Exception:
        if not is_out_of_memory(error):
            return error
        rows = min(self.decoder.rows, prompts)
        self._view.remember(_ROW_LIMIT, max(1, rows // 2))
        return ExplainedError("OutOfMemory", f"out of memory while generating for {rows} prompts", permanent=rows < 2)
