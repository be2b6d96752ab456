"""A notebook's live view of a run."""

import sys
from datetime import timedelta
from typing import Any

from tutti.results import Status, escape

_MOST_POINTS = 600


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class Progress:
    """One output of the cell, which is redrawn with each status."""

    def __init__(self) -> None:
        self._losses: dict[int, float] = {}
        self._output: Any = None

    def show(self, status: Status) -> None:
        from IPython.display import display

        if status.loss is not None:
            # A restart goes back to a checkpoint.
            self._losses = {step: loss for step, loss in self._losses.items() if step < status.step}
            self._losses[status.step] = status.loss
        line = describe(status)
        bar = f'<progress value="{status.step}" max="{status.total_steps}"></progress> ' if status.total_steps else ""
        shown = {"text/plain": line, "text/html": f"<div>{bar}{escape(line)}</div>{_curve(self._losses)}"}
        if self._output:
            self._output.update(shown, raw=True)
        else:
            self._output = display(shown, raw=True, display_id=True)


def describe(status: Status) -> str:
    parts = [f"{status.name} {status.state.lower()}", status.phase]
    if status.waiting:
        parts.append(f"{status.waiting.message} {status.waiting.hint}".strip())
    if status.step:
        parts.append(f"step {status.step}" + (f"/{status.total_steps}" if status.total_steps else ""))
    figures = {"loss": status.loss, "held-out loss": status.eval_loss, "reward": status.reward}
    parts += [f"{name} {value:.4f}" for name, value in figures.items() if value is not None]
    if status.seconds_left:
        parts.append(f"{timedelta(seconds=round(status.seconds_left))} left")
    return " · ".join(filter(None, parts))


def _curve(losses: dict[int, float]) -> str:
    if len(losses) < 2:
        return ""
    first, last, low, high = min(losses), max(losses), min(losses.values()), max(losses.values())
    points = " ".join(
        f"{480 * (step - first) / (last - first):.1f},{98 - 96 * (loss - low) / (high - low or 1):.1f}"
        for step, loss in list(losses.items())[:: len(losses) // _MOST_POINTS + 1]
    )
    return (
        '<svg width="480" height="100" role="img" aria-label="Loss by step">'
        f'<polyline points="{points}" fill="none" stroke="currentColor"/></svg>'
    )
