"""Decoding of many prompts at once. An answer does not depend on its neighbours, but for rounding."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.generation import unbatched
from tutti_trainer.generation.batch import Batch, can_batch
from tutti_trainer.model import architectures
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import is_out_of_memory
from tutti_trainer.spec.limits import CPU_DECODED_TOKENS, GPU_DECODED_TOKENS

_CPU_ROWS, _GPU_ROWS = 128, 512

# Chooses a token for each row of logits, given the numbers of those rows' prompts and how many tokens each has written.
Pick = Callable[[torch.Tensor, list[int], int], torch.Tensor]


def _greedy(logits: torch.Tensor, *_: object) -> torch.Tensor:
    return logits.argmax(-1)


class Decoder:
    def __init__(
        self,
        model: Any,
        stops: list[int],
        device: torch.device,
        call: Callable[..., Any] | None = None,
        *,
        retries: bool = True,
    ) -> None:
        """`call` stands in for the model's forward pass. `retries` halves a batch that runs out of memory."""
        self._model, self._stops, self._device = model, stops, device
        self._call, self._retries = call or model, retries
        self.positions = longest_context(model.config)
        self.is_batched = architectures.is_unpadded(model.config)
        on_gpu = device.type == "cuda"
        self._tokens, self.rows = (GPU_DECODED_TOKENS, _GPU_ROWS) if on_gpu else (CPU_DECODED_TOKENS, _CPU_ROWS)

    def tokens(self, prompts: list[list[int]], limit: int, pick: Pick | None = None) -> Iterator[tuple[int, list[int]]]:
        """Yields each prompt's number and the tokens of its answer, as it is finished. It is greedy without `pick`."""
        # The longest go first, so that a lack of memory shows at once.
        waiting = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))
        while waiting:
            longest = len(prompts[waiting[0]]) + limit
            size = max(1, min(self.rows, self._tokens // longest)) if can_batch(self._model.config, longest) else 1
            batch, done = waiting[:size], set()
            decode = self._batch if self.is_batched else self._one
            try:
                for number, tokens in decode({number: prompts[number] for number in batch}, limit, pick or _greedy):
                    done.add(number)
                    yield number, tokens
            except (RuntimeError, MemoryError) as error:
                if len(batch) == 1 or not (self._retries and is_out_of_memory(error)):
                    raise
                self.rows = len(batch) // 2
            waiting = [number for number in batch if number not in done] + waiting[size:]

    @torch.no_grad()
    def mean_log_prob(self, example: Tokens) -> float:
        """Of the tokens that would train."""
        ids, trained = (torch.tensor(part, device=self._device) for part in (example.ids, example.trained))
        logits = self._call(input_ids=ids[None].long(), use_cache=False).logits[0, :-1][trained[1:]]
        return -torch.nn.functional.cross_entropy(logits.float(), ids[trained].long()).item()

    def _one(self, prompts: dict[int, list[int]], limit: int, pick: Pick) -> Iterator[tuple[int, list[int]]]:
        ((number, prompt),) = prompts.items()
        written: list[int] = []

        def choose(logits: torch.Tensor) -> int:
            written.append(int(pick(logits, [number], len(written))))
            return written[-1]

        unbatched.write(self._model, prompt, min(limit, self.positions - len(prompt)), self._stops, choose)
        yield number, written

    @torch.no_grad()
    def _batch(self, asked: dict[int, list[int]], limit: int, pick: Pick) -> Iterator[tuple[int, list[int]]]:
        batch = Batch(self._call, self._model.config, self._device, list(asked.values()))
        active, written = list(asked), {number: list[int]() for number in asked}
        while True:
            tokens, going_on = pick(batch.logits, active, len(written[active[0]])).tolist(), []
            for place, (number, token) in enumerate(zip(active, tokens, strict=True)):
                written[number].append(token)
                if token in self._stops or len(written[number]) >= min(limit, self.positions - len(asked[number])):
                    yield number, written[number]
                else:
                    going_on.append(place)
            if not going_on:
                return
            if len(going_on) < len(active):
                batch.keep(going_on)
                active = [active[place] for place in going_on]
            batch.advance([tokens[place] for place in going_on])
