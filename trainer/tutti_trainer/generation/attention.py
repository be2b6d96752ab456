"""Attention that writes to the cache and reads from it: for a step of all rows, and for prompts laid end to end."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tutti_trainer.generation.cache import Cache
from tutti_trainer.kernels.batch import send
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.spec.context_length import UNLIMITED

NAME = "tutti_cached"
# Keys, values, and which of them each query sees, or None for all up to its own.
Visible = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]


class Pass:
    """One forward pass's dealings with the cache. It is no dataclass, because FSDP would copy one for each layer."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        # By window, what the latest layer with keys of its own has seen. Gemma 4's last layers see the same.
        self.latest: dict[int, Visible] = {}

    def by_row(self, states: torch.Tensor) -> torch.Tensor:
        """From the model's layout to (rows, heads, tokens, width)."""
        return states

    def by_token(self, attended: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """From (rows, tokens, heads, width) to the model's layout, whose ids have `shape`."""
        return attended

    def store(self, layer: torch.Tensor, new: torch.Tensor, window: int) -> Visible:
        """Writes the keys and values `new`, which are (rows, 2, heads, tokens, width), into the cache's `layer`."""
        raise NotImplementedError


class Step(Pass):
    """A token for each of the first rows. All follows from `positions` on the device, as a graph needs."""

    def __init__(self, cache: Cache, positions: torch.Tensor, length: int) -> None:
        """No position reaches `length`."""
        super().__init__(cache)
        self._positions, self._length = positions, length
        self._plans: dict[tuple[int, torch.device], tuple[torch.Tensor, ...]] = {}

    def store(self, layer: torch.Tensor, new: torch.Tensor, window: int) -> Visible:
        length = min(self._length, window)
        if (window, new.device) not in self._plans:
            positions = self._positions.to(new.device)
            unwritten = torch.arange(length, device=new.device) > positions[:, None, None, None]
            mask = new.new_zeros(unwritten.shape).masked_fill_(unwritten, -torch.inf)
            self._plans[window, new.device] = torch.arange(len(new), device=new.device), positions % window, mask
        rows, cells, mask = self._plans[window, new.device]
        layer[rows, :, :, cells] = new[:, :, :, 0]
        keys, values = layer[: len(new), :, :, :length].unbind(1)
        return keys, values, mask


class Reading(Pass):
    """Several tokens for each of some neighbouring rows. Only attention sees the rows padded to one length."""

    def __init__(self, cache: Cache, rows: slice, counts: list[int], offsets: list[int], device: torch.device) -> None:
        """A row has `counts` tokens, which begin at its `offsets` among the model's flattened ids."""
        super().__init__(cache)
        self._rows, self._starts, self._counts = rows, np.array(cache.lengths[rows]), np.array(counts)
        self._columns = np.arange(max(counts))
        # Padding repeats a row's last token.
        self._own_columns = np.minimum(self._columns, self._counts[:, None] - 1)
        sources = (np.array(offsets)[:, None] + self._own_columns).ravel()
        real, places = np.unique(sources, return_index=True)
        back = np.zeros(real[-1] + 1, dtype=np.int64)
        back[real] = places
        self._sources, self._back = send(sources, device), send(back, device)
        self._plans: dict[tuple[int, torch.device], tuple[torch.Tensor, torch.Tensor | None]] = {}
        # In which layers an image's tokens see each other, and there the last place that each token sees.
        self._two_way, self._last_seen = "", self._starts[:, None] + self._own_columns

    def see_both_ways(self, layers: str, spans: list[list[tuple[int, int]]]) -> None:
        """`layers` is as a family's `two_way`. Each row has the start and the end of each of its images."""
        self._two_way = layers if any(spans) else ""
        for last_seen, own in zip(self._last_seen, spans, strict=True):
            for start, end in own:
                last_seen[(start <= last_seen) & (last_seen < end)] = end - 1

    def by_row(self, states: torch.Tensor) -> torch.Tensor:
        taken = states.transpose(1, 2).flatten(0, 1).index_select(0, self._sources.to(states.device))
        return taken.unflatten(0, self._own_columns.shape).transpose(1, 2)

    def by_token(self, attended: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return attended.flatten(0, 1).index_select(0, self._back.to(attended.device)).unflatten(0, shape)

    def store(self, layer: torch.Tensor, new: torch.Tensor, window: int) -> Visible:
        if (window, new.device) not in self._plans:
            self._plans[window, new.device] = self._written(window, new.device), self._seen(window, new.device)
        (rows, columns, cells), seen = self._plans[window, new.device]
        own, past = layer[self._rows], int(self._starts.max())
        # Before the new tokens take the cells of those that leave a window, which the first of them still see.
        keys, values = (torch.cat((own[:, :, :, :past], new), dim=3) if past else new).unbind(1)
        own[rows, :, :, cells] = new[rows, :, :, columns]
        return keys, values, seen

    def _written(self, window: int, device: torch.device) -> torch.Tensor:
        """The row, column and cell of each token that stays in the cache."""
        from_end = self._counts[:, None] - self._columns
        rows, columns = np.nonzero((from_end > 0) & (from_end <= window))
        return send(np.stack((rows, columns, (self._starts[rows] + columns) % window)), device)

    def _seen(self, window: int, device: torch.device) -> torch.Tensor | None:
        starts, cells = self._starts[:, None], np.arange(min(self._starts.max(), window))
        two_way = self._two_way == "all" or (self._two_way == "sliding" and window != UNLIMITED)
        if not len(cells) and len(self._columns) <= window and not two_way:
            return None
        # The latest position in each cell, which is negative for an empty one.
        held = cells + (starts - 1 - cells) // window * window
        keys = send(np.concatenate((held, starts + self._columns), axis=1), device)[:, None, None, :]
        queries = send(starts + self._own_columns, device)[:, None, :, None]
        last_seen = send(self._last_seen, device)[:, None, :, None] if two_way else queries
        return (keys <= last_seen) & (keys > (queries - window).clamp(min=-1))


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    this_pass: Pass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (batch, heads, tokens, width) and gives (batch, tokens, heads, width). `s_aux` are sinks."""
    dtype, window = compute_dtype(value), sliding_window or UNLIMITED
    if not getattr(module, "is_kv_shared_layer", False):
        new = torch.stack([this_pass.by_row(states.to(dtype)) for states in (key, value)], dim=1)
        this_pass.latest[window] = this_pass.store(this_pass.cache.layer(module, window, new), new, window)
    queries, scaling = this_pass.by_row(query.to(dtype)), scaling or query.shape[-1] ** -0.5
    keys, values, seen = (part if part is None else part.to(query.device) for part in this_pass.latest[window])
    assert keys is not None
    assert values is not None
    if s_aux is not None:
        attended = _with_sinks(queries, keys, values, seen, scaling, s_aux)
    elif queries.shape[2] == 1:
        # The heads that share keys pose as so many queries of one head, so each key is read once.
        grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[3])
        attended = functional.scaled_dot_product_attention(grouped, keys, values, seen, scale=scaling)
        attended = attended.reshape(len(queries), 1, queries.shape[1], -1)
    else:
        attended = sdpa_attention_forward(module, queries, keys, values, seen, scaling=scaling)[0]
    return this_pass.by_token(attended, query.shape[0:3:2]), None


def _with_sinks(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, seen: torch.Tensor | None, scaling: float, sinks: torch.Tensor
) -> torch.Tensor:
    """A sink adds to the sum under each softmax. Training's way, one more key, would copy the cache for each token."""
    rows, heads, tokens, width = q.shape
    grouped = (rows, k.shape[1], -1)
    scores = ((q * scaling).reshape(*grouped, width) @ k.mT).view(rows, heads, tokens, -1).float()
    if seen is None:
        seen = scores.new_ones(tokens, tokens, dtype=torch.bool).tril()
    scores = scores.masked_fill_(~seen, -torch.inf) if seen.dtype == torch.bool else scores.add_(seen)
    log_sums = torch.logaddexp(scores.logsumexp(3, keepdim=True), sinks.float()[:, None, None])
    weights = scores.sub_(log_sums).exp_().to(v.dtype)
    return (weights.view(*grouped, k.shape[2]) @ v).view(rows, heads, tokens, -1).transpose(1, 2)


AttentionInterface.register(NAME, _attend)
