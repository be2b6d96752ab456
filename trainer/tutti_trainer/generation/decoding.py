"""Decoding of many prompts at once. An answer does not depend on its neighbours, but for rounding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

from tutti_trainer.data.encode import Tokens
from tutti_trainer.model import architectures
from tutti_trainer.spec.errors import is_out_of_memory

# What a batch may hold, as its rows times its longest prompt and answer.
_CPU_TOKENS, _GPU_TOKENS = 1 << 14, 1 << 17
_CPU_ROWS, _GPU_ROWS = 128, 512

# Chooses a token for each row of logits, given the numbers of those rows' prompts and how many tokens each has written.
Pick = Callable[[torch.Tensor, list[int], int], torch.Tensor]


def _greedy(logits: torch.Tensor, *_: object) -> torch.Tensor:
    return logits.argmax(-1)


@dataclass(frozen=True)
class Answer:
    """`stopped` says that the model ended it, and not the limit."""

    text: str
    stopped: bool


class Decoder:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        stops: list[int],
        device: torch.device,
        call: Callable[..., Any] | None = None,
        *,
        retries: bool = True,
    ) -> None:
        """`call` stands in for the model's forward pass. `retries` halves a batch that runs out of memory."""
        self._model, self._tokenizer, self._stops, self._device = model, tokenizer, stops, device
        self._call, self._retries = call or model, retries
        config = model.config.get_text_config()
        self._positions = getattr(config, "max_position_embeddings", None) or 1 << 30
        self.is_batched = architectures.is_unpadded(model.config)
        # Padding then lies between the shared start and the rest, which a window or a recurrence would count.
        kinds = set(getattr(config, "layer_types", None) or ["full_attention"])
        recurrent = any(hasattr(config, name) for name in ("layers_block_type", "hybrid_override_pattern"))
        self._shares = kinds == {"full_attention"} and not getattr(config, "sliding_window", None) and not recurrent
        on_gpu = device.type == "cuda"
        self._tokens, self.rows = (_GPU_TOKENS, _GPU_ROWS) if on_gpu else (_CPU_TOKENS, _CPU_ROWS)

    def answers(self, prompts: list[list[int]], limit: int) -> Iterator[tuple[int, Answer]]:
        """Yields each prompt's number and its greedy answer, as it is finished."""
        return ((number, self.answer(tokens)) for number, tokens in self.tokens(prompts, limit))

    def tokens(self, prompts: list[list[int]], limit: int, pick: Pick | None = None) -> Iterator[tuple[int, list[int]]]:
        # The longest go first, so that a lack of memory shows at once.
        waiting = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))
        while waiting:
            size = max(1, min(self.rows, self._tokens // (len(prompts[waiting[0]]) + limit))) if self.is_batched else 1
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

    def answer(self, tokens: list[int]) -> Answer:
        stopped = tokens[-1] in self._stops
        # Other special tokens stay: they mark thoughts and tool calls.
        text = self._tokenizer.decode(tokens[: len(tokens) - stopped], clean_up_tokenization_spaces=False)
        return Answer(text.strip(), stopped)

    @torch.no_grad()
    def _one(self, prompts: dict[int, list[int]], limit: int, pick: Pick) -> Iterator[tuple[int, list[int]]]:
        """For a model whose cache and padding are not known to be the usual ones."""
        ((number, prompt),) = prompts.items()
        ids = torch.tensor([prompt], device=self._device)

        def only_the_pick(so_far: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            token = pick(logits, [number], so_far.shape[1] - len(prompt))
            return torch.full_like(logits, -torch.inf).scatter_(1, token[:, None], 0)

        # A fresh config, so that the base model's penalties do not bend a taught answer.
        own = self._model.generation_config
        self._model.generation_config = GenerationConfig(
            max_new_tokens=min(limit, self._positions - ids.shape[1]),
            eos_token_id=self._stops,
            pad_token_id=self._stops[0],
            do_sample=False,
        )
        try:
            written = self._model.generate(ids, attention_mask=torch.ones_like(ids), logits_processor=[only_the_pick])
        finally:
            self._model.generation_config = own
        yield number, written[0, ids.shape[1] :].tolist()

    @torch.no_grad()
    def _batch(self, asked: dict[int, list[int]], limit: int, pick: Pick) -> Iterator[tuple[int, list[int]]]:
        # Equal prompts are read once, and their cache is then copied.
        places: dict[tuple[int, ...], int] = {}
        copies = [places.setdefault(tuple(prompt), len(places)) for prompt in asked.values()]
        prompts = [list(prompt) for prompt in places]
        shared = _shared_start(prompts) if self._shares and len(prompts) > 1 else 0
        longest, cache = max(map(len, prompts)), None
        if shared:
            start = torch.tensor([prompts[0][:shared]], device=self._device)
            cache = self._call(input_ids=start, use_cache=True, logits_to_keep=1).cache
            cache.batch_repeat_interleave(len(prompts))
        gaps = [longest - len(prompt) for prompt in prompts]
        padded = [[prompt[-1]] * gap + prompt[shared:] for prompt, gap in zip(prompts, gaps, strict=True)]
        ids = torch.tensor(padded, device=self._device)
        mask = torch.tensor([[1] * shared + [0] * gap + [1] * (longest - gap - shared) for gap in gaps])
        mask = mask.to(self._device)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, shared:]
        active, written = list(asked), {number: list[int]() for number in asked}
        while True:
            output = self._call(
                input_ids=ids,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            logits, cache, going_on = output.logits[:, -1], output.cache, []
            if len(logits) < len(active):
                rows = torch.tensor(copies, device=self._device)
                cache.reorder_cache(rows)
                logits, mask, positions = logits[rows], mask[rows], positions[rows]
            ids = pick(logits, active, len(written[active[0]]))[:, None]
            for place, (number, token) in enumerate(zip(active, ids[:, 0].tolist(), strict=True)):
                written[number].append(token)
                if token in self._stops or len(written[number]) >= min(limit, self._positions - len(asked[number])):
                    yield number, written[number]
                else:
                    going_on.append(place)
            if not going_on:
                return
            if len(going_on) < len(active):
                kept = torch.tensor(going_on, device=self._device)
                cache.reorder_cache(kept)
                ids, mask, positions = ids[kept], mask[kept], positions[kept]
                active = [active[place] for place in going_on]
            mask, positions = torch.nn.functional.pad(mask, (0, 1), value=1), positions[:, -1:] + 1


def _shared_start(prompts: list[list[int]]) -> int:
    """How many tokens all begin with. Each keeps one of its own, whose output gives its first answer token."""
    first, last, most = min(prompts), max(prompts), min(map(len, prompts)) - 1
    return next((place for place in range(most) if first[place] != last[place]), most)
