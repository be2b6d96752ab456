"""Greedy decoding of many prompts at once. An answer does not depend on its neighbours, but for rounding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

from tutti_trainer.model import architectures

# What a batch may hold, as its rows times its longest prompt and answer.
_CPU_TOKENS, _GPU_TOKENS = 1 << 14, 1 << 17
_CPU_ROWS, _GPU_ROWS = 128, 512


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
        self._tokens, self._rows = (_GPU_TOKENS, _GPU_ROWS) if on_gpu else (_CPU_TOKENS, _CPU_ROWS)

    def answers(self, prompts: list[list[int]], limit: int) -> Iterator[tuple[int, Answer]]:
        """Yields each prompt's number and its answer, as it is finished."""
        # The longest go first, so that a lack of memory shows at once.
        waiting = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))
        while waiting:
            size = max(1, min(self._rows, self._tokens // (len(prompts[waiting[0]]) + limit))) if self.is_batched else 1
            batch, done = waiting[:size], set()
            decode = self._batch if self.is_batched else self._one
            try:
                for place, tokens in decode([prompts[number] for number in batch], limit):
                    done.add(batch[place])
                    yield batch[place], self._answer(tokens)
            except torch.OutOfMemoryError:
                if len(batch) == 1 or not self._retries:
                    raise
                self._rows = len(batch) // 2
            waiting = [number for number in batch if number not in done] + waiting[size:]

    def _answer(self, tokens: list[int]) -> Answer:
        stopped = tokens[-1] in self._stops
        # Other special tokens stay: they mark thoughts and tool calls.
        text = self._tokenizer.decode(tokens[: len(tokens) - stopped], clean_up_tokenization_spaces=False)
        return Answer(text.strip(), stopped)

    @torch.no_grad()
    def _one(self, prompts: list[list[int]], limit: int) -> Iterator[tuple[int, list[int]]]:
        """For a model whose cache and padding are not known to be the usual ones."""
        ids = torch.tensor(prompts, device=self._device)
        # A fresh config, so that the base model's penalties do not bend a taught answer.
        self._model.generation_config = GenerationConfig(
            max_new_tokens=min(limit, self._positions - ids.shape[1]),
            eos_token_id=self._stops,
            pad_token_id=self._stops[0],
            do_sample=False,
        )
        yield 0, self._model.generate(input_ids=ids, attention_mask=torch.ones_like(ids))[0, ids.shape[1] :].tolist()

    @torch.no_grad()
    def _batch(self, prompts: list[list[int]], limit: int) -> Iterator[tuple[int, list[int]]]:
        shared = _shared_start(prompts) if self._shares else 0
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
        active, written = list(range(len(prompts))), [list[int]() for _ in prompts]
        while True:
            output = self._call(
                input_ids=ids,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            ids, cache, going_on = output.logits[:, -1].argmax(-1, keepdim=True), output.cache, []
            for place, (number, token) in enumerate(zip(active, ids[:, 0].tolist(), strict=True)):
                written[number].append(token)
                if token in self._stops or len(written[number]) >= min(limit, self._positions - len(prompts[number])):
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
