"""Requests that are answered together, and that join and leave between any two tokens."""

from tutti_trainer.generation import batch
from tutti_trainer.generation.runner import Runner
from tutti_trainer.serving.sampling import Row

# A short row costs as much attention as the longest beside it, so this bounds the padding that a batch may have.
_MOST_PADDING = 1 << 13


class Batch:
    """It starts with one row, whose prompt it reads."""

    def __init__(self, runner: Runner, row: Row) -> None:
        scoring = None if row.scored_prompt is None else row.score_prompt
        self.rows, self._decoder = [row], batch.Batch(runner, [row.prompt], row.limit, scoring)
        row.choose(self._decoder.logits[0])

    def step(self) -> None:
        self.rows = [self.rows[place] for place in self._decoder.drop([row.has_ended for row in self.rows])]
        if self.rows:
            self._decoder.advance([row.tokens[-1] for row in self.rows])
            # One copy for all rows, each of which chooses on the CPU.
            for row, logits in zip(self.rows, self._decoder.logits.cpu(), strict=True):
                row.choose(logits)

    def takes(self, other: "Batch") -> bool:
        lengths = self._decoder.lengths + other._decoder.lengths
        padding = len(lengths) * max(lengths) - sum(lengths)
        return self.rows[0].adapter == other.rows[0].adapter and padding <= _MOST_PADDING

    def join(self, other: "Batch") -> None:
        self._decoder.join(other._decoder)
        self.rows = self.rows + other.rows
