"""The thread that owns a model's weights, and takes its answers through their steps."""

import functools
import gc
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import peft
import torch

from tutti_trainer.generation import images, unbatched
from tutti_trainer.generation.batch import can_batch
from tutti_trainer.generation.runner import Runner
from tutti_trainer.serving import few_rows
from tutti_trainer.serving.batch import Batch
from tutti_trainer.serving.sampling import Row

# Further requests wait their turn, which bounds the memory of the cache.
MOST_ROWS = 32
_POLL_SECONDS = 0.2


class Worker(threading.Thread):
    """With `idle_seconds` it loads the model for a first request, and lets it go after that long without one."""

    def __init__(self, load: Callable[[], Any], idle_seconds: float = math.inf) -> None:
        super().__init__(daemon=True)
        self._load, self._idle_seconds = load, idle_seconds
        self._model: Any = None
        self._runner: Runner | None = None
        self._waiting: queue.SimpleQueue[Row | None] = queue.SimpleQueue()
        self._changes: queue.SimpleQueue[tuple[Callable[[Any], None], Future[None]]] = queue.SimpleQueue()
        self._batches: list[Batch] = []
        self._closing, self._last_work = False, time.monotonic()

    def preload(self) -> None:
        self._model = self._load()
        few_rows.speed_up(self._model)
        # A graph would skip the hook in which adapters that share a base put their own tokens in place.
        replayable = not isinstance(self._model, peft.PeftModel)
        self._runner = Runner(self._model, self._model.device, replayable=replayable)

    def submit(self, row: Row) -> None:
        self._waiting.put(row)

    def between_steps(self, change: Callable[[Any], None]) -> Future[None]:
        """Gives `change` the model while no answer uses it."""
        self._changes.put((change, done := Future[None]()))
        # Wakes a thread that waits for requests.
        self._waiting.put(None)
        return done

    def close(self, patience: float) -> None:
        """Python's exit aborts a thread that is inside PyTorch."""
        self._closing = True
        self.join(patience)

    def run(self) -> None:
        while not self._closing:
            self._admit()
            self._make_changes()
            for batch in self._batches:
                self._work_for(batch.rows, batch.step)
            self._batches = [batch for batch in self._batches if not all(row.has_ended for row in batch.rows)]
            if self._model is not None and time.monotonic() - self._last_work > self._idle_seconds:
                self._model = self._runner = None
                gc.collect()

    def _make_changes(self) -> None:
        while not self._changes.empty():
            change, done = self._changes.get()
            if done.set_running_or_notify_cancel():
                try:
                    change(self._model)
                    done.set_result(None)
                except Exception as error:
                    done.set_exception(error)

    def _admit(self) -> None:
        # A count, so that a flood of short requests cannot hold up the answers that are under way.
        for _ in range(MOST_ROWS - sum(len(batch.rows) for batch in self._batches)):
            try:
                row = self._waiting.get(block=not self._batches, timeout=_POLL_SECONDS)
            except queue.Empty:
                return
            if row is None:
                return
            if not row.has_ended:
                self._work_for([row], functools.partial(self._start, row))

    def _start(self, row: Row) -> None:
        assert self._runner is not None
        self._runner.tower = tower = images.tower_of(self._model, row.processor) if row.processor else images.no_tower
        if not (
            can_batch(self._model.config, len(row.prompt) + row.limit) and images.can_batch_images(row.prompt, tower)
        ):
            return self._answer_alone(row, tower)
        fresh = Batch(self._runner, row)
        if host := next((batch for batch in self._batches if batch.takes(fresh)), None):
            try:
                host.join(fresh)
            except Exception as error:
                # Its cache is then in no known state.
                for other in host.rows:
                    other.fail(error)
                self._batches.remove(host)
                raise
        else:
            self._batches.append(fresh)

    def _work_for(self, rows: list[Row], work: Callable[[], None]) -> None:
        """Puts the rows' adapter in place, and passes any failure on to them."""
        try:
            if self._model is None:
                self.preload()
            with self._adapter(rows[0].adapter), torch.no_grad():
                work()
        except Exception as error:
            for row in rows:
                row.fail(error)
        self._last_work = time.monotonic()

    def _adapter(self, name: str | None) -> AbstractContextManager[Any]:
        if not isinstance(self._model, peft.PeftModel):
            return nullcontext()
        if name is None:
            return cast(AbstractContextManager[Any], self._model.disable_adapter())
        if name != self._model.active_adapter:
            self._model.set_adapter(name, inference_mode=True)
        return nullcontext()

    def _answer_alone(self, row: Row, tower: images.LazyTower) -> None:
        def choose(logits: torch.Tensor) -> int:
            if not row.has_ended:
                row.choose(logits[0])
            return row.stops[0] if row.has_ended or self._closing else row.tokens[-1]

        if row.scored_prompt is not None:
            ids = torch.tensor([row.prompt], device=self._model.device)
            row.score_prompt(self._model(input_ids=ids, use_cache=False).logits[0])
        unbatched.write(self._model, row.prompt, row.limit, row.stops, choose, tower)
