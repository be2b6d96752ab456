"""Decodes rollouts' turns as they come. A rollout that waits for a tool leaves the batch, and keeps its cache."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from tutti_trainer.generation.batch import Batch, can_batch
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.turns import Completion, Turn, Turns
from tutti_trainer.spec.errors import is_out_of_memory

# Turns that come within so many seconds of each other are read in one pass, if there is nothing else to do.
_WAIT_SECONDS = 0.03
# Reading takes a pass of its own, so turns wait until they are this share of the batch, or for so many steps.
_REFILL_SHARE, _REFILL_STEPS = 1 / 4, 8


@dataclass(eq=False)
class Writing:
    turn: Turn
    ids: list[int] = field(default_factory=list)
    entropy: float = 0

    @property
    def tokens(self) -> list[int]:
        return self.turn.tokens + self.ids


# Chooses a token for each row of logits.
Choose = Callable[[torch.Tensor, list[Writing]], list[int]]


def greedy(logits: torch.Tensor, _: list[Writing]) -> list[int]:
    return logits.argmax(-1).tolist()


class TurnDecoder:
    """With `in_waves`, no turn begins before all calls are answered, so that timing has no say in any batch."""

    def __init__(self, decoder: Decoder, turns: Turns, choose: Choose = greedy, *, in_waves: bool = False) -> None:
        self._decoder, self._turns, self._choose, self._in_waves = decoder, turns, choose, in_waves
        self._waiting, self._active, self._steps_waited = list[Writing](), list[Writing](), 0
        self._batch: Batch
        # By rollout, a batch of its one row.
        self._parked: dict[int, Batch] = {}

    @torch.no_grad()
    def run(self) -> None:
        while not self._turns.finished:
            starting = self._starting()
            begun = self._active + starting
            try:
                if starting:
                    self._start(starting)
                elif self._active:
                    self._batch.advance([row.ids[-1] for row in self._active])
                    self._active = self._write(self._batch, self._active)
            except (RuntimeError, MemoryError) as error:
                rows = len(begun) + len(self._parked)
                if rows <= 1 or not (self._decoder.retries and is_out_of_memory(error)):
                    raise
                self._decoder.rows, self._active, self._parked = rows // 2, [], {}
                self._waiting += [row for row in begun if not row.turn.reply.done()]
                vars(self).pop("_batch", None)

    def _starting(self) -> list[Writing]:
        """Waits a moment if there is nothing to decode."""
        turns, active = self._turns, self._active
        if active and self._in_waves:
            return []
        working = turns.working
        self._waiting += map(Writing, turns.take())
        if not active and (not self._waiting or (working and self._in_waves)):
            others_go_on = self._decoder.runner.idle(bool(working) and self._in_waves)
            self._waiting += map(Writing, turns.take(0 if others_go_on else _WAIT_SECONDS))
            return []
        while not active and turns.working and (more := turns.take(_WAIT_SECONDS)):
            self._waiting += map(Writing, more)
        self._parked = {rollout: batch for rollout, batch in self._parked.items() if not turns.is_over(rollout)}
        self._steps_waited += bool(self._waiting)
        if len(self._waiting) < _REFILL_SHARE * len(active) and self._steps_waited < _REFILL_STEPS:
            return []
        return self._admitted() if self._waiting else []

    def _admitted(self) -> list[Writing]:
        """A parked rollout has its memory already. Others begin while there is room."""
        self._waiting.sort(key=lambda row: row.turn.rollout)
        back = [row for row in self._waiting if row.turn.rollout in self._parked]
        new = [row for row in self._waiting if row.turn.rollout not in self._parked]
        longest = max(len(row.turn.tokens) + row.turn.limit for row in self._waiting + self._active)
        room = max(0, self._decoder.room(longest) - len(self._active) - len(self._parked))
        self._waiting, self._steps_waited = new[room:], 0
        if not (back or room or self._active):
            self._decoder.runner.idle(False)
            self._waiting += map(Writing, self._turns.take(_WAIT_SECONDS))
        return back + new[:room]

    def _start(self, rows: list[Writing]) -> None:
        runner = self._decoder.runner
        back = [row for row in rows if row.turn.rollout in self._parked]
        new = [row for row in rows if row not in back]
        if back:
            batch, *others = (self._parked.pop(row.turn.rollout) for row in back)
            while others:
                batch.join(others.pop(0))
            batch.read([row.tokens[length:] for row, length in zip(back, batch.lengths, strict=True)])
            self._join(batch, back)
        batched = [row for row in new if can_batch(runner.model.config, len(row.turn.tokens) + row.turn.limit)]
        if batched:
            self._join(Batch(runner, [row.tokens for row in batched], max(row.turn.limit for row in batched)), batched)
        for row in new:
            if row not in batched:
                self._write_alone(row)

    def _join(self, batch: Batch, rows: list[Writing]) -> None:
        rows = self._write(batch, rows)
        if not self._active:
            self._batch = batch
        elif rows:
            self._batch.join(batch)
        self._active = self._active + rows

    def _write(self, batch: Batch, rows: list[Writing]) -> list[Writing]:
        """Gives each row a token, and returns the rows that go on."""
        for row, token in zip(rows, self._choose(batch.logits, rows), strict=True):
            row.ids.append(token)
        ended = [row.ids[-1] in self._decoder.stops or len(row.ids) >= row.turn.limit for row in rows]
        for row in (row for row, has_ended in zip(rows, ended, strict=True) if has_ended):
            self._answer(row)
        for place, row in enumerate(rows):
            if row.ids[-1] in self._decoder.stops:
                self._parked[row.turn.rollout] = batch.copy_of(place)
        return [rows[place] for place in batch.drop(ended)]

    def _write_alone(self, row: Writing) -> None:
        """For a model whose cache cannot be kept between turns."""

        def pick(logits: torch.Tensor, *_: object) -> torch.Tensor:
            row.ids += self._choose(logits, [row])
            return torch.tensor(row.ids[-1:])

        list(self._decoder.tokens([row.tokens], row.turn.limit - len(row.ids), pick))
        self._answer(row)

    def _answer(self, row: Writing) -> None:
        self._turns.answer(row.turn, Completion(row.ids, row.ids[-1] in self._decoder.stops, row.entropy))
