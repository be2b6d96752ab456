"""The training loop: step, evaluate, log, save."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tutti_trainer import events
from tutti_trainer.config import Recipe
from tutti_trainer.data.dataset import Dataset
from tutti_trainer.data.plan import Plan
from tutti_trainer.errors import InputError, StoppedError
from tutti_trainer.training.engine import Engine, StepResult
from tutti_trainer.training.optimizer import Schedule
from tutti_trainer.world import World

_PROGRESS_EVERY_SECONDS = 0.2


@dataclass
class Progress:
    """What a checkpoint remembers besides tensors."""

    step: int = 0
    unlogged_losses: list[float] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    received: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous)


def run(
    recipe: Recipe,
    data: Dataset,
    plan: Plan,
    engine: Engine,
    schedule: Schedule,
    world: World,
    progress: Progress,
    save: Callable[[], None],
) -> None:
    meter = _Meter(plan, progress.step)
    with _stop_requests() as stop_requests:
        for step in range(progress.step + 1, plan.total_steps + 1):
            started, rate = time.perf_counter(), schedule.rate
            result = engine.step(step, data.train.store, plan.examples(step))
            if not (math.isfinite(result.loss) and math.isfinite(result.grad_norm)):
                message = f"at step {step} the loss is {result.loss} and the gradient's norm is {result.grad_norm}"
                raise InputError(message, "Lower learning_rate, or add warmup_steps.")
            schedule.after_step()
            progress.step = step
            progress.unlogged_losses.append(result.loss)
            meter.add(step, result, time.perf_counter() - started)

            measured = {}
            if data.eval and (plan.due(recipe.eval, step) or step == plan.total_steps):
                events.phase("Evaluating")
                measured["eval_loss"] = progress.summary["eval_loss_after"] = engine.evaluate(data.eval)
                schedule.after_eval(measured["eval_loss"])
            if measured or plan.due(recipe.log, step) or (step == 1 and recipe.output.log_first_step):
                losses, progress.unlogged_losses = progress.unlogged_losses, []
                events.emit(
                    "metrics",
                    step=step,
                    epoch=round(step / plan.steps_per_epoch, 4),
                    loss=sum(losses) / len(losses),
                    learning_rate=rate,
                    grad_norm=result.grad_norm,
                    **meter.take_throughput(),
                    **measured,
                )
            # Ranks get the signal at different moments, and must save the same step.
            stopping = world.sum([len(stop_requests)])[0] > 0
            if stopping or plan.due(recipe.save, step):
                save()
            if stopping:
                raise StoppedError


class _Meter:
    """Throughput counts training time only; the time left allows for evaluating and saving too."""

    def __init__(self, plan: Plan, first_step: int) -> None:
        self._total, self._first = plan.total_steps, first_step
        self._started, self._shown = time.perf_counter(), -math.inf
        self._tokens, self._seconds = 0, 0.0

    def add(self, step: int, result: StepResult, seconds: float) -> None:
        self._tokens += result.tokens
        self._seconds += seconds
        now = time.perf_counter()
        if now - self._shown >= _PROGRESS_EVERY_SECONDS or step == self._total:
            self._shown = now
            left = (now - self._started) / (step - self._first) * (self._total - step)
            speed = result.tokens / seconds
            events.emit("progress", keep=False, step=step, loss=result.loss, tokens_per_second=speed, seconds_left=left)

    def take_throughput(self) -> dict[str, float]:
        """Since the last call."""
        tokens, seconds, self._tokens, self._seconds = self._tokens, self._seconds, 0, 0.0
        return {"tokens": tokens, "tokens_per_second": tokens / seconds}
