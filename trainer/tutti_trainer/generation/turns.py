"""Where rollouts of several turns meet whatever samples for them. Each rollout has a thread, and asks when ready."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tutti_trainer.spec.errors import StoppedError


class Completion(NamedTuple):
    """`entropy` is the sum over its tokens. One that has `stopped` ends with its stop token.

    `log_probs` has one for each token, if another copy of the model than the one that trains has sampled them.
    """

    ids: list[int]
    stopped: bool
    entropy: float
    log_probs: list[float] | None = None


@dataclass(frozen=True, eq=False)
class Turn:
    """Asks for up to `limit` tokens after `tokens`, which begin with all of the same rollout's earlier turns."""

    rollout: int
    tokens: list[int]
    limit: int
    seed: list[int]
    reply: Future[Completion] = field(default_factory=Future)


class Turns:
    """A sampler takes turns and answers them, in any order and from any thread, until all is `finished`."""

    def __init__(self, rollouts: int) -> None:
        self.rollouts, self._changed = rollouts, threading.Condition()
        self._untaken, self._unanswered, self._over = list[Turn](), set[Turn](), set[int]()
        self._queueing, self.cancelled = 0, threading.Event()

    @property
    def finished(self) -> bool:
        return len(self._over) == self.rollouts

    @property
    def working(self) -> int:
        """How many rollouts will ask or end without anything further from the sampler."""
        with self._changed:
            return self.rollouts - len(self._over) - len(self._unanswered) - self._queueing

    def is_over(self, rollout: int) -> bool:
        return rollout in self._over

    def take(self, wait: float = 0) -> list[Turn]:
        """The turns that were asked for since the last call. It waits up to so many seconds for one, or for an end."""
        with self._changed:
            if wait and not self._untaken and not self.finished:
                self._changed.wait(wait)
            taken, self._untaken = self._untaken, []
        return taken

    def answer(self, turn: Turn, completion: Completion) -> None:
        with self._changed:
            if turn in self._unanswered:
                self._unanswered.remove(turn)
                turn.reply.set_result(completion)

    def ask(self, turn: Turn) -> Completion:
        """For a rollout's thread."""
        with self._changed:
            if self.cancelled.is_set():
                raise StoppedError
            self._untaken.append(turn)
            self._unanswered.add(turn)
            self._changed.notify_all()
        return turn.reply.result()

    def end(self, rollout: int) -> None:
        with self._changed:
            self._over.add(rollout)
            self._changed.notify_all()

    @contextmanager
    def queueing(self) -> Iterator[None]:
        """While a rollout waits for something that other rollouts hold until they end."""
        with self._changed:
            self._queueing += 1
        try:
            yield
        finally:
            with self._changed:
                self._queueing -= 1

    def cancel(self) -> None:
        with self._changed:
            self.cancelled.set()
            while self._unanswered:
                self._unanswered.pop().reply.set_exception(StoppedError())
