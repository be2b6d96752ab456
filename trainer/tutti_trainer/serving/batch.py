"""Answers that are written together, a token at a time, and that join and leave between any two tokens.

transformers' own continuous batching has no recurrent layers, and no way for a grammar to choose a request's tokens.
Here its ordinary cache holds the rows, aligned at their ends, with padding before the shorter ones.
"""

from typing import Any

import torch
from torch.nn.functional import pad

from tutti_trainer.serving.sampling import Row

# A short row costs as much attention as the longest beside it, so this bounds the padding that a batch may have.
_MOST_PADDING = 1 << 13
# A prompt is read in pieces of this length, which bounds the memory of its attention.
_PROMPT_PIECE = 2048


class Batch:
    """It starts with one row, whose prompt it reads."""

    def __init__(self, model: Any, row: Row) -> None:
        self._model, self.rows = model, [row]
        self._cache: Any = None
        prompt = torch.tensor([row.prompt], device=model.device)
        for start in range(0, len(row.prompt), _PROMPT_PIECE):
            end = min(start + _PROMPT_PIECE, len(row.prompt))
            self._mask = torch.ones_like(prompt[:, :end])
            logits = self._forward(prompt[:, start:end], torch.arange(start, end, device=model.device)[None])
        row.choose(logits[0])

    def _forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        output = self._model(
            input_ids=ids,
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def step(self) -> None:
        if not self._drop_ended():
            return
        ids = torch.tensor([row.tokens[-1:] for row in self.rows], device=self._mask.device)
        positions = self._mask.sum(1, keepdim=True)
        self._mask = pad(self._mask, (0, 1), value=1)
        for row, logits in zip(self.rows, self._forward(ids, positions), strict=True):
            row.choose(logits)

    def _drop_ended(self) -> bool:
        """Returns whether any row goes on."""
        kept = [place for place, row in enumerate(self.rows) if not row.has_ended]
        if kept and len(kept) < len(self.rows):
            places = torch.tensor(kept, device=self._mask.device)
            self._cache.reorder_cache(places)
            self._mask = self._mask[places]
            self._set_length(int(self._mask.sum(1).max()))
        self.rows = [self.rows[place] for place in kept]
        return bool(kept)

    def takes(self, other: "Batch") -> bool:
        cells = max(self._mask.shape[1], other._mask.shape[1]) * (len(self.rows) + len(other.rows))
        padding = cells - int(self._mask.sum() + other._mask.sum())
        return self.rows[0].adapter == other.rows[0].adapter and padding <= _MOST_PADDING

    def join(self, other: "Batch") -> None:
        length = max(self._mask.shape[1], other._mask.shape[1])
        self._set_length(length)
        other._set_length(length)
        for mine, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            if _has_keys(mine):
                mine.keys, mine.values = torch.cat([mine.keys, theirs.keys]), torch.cat([mine.values, theirs.values])
            for name in ("conv_states", "recurrent_states"):
                states = getattr(mine, name, {})
                for number in [number for number, state in states.items() if state is not None]:
                    states[number] = torch.cat([states[number], getattr(theirs, name)[number]])
        self._mask, self.rows = torch.cat([self._mask, other._mask]), self.rows + other.rows

    def _set_length(self, length: int) -> None:
        """Adds or removes padding at the start. A negative amount of padding cuts."""
        if length == self._mask.shape[1]:
            return
        self._mask = pad(self._mask, (length - self._mask.shape[1], 0))
        for layer in self._cache.layers:
            if hasattr(layer, "cumulative_length_linear"):
                layer.cumulative_length_linear.fill_(length)
            if not _has_keys(layer):
                continue
            kept = length
            if layer.is_sliding:
                layer.cumulative_length, kept = length, min(length, layer.sliding_window - 1)
            amounts = (0, 0, kept - layer.keys.shape[-2], 0)
            layer.keys, layer.values = pad(layer.keys, amounts), pad(layer.values, amounts)


def _has_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None and layer.keys.numel() > 0
