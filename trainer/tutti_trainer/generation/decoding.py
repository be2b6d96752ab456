"""Decoding of many prompts at once. An answer does not depend on its neighbours, but for rounding."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images import prompt_tokens
from tutti_trainer.generation import images, unbatched
from tutti_trainer.generation.batch import Batch, can_batch
from tutti_trainer.generation.runner import Runner
from tutti_trainer.model import architectures
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import is_out_of_memory
from tutti_trainer.spec.limits import CPU_DECODED_TOKENS, GPU_DECODED_TOKENS

_CPU_ROWS, _GPU_ROWS = 128, 512
# Reading prompts takes a pass of its own, so a batch waits until this share of its rows is free.
_REFILL_SHARE = 1 / 8

# Chooses a token for each row of logits, given the numbers of those rows' prompts and how many tokens each has written.
Pick = Callable[[torch.Tensor, list[int], list[int]], torch.Tensor]


def _greedy(logits: torch.Tensor, *_: object) -> torch.Tensor:
    return logits.argmax(-1)


class Decoder:
    def __init__(
        self, model: Any, stops: list[int], device: torch.device, runner: Runner | None = None, *, retries: bool = True
    ) -> None:
        """`retries` halves a batch that runs out of memory."""
        self._model, self.stops, self._device = model, stops, device
        self.runner, self.retries = runner or Runner(model, device), retries
        self.positions = longest_context(model.config)
        self._is_batched = architectures.is_unpadded(model.config)
        on_gpu = device.type == "cuda"
        self._tokens, self.rows = (GPU_DECODED_TOKENS, _GPU_ROWS) if on_gpu else (CPU_DECODED_TOKENS, _CPU_ROWS)

    def tokens(self, prompts: list[list[int]], limit: int, pick: Pick | None = None) -> Iterator[tuple[int, list[int]]]:
        """Yields each prompt's number and the tokens of its answer, as it is finished. It is greedy without `pick`."""
        # The longest go first, so that a lack of memory shows early. Equal prompts become neighbours.
        order = sorted(range(len(prompts)), key=lambda number: (-len(prompts[number]), prompts[number]))
        unanswered = {number: prompts[number] for number in order}
        is_batched = self._is_batched and all(images.can_batch_images(own, self.runner.tower) for own in prompts)
        decode = self._in_a_batch if is_batched else self._one_by_one
        while unanswered:
            try:
                for number, tokens in decode(dict(unanswered), limit, pick or _greedy):
                    del unanswered[number]
                    yield number, tokens
            except (RuntimeError, MemoryError) as error:
                rows = min(len(unanswered), self.room(len(next(iter(unanswered.values()), ())) + limit))
                if rows <= 1 or not (self.retries and is_out_of_memory(error)):
                    raise
                self.rows = rows // 2

    def room(self, length: int) -> int:
        """How many rows of this length a batch takes."""
        return max(1, min(self.rows, self._tokens // length)) if can_batch(self._model.config, length) else 1

    @torch.no_grad()
    def mean_log_prob(self, example: Tokens) -> float:
        """Of the tokens that would train."""
        ids, trained = (torch.tensor(part, device=self._device) for part in (example.ids, example.trained))
        inputs = images.whole_inputs(prompt_tokens.of(example.ids, example.images), self.runner.tower, self._device)
        self.runner.before_pass()
        logits = self.runner.call(**inputs, use_cache=False).logits[0, :-1][trained[1:]]
        return -torch.nn.functional.cross_entropy(logits.float(), ids[trained].long()).item()

    def _one_by_one(self, asked: dict[int, list[int]], limit: int, pick: Pick) -> Iterator[tuple[int, list[int]]]:
        for number, prompt in asked.items():
            written: list[int] = []

            def choose(logits: torch.Tensor, number: int = number, written: list[int] = written) -> int:
                written.append(int(pick(logits, [number], [len(written)])))
                return written[-1]

            with self.runner.direct_calls():
                room = min(limit, self.positions - len(prompt))
                unbatched.write(self._model, prompt, room, self.stops, choose, self.runner.tower)
            yield number, written

    @torch.no_grad()
    def _in_a_batch(self, asked: dict[int, list[int]], limit: int, pick: Pick) -> Iterator[tuple[int, list[int]]]:
        """Prompts take the places of answers that have ended."""
        written, waiting = {number: list[int]() for number in asked}, deque(asked)

        def choose(batch: Batch, numbers: list[int]) -> Generator[tuple[int, list[int]], None, list[int]]:
            """Yields the answers that end, and returns the numbers of the batch's rows after that."""
            ended, tokens = [], pick(batch.logits, numbers, [len(written[number]) for number in numbers]).tolist()
            for number, token in zip(numbers, tokens, strict=True):
                written[number].append(token)
                is_full = len(written[number]) >= min(limit, self.positions - len(asked[number]))
                ended.append(token in self.stops or is_full)
                if ended[-1]:
                    yield number, written[number]
            return [numbers[place] for place in batch.drop(ended)]

        batch: Batch
        active: list[int] = []
        while active or waiting:
            room = self.room(max(len(asked[number]) for number in [*active, waiting[0]]) + limit) if waiting else 0
            if waiting and room - len(active) >= _REFILL_SHARE * room:
                numbers = [waiting.popleft() for _ in range(min(room - len(active), len(waiting)))]
                fresh = Batch(self.runner, [asked[number] for number in numbers], limit)
                numbers = yield from choose(fresh, numbers)
                if not active:
                    batch = fresh
                elif numbers:
                    batch.join(fresh)
                active += numbers
                del fresh
            else:
                batch.advance([written[number][-1] for number in active])
                active = yield from choose(batch, active)
