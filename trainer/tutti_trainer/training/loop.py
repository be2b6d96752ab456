"""The training loop: step, evaluate, log, save."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import best
from tutti_trainer.checkpoint.saver import Saver
from tutti_trainer.data.dataset import Dataset
from tutti_trainer.data.plan import Plan
from tutti_trainer.objectives.objective import Objective
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Cadence, Output, Scoring
from tutti_trainer.spec.errors import BetweenStepsError, ExplainedError, StoppedError
from tutti_trainer.training.callbacks import Callbacks
from tutti_trainer.training.engine import Engine, StepResult
from tutti_trainer.training.loss_watchdog import LossWatchdog
from tutti_trainer.training.optimizer import Schedule
from tutti_trainer.training.utilisation import Utilisation

_PROGRESS_EVERY_SECONDS = 0.2


@dataclass
class Progress:
    """What a checkpoint remembers besides tensors."""

    step: int = 0
    unlogged_losses: list[float] = field(default_factory=list)
    # The objective's other metrics, for the same steps.
    unlogged_metrics: dict[str, list[float]] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    # The step's figures, until it has been evaluated and logged.
    unreported: dict[str, float] | None = None
    # See best.update.
    best: dict[str, Any] = field(default_factory=dict)
    # The model's answers before training, for the closing comparison.
    baseline: dict[str, list[Any]] = field(default_factory=dict)
    # The identity of the callback that has ended the run.
    stopped_by: str = ""
    # The latest logged losses, for the watchdog.
    watched_losses: list[float] = field(default_factory=list)


@contextmanager
def catching_sigterm(stop_requests: list[int]) -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, lambda number, _: stop_requests.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def restore(state: dict[str, Any], schedule: Schedule, objective: Objective) -> Progress:
    """`state` is what `Loop._save` has put in a checkpoint."""
    progress = Progress(**state["loop"])
    schedule.restore(progress.step, state["schedule"])
    objective.restore(state.get("objective", {}))
    return progress


def summarise(summary: dict[str, Any], headline: str, measured: dict[str, float], when: str) -> None:
    """`when` is before or after."""
    summary[f"eval_loss_{when}"] = measured["eval_loss"]
    if f"eval_{headline}" in measured:
        summary.setdefault("headline", {"name": headline})[when] = measured[f"eval_{headline}"]


@dataclass(kw_only=True)
class Loop:
    eval_every: Cadence
    log_every: Cadence
    save_every: Cadence
    scoring: Scoring
    output: Output
    data: Dataset
    plan: Plan
    engine: Engine
    schedule: Schedule
    saver: Saver
    world: World
    progress: Progress
    # Gives the metrics that an evaluation takes besides the objective's.
    score: Callable[[], dict[str, float]]
    watchdog: LossWatchdog
    callbacks: Callbacks

    def run(self) -> None:
        events.phase("Training")
        progress, plan, stop_requests = self.progress, self.plan, self.engine.stop_requests
        self._meter = _Meter(plan, progress, self.engine.utilisation, self.engine.objective.headline)
        try:
            while progress.unreported or not self._is_over():
                if not progress.unreported:
                    self._take_step(progress.step + 1)
                self._report(progress.step)
                # Ranks get signals and read clocks at different moments, and must save the same step.
                stopping, time_to_save = self.world.sum([len(stop_requests), self.saver.is_due()])
                # After early stopping, the last step is saved as a final step would be.
                if plan.due(self.save_every, plan.total_steps if self._is_over() else progress.step):
                    self._save(interim=False)
                elif progress.best.get("step") == progress.step or (time_to_save and not self._is_over()):
                    self._save(interim=True)
                elif self._stopping_callback():
                    # A restart must not ask again, since the callback may have forgotten why it stopped.
                    self._save(interim=True)
                if stopping and not self._is_over():
                    raise StoppedError
        except (StoppedError, BetweenStepsError):
            if progress.step > self.saver.last_step:
                self._save(interim=True)
            self.saver.finish()
            raise
        finally:
            self._meter.show()
        self.saver.finish()
        self.engine.free_training_state()
        if progress.step < plan.total_steps:
            why = f"{self.scoring.best_metric} has not improved in {self.scoring.patience} evaluations"
            if name := self._stopping_callback():
                why = f"the callback {name} asked for it"
            elif self.watchdog.stops(progress.watched_losses):
                why = self.watchdog.reason
            events.notice(f"stopped early, at step {progress.step} of {plan.total_steps}: {why}")

    def _is_over(self) -> bool:
        progress = self.progress
        stopped = bool(self._stopping_callback()) or best.is_out_of_patience(progress.best, self.scoring)
        return stopped or self.watchdog.stops(progress.watched_losses) or progress.step >= self.plan.total_steps

    def _stopping_callback(self) -> str:
        return self.callbacks.name_of(self.progress.stopped_by)

    def _save(self, *, interim: bool) -> None:
        state: dict[str, Any] = {"loop": asdict(self.progress), "schedule": self.schedule.state()}
        if own := self.engine.objective.state():
            state["objective"] = own
        if self.engine.retention:
            state["retained"] = self.engine.retention.state
        self.saver.save(self.progress.step, state, interim=interim)

    def _take_step(self, step: int) -> None:
        started, rate = time.perf_counter(), self.schedule.rate
        result = self.engine.step(step, self.data.train.store, self.plan.groups(step))
        metrics = dict(result.metrics)
        loss = metrics.pop("loss")
        if not (math.isfinite(loss) and math.isfinite(result.grad_norm)):
            message = f"at step {step} the loss is {loss} and the gradient's norm is {result.grad_norm}"
            raise ExplainedError("NotFinite", message, "Lower learning_rate, or add warmup_steps.")
        self.schedule.after_step()
        self.progress.step = step
        self.progress.unlogged_losses.append(loss)
        for name, value in metrics.items():
            self.progress.unlogged_metrics.setdefault(name, []).append(value)
        self._meter.add(step, result, time.perf_counter() - started)
        self.progress.unreported = {"learning_rate": rate, "grad_norm": result.grad_norm, **self._meter.throughput()}

    def _report(self, step: int) -> None:
        plan, progress = self.plan, self.progress
        is_last = step == plan.total_steps or self._stopping_callback()
        measured = self._evaluate(step) if is_last or plan.due(self.eval_every, step) else {}
        if not (measured or plan.due(self.log_every, step) or (step == 1 and self.output.log_first_step)):
            progress.unreported = None
            return
        unlogged = {"loss": progress.unlogged_losses, **progress.unlogged_metrics}
        figures = {"step": step, "epoch": round(step / plan.steps_per_epoch, 4)}
        figures |= {name: sum(values) / len(values) for name, values in unlogged.items()}
        figures |= (progress.unreported or {}) | measured
        added, stopped_by, failure = self.callbacks.after_step(figures)
        if stopped_by and step < plan.total_steps:
            progress.stopped_by = stopped_by
        progress.watched_losses = self.watchdog.latest([*progress.watched_losses, figures["loss"]])
        if stopped_by or self.watchdog.stops(progress.watched_losses):
            # This is now the last step, which is always evaluated.
            measured = measured or self._evaluate(step)
        events.emit("metrics", keep=True, **figures | added | measured)
        progress.unlogged_losses, progress.unlogged_metrics, progress.unreported = [], {}, None
        self._meter.reset()
        if failure:
            raise BetweenStepsError(*failure)

    def _evaluate(self, step: int) -> dict[str, float]:
        if not self.data.eval:
            return {}
        events.phase("Evaluating")
        progress, measured = self.progress, self.engine.evaluate(self.data.eval) | self.score()
        best.update(progress.best, self.scoring, measured, Path(self.output.dir, f"checkpoint-{step}"), step)
        summarise(progress.summary, self.engine.objective.headline, measured, "after")
        best.summarise(progress.summary, progress.best, self.scoring, self.engine.objective.headline, measured, step)
        if progress.best.get("step") == step and "headline" in progress.summary:
            progress.best["headline"] = dict(progress.summary["headline"])
        self.schedule.after_eval(measured["eval_loss"])
        return measured


class _Meter:
    """Throughput counts training time only; the time left allows for evaluating and saving too."""

    def __init__(self, plan: Plan, progress: Progress, utilisation: Utilisation, headline: str) -> None:
        self._total, self._first, self._utilisation = plan.total_steps, progress.step, utilisation
        self._progress, self._headline = progress, headline
        self._started, self._shown = time.perf_counter(), -math.inf
        self._unshown: dict[str, Any] = {}
        self.reset()

    def add(self, step: int, result: StepResult, seconds: float) -> None:
        self._tokens += result.tokens
        self._operations += result.operations
        self._seconds += seconds
        now = time.perf_counter()
        self._unshown = {
            "step": step,
            "loss": result.metrics["loss"],
            "tokens_per_second": result.tokens / seconds,
            "seconds_left": (now - self._started) / (step - self._first) * (self._total - step),
        }
        if self._headline in result.metrics:
            self._unshown["leading"] = {"name": self._headline, "value": result.metrics[self._headline]}
        self._last_work = result.operations, seconds
        if now - self._shown >= _PROGRESS_EVERY_SECONDS or step == self._total:
            self._shown = now
            self.show()

    def show(self) -> None:
        """Reports the latest step, unless that is done. However a run ends, its status has that step's loss."""
        if self._unshown:
            gpu = self._utilisation.figures(*self._last_work) | self._utilisation.capacity()
            summary = self._progress.summary
            held_out = {"eval_loss": summary.get("eval_loss_after"), "best": summary.get("best")}
            events.emit("progress", keep=False, **self._unshown, **held_out, **gpu)
            self._unshown = {}

    def throughput(self) -> dict[str, float]:
        """Since the last reset."""
        gpu = self._utilisation.figures(self._operations, self._seconds)
        return {"tokens": self._tokens, "tokens_per_second": self._tokens / self._seconds, **gpu}

    def reset(self) -> None:
        self._tokens, self._operations, self._seconds = 0, 0.0, 0.0
