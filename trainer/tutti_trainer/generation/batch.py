"""The one batched decoder, under evaluation, rollouts and serving: rows that advance together, a token at a time.

transformers' own continuous batching has no recurrent layers, and no way for a grammar to choose a request's tokens.
"""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from tutti_trainer.data.images.prompt_tokens import images_in
from tutti_trainer.generation import images
from tutti_trainer.generation.attention import Reading, Step
from tutti_trainer.generation.cache import Cache, RecurrentStates
from tutti_trainer.generation.runner import Replay, Runner
from tutti_trainer.kernels.batch import send
from tutti_trainer.model import architectures

# A prompt is read in pieces of this length, which bounds the memory of its attention.
_PROMPT_PIECE = 2048
# The same where each position's logits are kept.
_SCORED_PIECE = 256
# What one pass reads of several prompts, as their number times the longest.
_CPU_PASS, GPU_PASS = 1024, 8192
# A common start gets a pass of its own if that spares so many tokens.
_SHARED_TOKENS = 64
# Recording takes about four steps' time, so a cache must first have served these without a graph.
_STEPS_BEFORE_GRAPH = 4


def can_batch(config: Any, length: int) -> bool:
    """Whether a row that may reach `length` tokens can have neighbours.

    LongRoPE changes the positions of all rows once one of them passes the model's first context.
    """
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    longest = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else math.inf
    return architectures.is_unpadded(config) and length <= longest


def _shared_start(prompts: list[list[int]]) -> int:
    """How many tokens all begin with, and are read once. Each keeps one of its own, which gives its first logits."""
    first, last, most = min(prompts), max(prompts), min(map(len, prompts)) - 1
    shared = next((place for place in range(most) if first[place] != last[place]), most)
    if image := images.image_around(first, shared):
        shared = image.start
    return shared if shared * (len(prompts) - 1) >= _SHARED_TOKENS else 0


class Batch:
    """Reads the prompts. After that, `read` and `advance`, `logits` has a row for each one's next token."""

    def __init__(
        self,
        runner: Runner,
        prompts: list[list[int]],
        limit: int,
        on_prompt_logits: Callable[[torch.Tensor], None] | None = None,
    ) -> None:
        """`limit` is the longest answer to expect.

        `on_prompt_logits` gets the logits of all positions of a lone prompt, some at a time.
        """
        longest = max(map(len, prompts))
        self._runner, self._cache = runner, Cache(longest + limit)
        self._graph = _Graph(self._cache, runner)
        self._cache.reserve(len(prompts), longest)
        self.logits: torch.Tensor
        # Equal prompts are read once, and their cache is then copied.
        places: dict[tuple[int, ...], int] = {}
        copies = [places.setdefault(tuple(prompt), len(places)) for prompt in prompts]
        distinct = list(dict(zip(copies, prompts, strict=True)).values())
        # Recurrent layers skip padding only in a first pass, so after a shared start each row would need its own.
        shared = 0 if runner.recurrent else _shared_start(distinct)
        self._cache.lengths, self._cache.shifts = [0], [0]
        if shared:
            self.read([distinct[0][:shared]], prompts=distinct[:1])
        self.keep([0] * len(distinct))
        self.read([prompt[shared:] for prompt in distinct], on_prompt_logits, distinct)
        self._cache.shifts = [images.shift_after(prompt, runner.tower) for prompt in distinct]
        if len(distinct) < len(prompts):
            self.keep(copies)
            self.logits = self.logits[copies]

    @property
    def lengths(self) -> list[int]:
        return self._cache.lengths

    def read(
        self,
        tokens: list[list[int]],
        on_logits: Callable[[torch.Tensor], None] | None = None,
        prompts: Sequence[list[int]] = (),
    ) -> None:
        """Appends one or more tokens to each row. What the rows already have is not computed again.

        Tokens that stand for images need the whole `prompts` of which they are parts.
        """
        prompts = prompts or [[]] * len(tokens)
        longest = max(length + len(own) for length, own in zip(self.lengths, tokens, strict=True))
        self._cache.reserve(len(tokens), longest)
        piece = _SCORED_PIECE if on_logits else _PROMPT_PIECE
        # LongRoPE would give the first pieces the positions of a short row.
        piece = piece if can_batch(self._runner.model.config, longest) else longest
        unread = list(tokens)
        last_logits: dict[int, torch.Tensor] = {}

        def size(row: int) -> int:
            """An image is read whole, since its tokens may all see each other."""
            start, count = self.lengths[row], min(len(unread[row]), piece)
            image = images.image_around(prompts[row], start + count)
            return image.end - start if image else count

        while any(unread):
            counts = list(map(size, range(len(tokens))))
            rows = self._next_rows(counts)
            pieces = [own[:count] for own, count in zip(unread[rows], counts[rows], strict=True)]
            logits = self._read_pieces(rows, pieces, prompts[rows], all_logits=bool(on_logits))
            if on_logits:
                on_logits(logits)
                logits = logits[-1:]
            last_logits.update(enumerate(logits, rows.start))
            unread[rows] = [own[count:] for own, count in zip(unread[rows], counts[rows], strict=True)]
        logits = torch.stack([last_logits[row] for row in range(len(tokens))])
        self.logits = images.without_image_token(logits, self._runner.model.config)

    def _next_rows(self, counts: list[int]) -> slice:
        """Neighbours whose next `counts` tokens go through one pass."""
        first = next(row for row, count in enumerate(counts) if count)
        most = GPU_PASS if self._runner.device.type == "cuda" else _CPU_PASS

        def kind(row: int) -> int:
            """Recurrent layers take rows that all begin, or that all go on by as many tokens."""
            return counts[row] if self._runner.recurrent and self.lengths[row] else 0

        for row in range(first + 1, len(counts)):
            if not counts[row] or kind(row) != kind(first) or (row + 1 - first) * max(counts[first : row + 1]) > most:
                return slice(first, row)
        return slice(first, len(counts))

    def _read_pieces(
        self, rows: slice, pieces: list[list[int]], prompts: Sequence[list[int]], *, all_logits: bool
    ) -> torch.Tensor:
        runner, cache, device = self._runner, self._cache, self._runner.device
        counts, starts = [len(piece) for piece in pieces], self.lengths[rows]
        # The pieces lie end to end in one row. For recurrent layers each has its own, with padding before it.
        height, widths = (len(pieces), [max(counts)] * len(pieces)) if runner.recurrent else (1, counts)
        ends = list(itertools.accumulate(widths))
        ids, positions, real = inputs = np.zeros((3, ends[-1]), dtype=np.int64)
        for piece, start, shift, end in zip(pieces, starts, cache.shifts[rows], ends, strict=True):
            own = slice(end - len(piece), end)
            ids[own], positions[own], real[own] = piece, np.arange(len(piece)) + start + shift, 1
        if has_images := any(map(images_in, prompts)):
            # The text model gets their features instead.
            ids[ids < 0] = 0
        sent = send(inputs.reshape(3, height, -1), device)
        arguments: dict[str, Any] = {"input_ids": sent[0], "position_ids": sent[1]}
        arguments["logits_to_keep"] = 0 if all_logits else send(np.array(ends[: len(ends) // height]) - 1, device)
        if runner.recurrent:
            config = runner.model.config
            states = cache.lend_states(config, rows) if starts[0] else RecurrentStates(config=config)
            arguments |= {"attention_mask": sent[2], "cache": states}
        offsets = [end - count for end, count in zip(ends, counts, strict=True)]
        reading = Reading(cache, rows, counts, offsets, device)
        runner.before_pass()
        with ExitStack() as stack:
            if has_images:
                shown = images.PassImages(runner.tower(), prompts, (starts, counts, offsets), ids, positions)
                reading.see_both_ways(shown.two_way, shown.spans)
                stack.enter_context(shown.given_to(runner.model, sent[0].shape, device))
            logits = runner.logits(reading, **arguments)
        if runner.recurrent and not starts[0]:
            cache.take_states(states, rows)
        self.lengths[rows] = [start + count for start, count in zip(starts, counts, strict=True)]
        return logits

    def advance(self, tokens: list[int]) -> None:
        """Appends a token to each row."""
        runner, cache, length = self._runner, self._cache, max(self.lengths) + 1
        cache.shrink()
        cache.reserve(len(tokens), length)
        inputs = send(np.array([tokens, self.lengths, np.add(self.lengths, cache.shifts)]), runner.device)
        runner.before_pass()
        replayed = self._graph.step(inputs)
        logits = _step(runner, cache, inputs, length) if replayed is None else replayed
        self.logits = images.without_image_token(logits, runner.model.config)
        cache.lengths = [length + 1 for length in self.lengths]

    def keep(self, places: list[int]) -> None:
        """Goes on with these rows, in this order."""
        self._cache.keep(places)

    def drop(self, ended: list[bool]) -> list[int]:
        """Goes on with the other rows, and gives their former places. The last fill the gaps, which copies least.

        A batch without rows is of no further use.
        """
        left = [place for place, has_ended in enumerate(ended) if not has_ended]
        last = (place for place in left if place >= len(left))
        places = [next(last) if ended[place] else place for place in range(len(left))]
        if not places:
            # The next batch needs the memory.
            del self._cache, self._graph
        elif len(places) < len(ended):
            self.keep(places)
        return places

    def copy_of(self, place: int) -> "Batch":
        """One row as a batch of its own, which can `read` on later. It has no logits until then."""
        alone = copy.copy(self)
        alone._cache = self._cache.copy_of(place)
        alone._graph = _Graph(alone._cache, self._runner)
        del alone.logits
        return alone

    def join(self, other: "Batch") -> None:
        """Appends the other's rows."""
        self._cache.join(other._cache)


def _step(runner: Runner, cache: Cache, inputs: torch.Tensor, length: int) -> torch.Tensor:
    """`inputs` are the first rows' tokens, their places, which are under `length`, and their positions."""
    ids, _, positions = inputs[:, :, None]
    states = {"cache": cache.lend_states(runner.model.config, slice(len(ids)))} if runner.recurrent else {}
    return runner.logits(Step(cache, inputs[1], length), input_ids=ids, position_ids=positions, **states)


class _Graph:
    """A step over all of a cache's slots and cells. A batch has one at a time, so its memory is that of one step."""

    def __init__(self, cache: Cache, runner: Runner) -> None:
        self._cache, self._runner = cache, runner
        self._allocation, self._steps = -1, 0
        self._replay: Replay | None = None
        self._inputs: torch.Tensor

    def step(self, inputs: torch.Tensor) -> torch.Tensor | None:
        """The logits, or nothing if the step is yet to be taken without a graph."""
        cache, runner, rows = self._cache, self._runner, inputs.shape[1]
        if self._allocation != cache.allocations:
            self._allocation, self._steps, self._replay = cache.allocations, 0, None
            self._inputs = inputs.new_empty(len(inputs), cache.slots)
        self._steps += 1
        is_due = runner.records and self._steps == _STEPS_BEFORE_GRAPH + 1
        if is_due or self._replay:
            # An empty slot takes token 0 into its first cell, which the slot's next row overwrites.
            self._inputs.zero_()[:, :rows] = inputs
        if is_due:
            states = list(cache.states.values())
            self._replay = runner.record(
                lambda: _step(runner, cache, self._inputs, cache.cells), self._inputs[0], states
            )
        return self._replay()[:rows] if self._replay else None
